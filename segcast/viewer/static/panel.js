// The object list and the plot of area.

/** @import { Found, Heart, Result } from "./wire.js" */
import { $, canvasOf, penOf } from "./page.js";
import { colourOf } from "./stage.js";

const PLOTTED_S = 8;

function beatsOf(/** @type {Heart} */ { ejection_fraction: fraction, reason, beats }) {
  if (reason) return `No ejection fraction: ${reason}`;
  const last = beats.map((beat) => beat.ejection_fraction.toFixed(0)).join(", ");
  return `Ejection fraction ${fraction.toFixed(0)}% · last beats ${last}`;
}

function valuesOf(/** @type {Found} */ { measures, caliper, curve }) {
  if (!measures) return "–";
  const { unit, area, long_axis: axis, length } = measures;
  if (curve) return `length ${length.toFixed(1)} ${unit}`;
  const across = caliper ? ` · caliper ${caliper.thickness.toFixed(2)} ${unit}` : "";
  return `${area.toFixed(unit === "mm" ? 1 : 0)} ${unit}² · long axis ${axis.toFixed(1)} ${unit}${across}`;
}

function stateOf(/** @type {Found} */ { state, drawn, confidence }) {
  if (drawn) return state === "lost" ? "not here" : "drawn";
  return state === "lost" ? "lost" : `tracked ${Math.round(100 * confidence)}%`;
}

const rows = new Map();

function newRow(id, actions) {
  const row = /** @type {any} */ ($("object")).content.firstElementChild.cloneNode(true);
  row.querySelector("i").style.background = colourOf(id);
  row.querySelector("input").onchange = ({ target }) => {
    actions.rename(id, target.value);
    target.blur();
  };
  for (const action of ["correct", "absent", "remove"])
    row.querySelector(`.${action}`).onclick = () => actions[action](id);
  rows.set(id, $("objects").appendChild(row));
  return row;
}

// Once the feed is `gone`, only the names are left.
export function listObjects(/** @type {Found[]} */ objects, { chosen, gone }, actions) {
  for (const object of objects) {
    const { id, name, state, confidence, heart } = object;
    const row = rows.get(id) ?? newRow(id, actions);
    const field = row.querySelector("input");
    if (field !== document.activeElement) field.value = name;
    row.className = `${gone ? "" : state} ${id === chosen ? "chosen" : ""}`;
    row.querySelector("b").textContent = gone ? "no feed" : stateOf(object);
    row.querySelector("meter").value = gone ? 0 : confidence;
    row.querySelector(".values").textContent = gone ? "–" : valuesOf(object);
    Object.assign(row.querySelector(".heart"), { hidden: gone || !heart, textContent: heart ? beatsOf(heart) : "" });
  }
  for (const [id, row] of rows) if (!objects.some((object) => object.id === id) && rows.delete(id)) row.remove();
  $("empty").hidden = objects.length > 0;
}

let samples = /** @type {{ at: number, areas: Map<number, number | undefined> }[]} */ ([]);
let plotted = "";

export function plotAreas(/** @type {Result} */ result, paused = false) {
  const unit = result.spacing ? "mm²" : "px²",
    now = result.captured_at,
    key = JSON.stringify([result.run, result.spacing]);
  samples = key === plotted && !paused ? samples.filter(({ at }) => at > now - PLOTTED_S && at < now) : [];
  samples.push({ at: now, areas: new Map(result.objects.map((object) => [object.id, object.measures?.area])) });
  plotted = key;
  $("unit").textContent = unit;

  const { width, height } = canvasOf("plot"),
    pen = penOf(canvasOf("plot"));
  const top = Math.max(0, ...samples.flatMap(({ areas }) => result.objects.map(({ id }) => areas.get(id) ?? 0)));
  const yOf = (area) => height - 8 - ((height - 48) * area) / top;
  pen.clearRect(0, 0, width, height);
  if (!top) return;
  pen.font = "22px system-ui, sans-serif";
  for (const area of [0, top / 2, top]) {
    pen.fillStyle = "#2a323d";
    pen.fillRect(0, yOf(area), width, 2);
    pen.fillStyle = "#93a0b0";
    pen.fillText(String(Number(area.toPrecision(3))), 8, yOf(area) - 8);
  }
  pen.fillText(`last ${PLOTTED_S} s`, width - 90, height - 16);
  pen.lineWidth = 3;
  for (const { id } of result.objects) {
    pen.strokeStyle = colourOf(id);
    pen.beginPath();
    for (const { at, areas } of samples) {
      if (areas.get(id)) pen.lineTo(width * (1 - (now - at) / PLOTTED_S), yOf(areas.get(id)));
      else {
        pen.stroke(); // A lost object leaves a gap.
        pen.beginPath();
      }
    }
    pen.stroke();
  }
}
