// Previewing, accepting and cancelling marks, and the actions of the object list.

import { Draft } from "./draft.js";
import { canRedo, canUndo, recordCancel, recordStep, sendEdit, stepHistory } from "./history.js";
import { $, bindButtons, render, renderers, setHint, showMessage, userAction } from "./page.js";
import { isNotHere } from "./panel.js";
import { endInteraction, freeze, refreshFrozen, selectTool, send, ui, unfreeze } from "./state.js";

export function preview() {
  const { draft } = ui;
  const mark = draft?.prompt;
  const previewKey = JSON.stringify(mark);
  if (!draft || !mark || previewKey === draft.previewKey) return draft?.pending;
  draft.previewKey = previewKey;
  draft.pending = freeze().then(async ({ frame }) => {
    for (const quick of [true, false]) {
      const { mask } = await send("preview", { frame, mark, quick });
      if (previewKey !== draft.previewKey) return;
      draft.preview = mask;
      render();
    }
  });
  return draft.pending;
}

async function accept() {
  const { draft } = ui;
  if (!draft?.steps.length) return;
  const { frame } = await freeze();
  await preview();
  if (!draft.shape) throw new Error("The mark is not finished: add to it, or cancel it with Esc.");
  const mark = { id: draft.id, ...draft.shape };
  const marks = draft.id ? { mark } : { marks: [mark] };
  const { result } = await sendEdit(draft.id ? "correct" : "annotate", { frame, ...marks });
  if (ui.frozen) ui.frozen.result = result;
  ui.draft = null;
}

// Wraps an action that would discard an unfinished mark, such as a seek, so that the mark is accepted first.
export function acceptMarkThen(action) {
  return (...args) => accept().then(() => action(...args));
}

function cancel() {
  recordCancel();
  return ui.draft || ui.measurePoints.length ? endInteraction() : unfreeze();
}

export async function correct({ id, curve, landmark }) {
  await freeze().then(refreshFrozen); // The result on screen can predate a mark that was accepted a moment ago.
  const { size, objects } = await freeze();
  const object = objects.find((object) => object.id === id);
  ui.draft = new Draft(size, object);
  if (landmark) return selectTool("landmark");
  selectTool(curve ? "curve" : ["scale", "caliper", "curve", "landmark"].includes(ui.tool) ? "click" : ui.tool);
  if (curve) setHint("Click along the line to draw it again, or choose Adjust to drag it. Enter accepts.");
  else setHint("Mend it with clicks, the brush or Adjust, or draw it afresh with a box or a polygon. Enter accepts.");
}

// Deletes an object or one of its drawings. An unfinished correction of that object is cancelled first.
async function deleteFrom(id, op, fields = {}) {
  if (ui.draft?.id === id) await cancel();
  await sendEdit(op, { id, ...fields }).then(refreshFrozen);
}

async function eraseDrawing(object, position) {
  await deleteFrom(object.id, "erase", { position });
  const left = ui.state?.reviewable ? (await send("timeline")).lanes : (await send("pin")).result.objects;
  const removed = left?.some(({ id }) => id === object.id) ? "" : ". It had no other drawing, so it is removed";
  const what = isNotHere(object) ? "Not here for" : "the drawing of";
  showMessage(`Deleted ${what} ${object.name} on frame ${position}${removed}`);
}

async function rename(id, name) {
  await sendEdit("rename", { id, name }).then(refreshFrozen);
  if (ui.live.result?.objects.some((other) => other.id !== id && other.name.toLowerCase() === name.toLowerCase()))
    showMessage(`Two objects are now called ${name}. If this one is to replace the other, remove that`, true);
}

const markAbsent = async ({ id }) => sendEdit("absent", { frame: (await freeze()).frame, id }).then(endInteraction);

// A row's button calls the action named by its class, with the object and the frame that the row showed.
export const objectActions = {
  rename: userAction((id, name) => rename(id, name.trim())),
  remove: userAction(({ id }) => deleteFrom(id, "remove")),
  absent: userAction(acceptMarkThen(markAbsent)),
  correct: userAction(acceptMarkThen(correct)),
  erase: userAction(eraseDrawing),
  "erase-caliper": userAction(async ({ id, name }) => {
    await sendEdit("erase_caliper", { id }).then(refreshFrozen);
    showMessage(`Deleted the caliper on ${name}`);
  }),
};

const tools = [...document.querySelectorAll("[data-tool]")].map((button) => button.id);

bindButtons({
  ...Object.fromEntries(tools.map((tool) => [tool, () => selectTool(tool)])),
  freeze: acceptMarkThen(() => (ui.frozen ? unfreeze() : freeze(true))),
  accept: acceptMarkThen(endInteraction),
  undo: () => stepHistory("undo").then(preview),
  redo: () => stepHistory("redo").then(preview),
  cancel,
  other() {
    const { draft } = ui;
    if (!draft) return;
    recordStep("Other mask", () => ui.draft === draft);
    draft.choice++;
    return preview();
  },
  reset: acceptMarkThen(() => sendEdit("reset").then(endInteraction)),
  learn: acceptMarkThen(() => send("learn").then(unfreeze)),
});

renderers.push(() => {
  const { draft, frozen, state, tool } = ui;
  for (const name of tools) $(name).ariaPressed = String(name === tool);
  $("brush-size").hidden = tool !== "brush";
  $("freeze").ariaPressed = String(Boolean(frozen));
  $("accept").disabled = !draft?.steps.length;
  $("undo").disabled = !canUndo();
  $("redo").disabled = !canRedo();
  $("other").disabled = !(draft?.steps.length === 1 && draft.prompt?.inside.length && !draft.base);
  $("cancel").disabled = !frozen;
  $("learn").hidden = state?.mode !== "scene";
});
