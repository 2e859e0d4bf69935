// Laying a caliper or a scale, and keeping takes, references and recordings.

import { choose, desk, finish, freeze, refreshHeld, resume, send } from "./desk.js";
import { bytesOf } from "./feed.js";
import { keeping } from "./marking.js";
import { $, bind, element, painters, say } from "./page.js";

export async function measure(point) {
  if (desk.ends.push(point) < 2) return;
  try {
    const [start, end] = desk.ends;
    const { frame } = await freeze();
    if (desk.tool === "caliper") await send("caliper", { frame, start, end });
    else if (await confirmed()) await send("calibrate", { start, end, mm: millimetres(), frame });
    await (desk.draft ? refreshHeld() : finish());
  } finally {
    desk.ends = [];
  }
}

async function confirmed() {
  const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("calibration"));
  await new Promise((wake) => setTimeout(wake)); // The click that ends the line would take the focus back.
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

async function saveReference() {
  const { frame, position } = await freeze();
  const reply = await send("reference", { frame });
  for (const [ending, png] of Object.entries({ "": reply.picture_png, "-mask": reply.mask_png })) {
    const href = URL.createObjectURL(new Blob([bytesOf(png)], { type: "image/png" }));
    element("a", { href, download: `reference-${position ?? frame}${ending}.png` }).click();
  }
  await finish();
}

async function endTake() {
  const name = $("take-name").value.trim();
  if (!name) throw new Error("Give the take a name first.");
  const { frame, revision } = await freeze();
  try {
    await send("take", { name, frame, revision });
  } catch (error) {
    await finish();
    throw error;
  }
  resume();
  $("take-name").value = /\d$/.test(name) ? name.replace(/\d+$/, (number) => `${Number(number) + 1}`) : nextTake();
  if (["scale", "caliper", "handle"].includes(desk.tool)) choose("click");
  say(`Saved “${name}”. Mark the next structure.`);
}

const nextTake = () => `take ${(desk.state?.take_names.length ?? 0) + 1}`;

bind({
  save: keeping(saveReference),
  take: keeping(endTake),
  record: () => send("record", { on: !desk.state?.recording }),
});

let offered = nextTake();

painters.push(() => {
  const { state } = desk;
  if ($("take-name").value === offered && offered !== nextTake()) $("take-name").value = nextTake();
  offered = nextTake();
  $("record").ariaPressed = String(Boolean(state?.recording));
  $("taking").hidden = $("record").hidden = Boolean(state?.clips.length);
  $("takes").textContent = state?.take_names.length ? `Saved: ${state.take_names.join(", ")}` : "";
});
