// The clips of `segcast annotate`.

/** @import { Entry } from "./wire.js" */
import { desk, resume, send } from "./desk.js";
import { keeping } from "./marking.js";
import { $, bind, counted, element, inTurn, painters, say } from "./page.js";

// A second press this soon after the first, or after its clip has appeared, is part of a double press.
const DOUBLE_PRESS_MS = 700;
// A new clip's first frame clears the line of messages, so news of the clip before comes after it.
const NOTICE_MS = 500;

let left = { run: /** @type {string | undefined} */ (undefined), at: -Infinity };
let listed = "";

const open = keeping(async (clip) => {
  const run = desk.live.result?.run;
  if (run === left.run || (clip === null && performance.now() - left.at < DOUBLE_PRESS_MS)) return;
  const before = desk.state?.clip;
  const { state } = await send("next", { clip });
  desk.finished = clip === null && state?.clip === before;
  left = { run, at: performance.now() };
  resume();
});

export function noteNewRun() {
  if (left.run) left.at = performance.now();
}

function stateOf(/** @type {Entry} */ { frames, file, problem }) {
  if (problem) return "cannot be opened";
  if (frames === 0) return "not marked";
  return frames === null ? file : `${counted(frames, "frame")} drawn`;
}

function rowOf(/** @type {Entry} */ entry, at) {
  const button = element("button", { title: entry.problem ?? "", onclick: inTurn(() => open(at)) });
  button.ariaPressed = String(at === desk.state?.clip);
  button.append(element("span", { textContent: entry.name }), element("small", { textContent: stateOf(entry) }));
  return button;
}

bind({ next: () => open(null) });

painters.push(() => {
  const { clips = [], clip = null } = desk.state ?? {};
  $("shelf").hidden = clip === null;
  if (clip === null || listed === JSON.stringify([clips, clip])) return;
  const news = clips.find(({ problem }) => listed && problem && !listed.includes(JSON.stringify(problem)));
  if (news) setTimeout(say, NOTICE_MS, `Skipped ${news.name}: ${news.problem}`, true);
  listed = JSON.stringify([clips, clip]);
  const { frames, file } = clips[clip];
  $("clip").textContent = `Clip ${clip + 1} of ${clips.length}`;
  $("saved").textContent = file ? `${counted(frames, "drawn frame")} saved in ${file}` : "Nothing is saved yet";
  $("clips").replaceChildren(...clips.map(rowOf));
  $("clips").children[clip].scrollIntoView({ block: "nearest" });
});
