// The object list and the plot of area.

/** @import { TrackedObject, Heart, Result } from "./wire.js" */
import { $, canvasOf, contextOf } from "./page.js";
import { colourOf } from "./stage.js";
import { ui } from "./state.js";

const PLOTTED_S = 8;
const FLAG_TEXTS = {
  clipped: "Cut off by the edge",
  stale: "Not confirmed lately",
  fragmented: "In pieces",
  stretched: "Far from the drawn shape",
  unlike: "Unlike the drawing",
  scale_changed: "The scale has changed",
};

function heartText(/** @type {Heart} */ { ejection_fraction: fraction, reason, beats, limits }) {
  if (reason) return `No ejection fraction: ${reason}`;
  const last = beats.map((beat) => beat.ejection_fraction.toFixed(0)).join(", ");
  return `Ejection fraction ${fraction.toFixed(0)}% (${limits.map(Math.round).join(" to ")}) · last beats ${last}`;
}

function measuresText(/** @type {TrackedObject} */ { measures, caliper, curve, landmark, thickness_at: sections }) {
  if (!measures) return "–";
  const { unit, area, long_axis: axis, length } = measures;
  if (curve) return `length ${length.toFixed(1)} ${unit}`;
  if (landmark) return `x ${measures.centroid_x.toFixed(2)} · y ${measures.centroid_y.toFixed(2)} ${unit}`;
  const lines = sections.map(
    ({ distance, reading }) => `\nat ${distance} ${unit}: ${reading ? `${reading.thickness.toFixed(2)} ${unit}` : "–"}`,
  );
  const thickness = (caliper ? `\ncaliper ${caliper.thickness.toFixed(2)} ${unit}` : "") + lines.join("");
  return `${area.toFixed(unit === "mm" ? 1 : 0)} ${unit}² · long axis ${axis.toFixed(1)} ${unit}${thickness}`;
}

export const isNotHere = (/** @type {TrackedObject} */ { origin, state }) => origin === "drawn" && state === "lost";

function statusText(/** @type {TrackedObject} */ { origin, state, confidence }) {
  if (origin === "drawn") return state === "lost" ? "not here" : "drawn";
  if (state === "lost") return origin === "imported" ? "imported, lost" : "lost";
  return `${origin === "imported" ? "imported" : "tracked"} ${Math.round(100 * confidence)}%`;
}

const rows = new Map();

function newRow(id, actions) {
  const row = /** @type {any} */ ($("object")).content.firstElementChild.cloneNode(true);
  row.querySelector("i").style.background = colourOf(id);
  row.querySelector("input").onfocus = ({ target }) => target.select();
  row.querySelector("input").onchange = ({ target }) => {
    if (![...$("names").children].some((option) => option.textContent === target.value))
      $("names").append(new Option(target.value));
    actions.rename(id, target.value);
    target.blur();
  };
  row.querySelector("input").onkeydown = ({ key, target }) => {
    if (key !== "Escape") return;
    target.value = target.defaultValue;
    target.blur();
  };
  const [next] = [...rows.keys()].filter((other) => other > id).sort((a, b) => a - b);
  rows.set(id, $("objects").insertBefore(row, rows.get(next) ?? null));
  return row;
}

// With `noFeed`, rows show only their names, since their numbers are out of date.
export function renderObjects(/** @type {Result | undefined} */ result, noFeed, actions) {
  const [objects, at] = [result?.objects ?? [], result?.position ?? result?.frame];
  for (const object of objects) {
    const { id, name, state, origin, confidence, heart, flags } = object;
    const row = rows.get(id) ?? newRow(id, actions);
    for (const button of row.querySelectorAll("button")) button.onclick = () => actions[button.className](object, at);
    const field = row.querySelector("input");
    if (field !== document.activeElement) field.value = field.defaultValue = name;
    row.className = `${noFeed ? "" : state} ${id === ui.draft?.id ? "selected" : ""}`;
    row.querySelector("b").textContent = noFeed ? "no feed" : statusText(object);
    row.querySelector("meter").value = noFeed ? 0 : confidence;
    row.querySelector(".values").textContent = noFeed ? "–" : measuresText(object);
    row.querySelector(".heart").hidden = noFeed || !heart;
    row.querySelector(".heart").textContent = heart ? heartText(heart) : "";
    row.querySelector(".systole").hidden = noFeed || typeof heart?.trace_at !== "number";
    row.querySelector(".flags").hidden = noFeed || !flags.length;
    row.querySelector(".flags").textContent = flags.map((flag) => FLAG_TEXTS[flag]).join(" · ");
    row.querySelector(".erase").hidden = noFeed || !["drawn", "imported"].includes(origin);
    row.querySelector(".erase").textContent = isNotHere(object) ? "Delete Not here" : "Delete drawing";
    row.querySelector(".erase-caliper").hidden = noFeed || !ui.state?.calipers.includes(id);
  }
  for (const [id, row] of rows) if (!objects.some((object) => object.id === id) && rows.delete(id)) row.remove();
  $("empty").textContent = ui.state?.searching
    ? "Looking for the library's objects. You can also click a structure in the picture."
    : "Nothing is marked here. Click a structure in the picture.";
  $("empty").hidden = objects.length > 0;
}

let samples = /** @type {{ at: number, areas: Map<number, number | undefined> }[]} */ ([]);
let plotKey = "";

export function plotAreas(/** @type {Result} */ result, paused = false) {
  const unit = result.spacing ? "mm²" : "px²",
    now = result.captured_at,
    key = JSON.stringify([result.run, result.spacing]);
  samples = key === plotKey && !paused ? samples.filter(({ at }) => at > now - PLOTTED_S && at < now) : [];
  samples.push({ at: now, areas: new Map(result.objects.map((object) => [object.id, object.measures?.area])) });
  plotKey = key;
  $("unit").textContent = unit;

  const { width, height } = canvasOf("plot"),
    ctx = contextOf(canvasOf("plot"));
  const top = Math.max(0, ...samples.flatMap(({ areas }) => result.objects.map(({ id }) => areas.get(id) ?? 0)));
  const yOf = (area) => height - 8 - ((height - 48) * area) / top;
  ctx.clearRect(0, 0, width, height);
  if (!top) return;
  ctx.font = "22px system-ui, sans-serif";
  for (const area of [0, top / 2, top]) {
    ctx.fillStyle = "#2a323d";
    ctx.fillRect(0, yOf(area), width, 2);
    ctx.fillStyle = "#93a0b0";
    ctx.fillText(String(Number(area.toPrecision(3))), 8, yOf(area) - 8);
  }
  ctx.fillText(`last ${PLOTTED_S} s`, width - 90, height - 16);
  ctx.lineWidth = 3;
  for (const { id } of result.objects) {
    ctx.strokeStyle = colourOf(id);
    ctx.beginPath();
    samples.forEach(({ at, areas }, index) => {
      const join = samples[index - 1]?.areas.get(id) ? "lineTo" : "moveTo"; // A lost object leaves a gap.
      if (areas.get(id)) ctx[join](width * (1 - (now - at) / PLOTTED_S), yOf(areas.get(id)));
    });
    ctx.stroke();
  }
}
