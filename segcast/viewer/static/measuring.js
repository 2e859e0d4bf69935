// The Caliper and Calibrate tools, and saving takes, references and recordings.

import { bytesOf } from "./feed.js";
import { clearHistory, recordStep, sendEdit } from "./history.js";
import { acceptMarkThen } from "./marking.js";
import { $, bindButtons, element, renderers, showMessage } from "./page.js";
import { endInteraction, freeze, refreshFrozen, selectTool, send, ui, unfreeze } from "./state.js";

export async function measure(point) {
  if (!ui.measurePoints.length) recordStep(`the ${ui.tool}'s first end`, () => ui.measurePoints.length > 0);
  ui.measurePoints = [...ui.measurePoints, point]; // A copy, since the history keeps the old array.
  if (ui.measurePoints.length < 2) return;
  try {
    const [start, end] = ui.measurePoints;
    const { frame } = await freeze();
    if (ui.tool === "caliper") await sendEdit("caliper", { frame, start, end });
    else if (await askDistance()) await sendEdit("calibrate", { start, end, mm: millimetres(), frame });
    await (ui.draft ? refreshFrozen() : endInteraction());
  } finally {
    ui.measurePoints = [];
  }
}

async function askDistance() {
  const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("calibration"));
  await new Promise((resolve) => setTimeout(resolve)); // Or the current click would take focus from the dialog.
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  return dialog.returnValue === "set";
}

function millimetres() {
  const typed = $("mm").value.replace(",", ".");
  const mm = Number(typed.replace(/\s*mm\s*$/, ""));
  if (!(mm > 0)) throw new Error("The distance must be a number of millimetres, such as 10.");
  return mm;
}

const endAndThrow = (error) => endInteraction().then(() => Promise.reject(error));

async function saveReference() {
  const { frame, position } = await freeze();
  const reply = await send("reference", { frame }).catch(endAndThrow);
  for (const [suffix, png] of Object.entries({ "": reply.picture_png, "-mask": reply.mask_png })) {
    const href = URL.createObjectURL(new Blob([bytesOf(png)], { type: "image/png" }));
    element("a", { href, download: `reference-${position ?? frame}${suffix}.png` }).click();
  }
  await endInteraction();
  const lost = reply.result.objects.filter(({ state }) => state === "lost").map(({ name }) => name);
  if (lost.length)
    showMessage(`Saved without ${lost.join(", ")}: lost on this frame. Correct it, and save again`, true);
}

async function endTake() {
  const name = $("take-name").value.trim();
  if (!name) throw new Error("Give the take a name first.");
  const { frame, revision } = await freeze();
  await send("take", { name, frame, revision }).catch(endAndThrow);
  unfreeze();
  clearHistory();
  $("take-name").value = /\d$/.test(name) ? name.replace(/\d+$/, (number) => `${Number(number) + 1}`) : nextTakeName();
  if (["scale", "caliper", "handle"].includes(ui.tool)) selectTool("click");
  showMessage(`Saved “${name}”. Mark the next structure.`);
}

const nextTakeName = () => `take ${(ui.state?.take_names.length ?? 0) + 1}`;

bindButtons({
  save: acceptMarkThen(saveReference),
  take: acceptMarkThen(endTake),
  record: () => send("record", { on: !ui.state?.recording }),
});

let defaultName = nextTakeName();

renderers.push(() => {
  const { state } = ui;
  if ($("take-name").value === defaultName && defaultName !== nextTakeName()) $("take-name").value = nextTakeName();
  defaultName = nextTakeName();
  $("record").ariaPressed = String(Boolean(state?.recording));
  $("take-panel").hidden = $("record").hidden = Boolean(state?.clips.length);
  $("takes").textContent = state?.take_names.length ? `Saved: ${state.take_names.join(", ")}` : "";
});
