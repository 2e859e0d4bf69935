// Previewing, accepting and cancelling marks, and the actions of the object list.

import { Draft } from "./draft.js";
import { $, bindButtons, render, renderers, setHint, userAction } from "./page.js";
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
  if (!draft.mask && !draft.curve) throw new Error("The mark is not finished: add to it, or cancel it with Esc.");
  const mark = { id: draft.id, ...(draft.curve ? { curve: draft.curve } : { mask: draft.mask }) };
  const { result } = await (mark.id ? send("correct", { frame, mark }) : send("annotate", { frame, marks: [mark] }));
  if (ui.frozen) ui.frozen.result = result;
  ui.draft = ui.cancelled = null;
}

// Wraps an action that would discard an unfinished mark, such as a seek, so that the mark is accepted first.
export function acceptMarkThen(action) {
  return (...args) => accept().then(() => action(...args));
}

async function undo() {
  if (ui.draft?.steps.pop()) return preview();
  if (ui.cancelled) return Object.assign(ui, ui.cancelled, { cancelled: null });
  await send("undo");
  await refreshFrozen();
}

function cancel() {
  const { frozen, draft, measurePoints } = ui;
  if (draft?.steps.length) ui.cancelled = { frozen, draft };
  return draft || measurePoints.length ? endInteraction() : unfreeze();
}

async function correct(id) {
  const { size, objects } = await freeze();
  ui.draft = new Draft(id, size, objects.find((object) => object.id === id)?.mask);
  if (["scale", "caliper"].includes(ui.tool)) selectTool("click");
  setHint("Mend it with clicks, the brush or Adjust, or draw it afresh with a box or a polygon. Enter accepts.");
}

export const objectActions = {
  rename: userAction((id, name) => send("rename", { id, name: name.trim() }).then(refreshFrozen)),
  remove: userAction((id) => send("remove", { id }).then(ui.draft?.id === id ? endInteraction : refreshFrozen)),
  absent: userAction(
    acceptMarkThen(async (id) => send("absent", { frame: (await freeze()).frame, id }).then(endInteraction)),
  ),
  correct: userAction(acceptMarkThen(correct)),
};

const tools = [...document.querySelectorAll("[data-tool]")].map((button) => button.id);

bindButtons({
  ...Object.fromEntries(tools.map((tool) => [tool, () => selectTool(tool)])),
  freeze: acceptMarkThen(() => (ui.frozen ? unfreeze() : freeze(true))),
  accept: acceptMarkThen(endInteraction),
  undo,
  cancel,
  other() {
    if (ui.draft) ui.draft.choice++;
    return preview();
  },
  reset: acceptMarkThen(() => send("reset").then(endInteraction)),
  learn: acceptMarkThen(() => send("learn").then(unfreeze)),
});

renderers.push(() => {
  const { draft, frozen, cancelled, state, tool } = ui;
  for (const name of tools) $(name).ariaPressed = String(name === tool);
  $("brush-size").hidden = tool !== "brush";
  $("freeze").ariaPressed = String(Boolean(frozen));
  $("accept").disabled = !draft?.steps.length;
  $("undo").disabled = !(draft?.steps.length || cancelled || state?.undoable);
  $("other").disabled = !(draft?.steps.length === 1 && draft.prompt?.inside.length && !draft.base);
  $("cancel").disabled = !frozen;
  $("learn").hidden = state?.mode !== "scene";
});
