// What the page is working on, and freezing a frame to work on it.

/** @import { Draft } from "./draft.js" */
/** @import { Frame, Lane, Point, Reply, Result, State } from "./wire.js" */
import { control } from "./feed.js";
import { advise } from "./page.js";

const HINTS = {
  click: "Click inside the structure. Shift-click or right-click what does not belong. Enter accepts.",
  box: "Drag a box around the structure. Enter accepts.",
  polygon: "Click the corners of the outline. Enter accepts.",
  curve: "Click along the line, from one end to the other. Enter accepts.",
  brush: "Drag to paint. Shift-drag or right-drag erases. Enter accepts.",
  handle: "Drag a handle of the outline. Choose Correct to adjust an object. Enter accepts.",
  scale: "Click two marks on the scale bar.",
  caliper: "Click on either side of a tracked structure, where its thickness matters.",
};

/**
 * A frame that is frozen on this page, and pinned in segcast. It is `kept` unless a mark froze it.
 * @typedef {{ image: ImageBitmap, result: Result, pinned: Promise<Reply>, kept?: boolean }} Held
 */

export const desk = {
  live: /** @type {Frame} */ ({}),
  held: /** @type {Held | null} */ (null),
  state: /** @type {State | null} */ (null),
  lanes: /** @type {Lane[]} */ ([]),
  tool: "click",
  finished: false,
  draft: /** @type {Draft | null} */ (null),
  cancelled: /** @type {{ held: Held | null, draft: Draft } | null} */ (null),
  // The points of a caliper or a scale, while it is laid.
  ends: /** @type {Point[]} */ ([]),
};

export const shown = () => desk.held ?? desk.live;

// A request is for the run on screen, and no later one carries it out.
export async function send(op, fields = {}) {
  const reply = await control(op, op === "status" ? {} : { ...fields, run: desk.live.result?.run });
  desk.state = reply.state ?? desk.state;
  return reply;
}

// Holds the frame on screen. The promise gives its result once segcast has pinned it.
export async function freeze(kept = false) {
  if (!desk.held) {
    const { image, result, stale } = desk.live;
    if (!image || !result || stale) throw new Error("There is no live picture to work on.");
    desk.held = { image, result, kept, pinned: send("pin", { frame: result.frame }) };
  }
  const { held } = desk;
  try {
    await held.pinned;
  } catch (error) {
    resume();
    throw error;
  }
  return held.result;
}

export async function refreshHeld() {
  const { held } = desk;
  if (held) held.result = (await send("pin", { frame: held.result.frame })).result;
}

export function resume() {
  Object.assign(desk, { held: null, draft: null });
  choose(desk.tool);
}

// Ends a mark or a measurement. A frame that the user froze stays frozen.
export async function finish() {
  if (!desk.held?.kept) return resume();
  desk.draft = null;
  choose(desk.tool);
  await refreshHeld();
}

export function choose(tool) {
  Object.assign(desk, { tool, ends: [] });
  advise(HINTS[tool]);
}
