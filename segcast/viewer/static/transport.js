// Playback controls for a file: pause, seek and track.

import { acceptMarkThen } from "./marking.js";
import { $, bindButtons, clamp, renderers, showMessage, userAction } from "./page.js";
import { displayed, send, ui, unfreeze } from "./state.js";

const SEEK_TIMEOUT_MS = 2000;

// The frames that J has already shown. The list starts again when the run or the set of drawn frames changes.
let suggested = { key: "", positions: /** @type {number[]} */ ([]) };

const currentPosition = () => displayed().result?.position ?? 0;

// Resolves once the frame is on screen, so that the next action starts from there.
export const seek = acceptMarkThen(async (wanted) => {
  unfreeze();
  const { state } = await send("pause", { on: true });
  const position = clamp(wanted, state?.start ?? 0, (state?.count ?? Infinity) - 1);
  if (position === state?.position && position === currentPosition()) return;
  await send("seek", { position });
  // A frame from before the pause can have that position too, with later ones still on their way.
  const arrived = () => currentPosition() === position && displayed().result?.feed !== "live";
  for (const deadline = Date.now() + SEEK_TIMEOUT_MS; !arrived() && Date.now() < deadline;) {
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
});

async function seekDrawing(direction) {
  const { lanes = [] } = await send("timeline");
  const from = currentPosition();
  const ahead = lanes.flatMap((lane) => lane.drawn.map((at) => direction * (at - from))).filter((by) => by > 0);
  if (!ahead.length) return showMessage(`No ${direction > 0 ? "later" : "earlier"} frame is drawn on.`);
  await seek(from + direction * Math.min(...ahead));
}

async function seekSuggested() {
  const { lanes = [] } = await send("timeline");
  const key = JSON.stringify([ui.live.result?.run, lanes.map((lane) => lane.drawn)]);
  if (key !== suggested.key) suggested = { key, positions: [] };
  const { position } = await send("suggest", { besides: suggested.positions });
  if (position === undefined) {
    const visited = suggested.positions.splice(0).length;
    return showMessage(visited ? "You have seen every frame." : "Track or play the clip first.");
  }
  suggested.positions.push(position);
  await seek(position);
  showMessage(`Frame ${position} most needs a look. Correct it, or press J for the next.`);
}

async function track(back) {
  const position = currentPosition();
  await seek(position);
  await send("track", { position, back });
}

bindButtons({
  pause: acceptMarkThen(() => {
    if (ui.state?.paused) unfreeze();
    return send("pause", { on: !ui.state?.paused });
  }),
  back: () => seek(currentPosition() - 1),
  forward: () => seek(currentPosition() + 1),
  "drawn-before": acceptMarkThen(() => seekDrawing(-1)),
  "drawn-after": acceptMarkThen(() => seekDrawing(1)),
  suggest: acceptMarkThen(seekSuggested),
  "track-back": () => track(true),
  track: () => track(false),
  halt: () => send("halt"),
});

// While the slider is dragged, positions that arrive during a seek are skipped, except the latest.
let sliderTarget = /** @type {number | null} */ (null);

$("scrub").oninput = () => {
  const idle = sliderTarget === null;
  sliderTarget = Number($("scrub").value);
  if (idle) userAction(followSlider)();
};

async function followSlider() {
  try {
    for (let sought; sought !== sliderTarget; await seek(sought)) sought = sliderTarget;
  } finally {
    sliderTarget = null;
  }
}

renderers.push(() => {
  const { state } = ui;
  $("transport").hidden = !state?.reviewable;
  if (!state) return;
  const [scene, last] = [state.mode === "scene", (state.count ?? 1) - 1];
  $("pause").textContent = state.paused ? "Play" : "Pause";
  $("position").value = `${currentPosition()} / ${state.count ? last : "?"}`;
  Object.assign($("scrub"), { min: state.start, max: last });
  if (sliderTarget === null && !$("scrub").matches(":active")) $("scrub").value = String(currentPosition());
  $("track").hidden = $("track-back").hidden = scene;
  $("halt").hidden = scene || !state.progress || Boolean(ui.live.stale);
});
