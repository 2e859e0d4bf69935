// Moving about a file, and tracking it.

import { desk, resume, send, shown } from "./desk.js";
import { keeping } from "./marking.js";
import { $, bind, inTurn, painters, say } from "./page.js";

const ARRIVAL_MS = 2000;

// The frames that have been suggested since the last edit or tracking.
let suggested = { at: "", positions: /** @type {number[]} */ ([]) };

const here = () => shown().result?.position ?? 0;

// It ends when the frame is on screen, so that the next action starts from there.
export const seek = keeping(async (wanted) => {
  resume();
  const { state } = await send("pause", { on: true });
  const position = Math.min(Math.max(wanted, state?.start ?? 0), (state?.count ?? Infinity) - 1);
  if (position === state?.position && position === here()) return;
  await send("seek", { position });
  for (const due = Date.now() + ARRIVAL_MS; here() !== position && Date.now() < due; ) {
    await new Promise((wake) => setTimeout(wake, 10));
  }
});

async function toDrawing(direction) {
  const { lanes = [] } = await send("timeline");
  const ahead = lanes.flatMap((lane) => lane.drawn.map((at) => direction * (at - here()))).filter((by) => by > 0);
  if (!ahead.length) return say(`No ${direction > 0 ? "later" : "earlier"} frame is drawn on.`);
  await seek(here() + direction * Math.min(...ahead));
}

async function toDoubt() {
  const { lanes = [] } = await send("timeline");
  const at = JSON.stringify([desk.live.result?.run, lanes.map((lane) => lane.drawn)]);
  if (at !== suggested.at) suggested = { at, positions: [] };
  const { position } = await send("suggest", { besides: suggested.positions });
  if (position === undefined) {
    const looked = suggested.positions.splice(0).length;
    return say(looked ? "You have seen every frame." : "Track or play the clip first.");
  }
  suggested.positions.push(position);
  await seek(position);
  say(`Frame ${position} most needs a look. Correct it, or press J for the next.`);
}

async function track(back) {
  const position = here();
  await seek(position);
  await send("track", { position, back });
}

bind({
  pause: keeping(() => {
    if (desk.state?.paused) resume();
    return send("pause", { on: !desk.state?.paused });
  }),
  back: () => seek(here() - 1),
  forward: () => seek(here() + 1),
  "drawn-before": keeping(() => toDrawing(-1)),
  "drawn-after": keeping(() => toDrawing(1)),
  doubt: keeping(toDoubt),
  "track-back": () => track(true),
  track: () => track(false),
  halt: () => send("halt"),
});

// While the slider is dragged, only its latest place is sought.
let scrubbed = /** @type {number | null} */ (null);

$("scrub").oninput = () => {
  const idle = scrubbed === null;
  scrubbed = Number($("scrub").value);
  if (idle) inTurn(followSlider)();
};

async function followSlider() {
  try {
    for (let sought; sought !== scrubbed; await seek(sought)) sought = scrubbed;
  } finally {
    scrubbed = null;
  }
}

painters.push(() => {
  const { state } = desk;
  $("transport").hidden = !state?.reviewable;
  if (!state) return;
  const [scene, last] = [state.mode === "scene", (state.count ?? 1) - 1];
  $("pause").textContent = state.paused ? "Play" : "Pause";
  $("position").value = `${here()} / ${state.count ? last : "?"}`;
  Object.assign($("scrub"), { min: state.start, max: last });
  if (scrubbed === null && !$("scrub").matches(":active")) $("scrub").value = String(here());
  $("track").hidden = $("track-back").hidden = scene;
  $("halt").hidden = scene || !state.progress || Boolean(desk.live.stale);
});
