// The page's shared state, its requests to segcast, and freezing the picture while the user works on it.

/** @import { Draft } from "./draft.js" */
/** @import { Frame, Lane, Point, Reply, Result, State } from "./wire.js" */
import { control } from "./feed.js";
import { setHint } from "./page.js";

const HINTS = {
  click: "Click inside the structure. Shift-click or right-click what does not belong. Enter accepts.",
  box: "Drag a box around the structure. Enter accepts.",
  polygon: "Click the corners of the outline. Enter accepts.",
  curve: "Click along the line, from one end to the other. Enter accepts.",
  landmark: "Click the point. Another click moves it. Enter accepts.",
  brush: "Drag to paint. Shift-drag or right-drag erases. Enter accepts.",
  handle: "Drag a handle of the outline or curve. Choose Correct to adjust an object. Enter accepts.",
  scale: "Click two marks on the scale bar.",
  caliper: "Click on either side of a tracked structure, where its thickness matters.",
};

/**
 * The frame that stays on screen while the feed goes on. segcast pins it, so that requests can still name it.
 * `manual` means that the user pressed Freeze, so the end of a mark does not unfreeze it.
 * @typedef {{ image: ImageBitmap, result: Result, pinned: Promise<Reply>, manual?: boolean }} FrozenFrame
 */

export const ui = {
  live: /** @type {Frame} */ ({}),
  frozen: /** @type {FrozenFrame | null} */ (null),
  state: /** @type {State | null} */ (null),
  lanes: /** @type {Lane[]} */ ([]),
  tool: "click",
  playlistFinished: false,
  draft: /** @type {Draft | null} */ (null),
  // The points clicked so far with the Caliper or Calibrate tool.
  measurePoints: /** @type {Point[]} */ ([]),
};

export const displayed = () => ui.frozen ?? ui.live;
export const hasUnfinishedWork = () => Boolean(ui.draft?.steps.length || ui.measurePoints.length);

// A request names the run on screen, so segcast refuses it if it has restarted or opened another clip since.
export async function send(op, fields = {}) {
  const before = ui.state;
  const reply = await control(op, op === "status" ? {} : { ...fields, run: ui.live.result?.run });
  const overtaken = ["status", "timeline"].includes(op) && ui.state !== before; // A poll may predate the last edit.
  if (reply.state && !overtaken) ui.state = reply.state;
  return reply;
}

// Freezes the frame on screen, and resolves to its result once segcast has pinned it.
export async function freeze(manual = false) {
  if (!ui.frozen) {
    const { image, result, stale } = ui.live;
    if (!image || !result || stale) throw new Error("There is no live picture to work on.");
    ui.frozen = { image, result, manual, pinned: send("pin", { frame: result.frame }) };
  }
  const { frozen } = ui;
  try {
    await frozen.pinned;
  } catch (error) {
    unfreeze();
    throw error;
  }
  return frozen.result;
}

export async function refreshFrozen() {
  const { frozen } = ui;
  if (frozen) frozen.result = (await send("pin", { frame: frozen.result.frame })).result;
}

export function unfreeze() {
  Object.assign(ui, { frozen: null, draft: null });
  selectTool(ui.tool);
}

// Ends a mark or a measurement. A frame that the user froze stays frozen.
export async function endInteraction() {
  if (!ui.frozen?.manual) return unfreeze();
  ui.draft = null;
  selectTool(ui.tool);
  await refreshFrozen();
}

export function selectTool(tool) {
  Object.assign(ui, { tool, measurePoints: [] });
  setHint(ui.draft?.refusal(tool) || HINTS[tool]);
}
