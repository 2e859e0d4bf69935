// Previewing, accepting and undoing marks, and what the object list does.

import { choose, desk, finish, freeze, refreshHeld, resume, send } from "./desk.js";
import { Draft } from "./draft.js";
import { $, advise, bind, inTurn, painters, render } from "./page.js";

export function preview() {
  const { draft } = desk;
  const mark = draft?.prompt;
  const asked = JSON.stringify(mark);
  if (!draft || !mark || asked === draft.asked) return draft?.pending;
  draft.asked = asked;
  draft.pending = freeze().then(async ({ frame }) => {
    for (const quick of [true, false]) {
      const { mask } = await send("preview", { frame, mark, quick });
      if (asked !== draft.asked) return;
      draft.preview = mask;
      render();
    }
  });
  return draft.pending;
}

async function accept() {
  const { draft } = desk;
  if (!draft?.steps.length) return;
  const { frame } = await freeze();
  await preview();
  if (!draft.mask && !draft.curve) throw new Error("The mark is not finished: add to it, or cancel it with Esc.");
  const mark = { id: draft.id, ...(draft.curve ? { curve: draft.curve } : { mask: draft.mask }) };
  const { result } = await (mark.id ? send("correct", { frame, mark }) : send("annotate", { frame, marks: [mark] }));
  if (desk.held) desk.held.result = result;
  desk.draft = desk.cancelled = null;
}

// Wraps an action that would leave a mark behind, so that the mark is accepted first.
export const keeping =
  (action) =>
  async (...given) => {
    await accept();
    return action(...given);
  };

async function undo() {
  if (desk.draft?.steps.pop()) return preview();
  if (desk.cancelled) return Object.assign(desk, desk.cancelled, { cancelled: null });
  await send("undo");
  await refreshHeld();
}

function cancel() {
  const { held, draft, ends } = desk;
  if (draft?.steps.length) desk.cancelled = { held, draft };
  return draft || ends.length ? finish() : resume();
}

async function correct(id) {
  const { size, objects } = await freeze();
  desk.draft = new Draft(id, size, objects.find((object) => object.id === id)?.mask);
  if (["scale", "caliper"].includes(desk.tool)) choose("click");
  advise("Mend it with clicks, the brush or Adjust, or draw it afresh with a box or a polygon. Enter accepts.");
}

export const objectActions = {
  rename: inTurn((id, name) => send("rename", { id, name: name.trim() }).then(refreshHeld)),
  remove: inTurn((id) => send("remove", { id }).then(desk.draft?.id === id ? finish : refreshHeld)),
  absent: inTurn(keeping(async (id) => send("absent", { frame: (await freeze()).frame, id }).then(finish))),
  correct: inTurn(keeping(correct)),
};

const tools = [...document.querySelectorAll("[data-tool]")].map((button) => button.id);

bind({
  ...Object.fromEntries(tools.map((tool) => [tool, () => choose(tool)])),
  freeze: keeping(() => (desk.held ? resume() : freeze(true))),
  accept: keeping(finish),
  undo,
  cancel,
  other() {
    if (desk.draft) desk.draft.choice++;
    return preview();
  },
  reset: keeping(() => send("reset").then(finish)),
  learn: keeping(() => send("learn").then(resume)),
});

painters.push(() => {
  const { draft, held, cancelled, state, tool } = desk;
  for (const name of tools) $(name).ariaPressed = String(name === tool);
  $("brush-size").hidden = tool !== "brush";
  $("freeze").ariaPressed = String(Boolean(held));
  $("accept").disabled = !draft?.steps.length;
  $("undo").disabled = !(draft?.steps.length || cancelled || state?.undoable);
  $("other").disabled = !(draft?.steps.length === 1 && draft.prompt?.inside.length && !draft.base);
  $("cancel").disabled = !held;
  $("learn").hidden = state?.mode !== "scene";
});
