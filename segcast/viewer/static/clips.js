// The playlist of `segcast annotate`, and switching between its clips.

/** @import { Clip } from "./wire.js" */
import { acceptMarkThen } from "./marking.js";
import { $, bindButtons, element, pluralise, renderers, showMessage, userAction } from "./page.js";
import { hasUnfinishedWork, send, ui, unfreeze } from "./state.js";

// A second press this soon after the first, or after its clip has appeared, is part of a double press.
const DOUBLE_PRESS_MS = 700;
// A new clip's first frame resets the hint line, so the message about a skipped clip is delayed by this long.
const NOTICE_MS = 500;

let lastSwitch = { run: /** @type {string | undefined} */ (undefined), at: -Infinity };
let renderedKey = "";

function isRepeat(/** @type {number | null} */ clip) {
  const soon = clip === null && performance.now() - lastSwitch.at < DOUBLE_PRESS_MS;
  return soon || ui.live.result?.run === lastSwitch.run;
}

const openClip = acceptMarkThen(async (clip) => {
  if (isRepeat(clip)) return;
  const [run, before] = [ui.live.result?.run, ui.state?.clip];
  const { state } = await send("next", { clip });
  ui.playlistFinished = clip === null && state?.clip === before;
  lastSwitch = { run, at: performance.now() };
  unfreeze();
});

const toggleApproval = async () => {
  if (isRepeat(null)) return showMessage("That came too soon after the last clip, and did not count.", true);
  if (hasUnfinishedWork()) return acceptMarkThen(() => showMessage("The mark is accepted. Check it, then press Q."))();
  const { state } = await send("status");
  await send("approve", { on: !state?.approved });
  if (!state?.approved) await openClip(null);
};

export function onNewRun() {
  if (lastSwitch.run) lastSwitch.at = performance.now();
}

function statusText(/** @type {Clip} */ { frames, file, problem, approved, confidence }) {
  if (problem) return "cannot be opened";
  if (approved) return "approved";
  if (confidence !== null)
    return confidence ? `${frames ? "drawn, " : ""}${Math.round(100 * confidence)}% sure` : "not found";
  if (frames === 0) return "not marked";
  return frames === null ? file : `${pluralise(frames, "frame")} drawn`;
}

function rowOf(/** @type {Clip} */ clip, at) {
  const button = element("button", { title: clip.problem ?? "", onclick: userAction(() => openClip(at)) });
  button.ariaPressed = String(at === ui.state?.clip);
  button.append(element("span", { textContent: clip.name }), element("small", { textContent: statusText(clip) }));
  return button;
}

bindButtons({ next: () => openClip(null), approve: toggleApproval });

renderers.push(() => {
  const { clips = [], clip = null } = ui.state ?? {};
  $("playlist").hidden = clip === null;
  $("approval").textContent = ui.state?.approved ? "Withdraw approval" : "Approve, and next";
  if (clip === null || renderedKey === JSON.stringify([clips, clip])) return;
  const skipped = clips.find(({ problem }) => renderedKey && problem && !renderedKey.includes(JSON.stringify(problem)));
  if (skipped) setTimeout(showMessage, NOTICE_MS, `Skipped ${skipped.name}: ${skipped.problem}`, true);
  renderedKey = JSON.stringify([clips, clip]);
  const { frames, file, confidence } = clips[clip];
  $("clip").textContent = `Clip ${clip + 1} of ${clips.length}`;
  $("saved").textContent = file ? `${pluralise(frames, "drawn frame")} saved in ${file}` : "Nothing is saved yet";
  $("saved").hidden = confidence !== null; // A batch's clip is saved in its own folder.
  $("clips").replaceChildren(...clips.map(rowOf));
  $("clips").children[clip].scrollIntoView({ block: "nearest" });
});
