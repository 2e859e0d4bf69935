// Undo and redo. One stack holds all that the user did, in order. An entry for unfinished work has a snapshot of that
// work to restore. An entry for a saved edit has none, since segcast keeps those and is asked to undo its latest.

import { showMessage } from "./page.js";
import { endInteraction, hasUnfinishedWork, refreshFrozen, selectTool, send, ui } from "./state.js";

/** @typedef {{ name?: string, snapshot?: ReturnType<typeof takeSnapshot>, applies: () => boolean }} Entry */

const CANCEL = "Cancel";
const SAVED_EDIT = /** @type {Entry} */ ({ applies: () => Boolean(ui.state?.undoable) });
const stacks = { undo: /** @type {Entry[]} */ ([]), redo: /** @type {Entry[]} */ ([]) };

function takeSnapshot() {
  const { frozen, draft, measurePoints, tool } = ui;
  return { frozen, draft, measurePoints, tool, contents: { steps: [...(draft?.steps ?? [])], choice: draft?.choice } };
}

async function restore({ frozen, draft, measurePoints, tool, contents }) {
  // This comes first, since it fails if segcast no longer has the frame.
  if (frozen) frozen.result = (await send("pin", { frame: frozen.result.frame })).result;
  Object.assign(ui, { frozen, draft: draft && Object.assign(draft, contents) });
  selectTool(measurePoints.length ? tool : ui.tool);
  ui.measurePoints = measurePoints;
}

// Leaves out the steps of work that has ended, such as an accepted mark. Those under a Cancel can still come back.
function undoEntries() {
  const lastCancel = stacks.undo.findLastIndex((entry) => entry.name === CANCEL);
  return stacks.undo.filter((entry, index) => index <= lastCancel || entry.applies());
}

const push = (entry) => Object.assign(stacks, { undo: [...undoEntries(), entry], redo: [] });

// Call this just before unfinished work changes. `applies` says whether that work is still in progress.
export const recordStep = (name, applies) => push({ name, applies, snapshot: takeSnapshot() });
export const forgetStep = () => stacks.undo.pop();
export const recordCancel = () => hasUnfinishedWork() && recordStep(CANCEL, () => true);
export const sendEdit = (op, fields = {}) => send(op, fields).then((reply) => push(SAVED_EDIT) && reply);
export const clearHistory = () => Object.assign(stacks, { undo: [], redo: [] });

// When a stack is empty, segcast may still have edits from before the page was loaded. A new step rules out their redo.
export const canUndo = () => undoEntries().length || ui.state?.undoable;
export const canRedo = () => stacks.redo.length || (ui.state?.redoable && !stacks.undo.at(-1)?.snapshot);

export async function stepHistory(/** @type {"undo" | "redo"} */ op) {
  stacks.undo = undoEntries();
  const entry = stacks[op].pop() ?? SAVED_EDIT;
  const opposite = entry.snapshot ? { ...entry, snapshot: takeSnapshot() } : entry;
  const name = entry.snapshot ? await restore(entry.snapshot).then(() => entry.name) : (await send(op)).edit;
  stacks[op === "undo" ? "redo" : "undo"].push(opposite);
  if (!entry.snapshot) await (hasUnfinishedWork() ? refreshFrozen() : endInteraction());
  showMessage(`${op === "undo" ? "Undid" : "Redid"} ${name}`);
}
