// The object list and the plot of area.

import { colourOf } from "./stage.js";

const PLOTTED_S = 8;
const $ = (id) => document.getElementById(id);

function beatsOf({ ejection_fraction: fraction, reason, beats }) {
  if (reason) return `No ejection fraction: ${reason}`;
  return `Ejection fraction ${fraction.toFixed(0)}% · last beats ${beats.map((beat) => beat.ejection_fraction.toFixed(0)).join(", ")}`;
}

export function listObjects(objects, chosen, { rename, correct, absent, remove }) {
  const rows = new Map([...$("objects").children].map((row) => [Number(row.dataset.id), row]));
  for (const object of objects) {
    const { id, name, state, confidence, measures, caliper, curve, heart } = object;
    let row = rows.get(id);
    if (!rows.delete(id)) {
      row = $("objects").appendChild($("object").content.firstElementChild.cloneNode(true));
      row.dataset.id = id;
      row.querySelector("i").style.background = colourOf(id);
      row.querySelector("input").onchange = ({ target }) => (rename(id, target.value), target.blur());
      row.querySelector(".correct").onclick = () => correct(id);
      row.querySelector(".absent").onclick = () => absent(id);
      row.querySelector(".remove").onclick = () => remove(id);
    }
    const field = row.querySelector("input"), unit = measures?.unit;
    if (field !== document.activeElement) field.value = name;
    row.className = `${state} ${id === chosen ? "chosen" : ""}`;
    row.querySelector("b").textContent = state === "lost" ? "lost" : `tracked ${Math.round(100 * confidence)}%`;
    row.querySelector("meter").value = confidence;
    row.querySelector(".values").textContent = !measures ? "–" : curve ? `length ${measures.length.toFixed(1)} ${unit}` : [
      `${measures.area.toFixed(unit === "mm" ? 1 : 0)} ${unit}²`,
      `long axis ${measures.long_axis.toFixed(1)} ${unit}`,
      ...(caliper ? [`caliper ${caliper.thickness.toFixed(2)} ${unit}`] : []),
    ].join(" · ");
    Object.assign(row.querySelector(".heart"), { hidden: !heart, textContent: heart ? beatsOf(heart) : "" });
  }
  for (const row of rows.values()) row.remove();
  $("empty").hidden = objects.length > 0;
}

let samples = [], plotted;

export function plotAreas(result) {
  const unit = result.spacing ? "mm²" : "px²", now = result.captured_at, key = JSON.stringify([result.run, result.spacing]);
  samples = key === plotted ? samples.filter(({ at }) => at > now - PLOTTED_S && at < now) : [];
  samples.push({ at: now, areas: new Map(result.objects.map((object) => [object.id, object.measures?.area])) });
  plotted = key;
  $("unit").textContent = unit;

  const { width, height } = $("plot"), pen = $("plot").getContext("2d");
  const top = Math.max(0, ...samples.flatMap(({ areas }) => result.objects.map(({ id }) => areas.get(id) ?? 0)));
  const yOf = (area) => height - 8 - ((height - 48) * area) / top;
  pen.clearRect(0, 0, width, height);
  if (!top) return;
  pen.font = "22px system-ui, sans-serif";
  for (const area of [0, top / 2, top]) {
    pen.fillStyle = "#2a323d";
    pen.fillRect(0, yOf(area), width, 2);
    pen.fillStyle = "#93a0b0";
    pen.fillText(Number(area.toPrecision(3)), 8, yOf(area) - 8);
  }
  pen.fillText(`last ${PLOTTED_S} s`, width - 90, height - 16);
  pen.lineWidth = 3;
  for (const { id } of result.objects) {
    pen.strokeStyle = colourOf(id);
    pen.beginPath();
    for (const { at, areas } of samples) {
      if (areas.get(id)) pen.lineTo(width * (1 - (now - at) / PLOTTED_S), yOf(areas.get(id)));
      else pen.stroke(), pen.beginPath(); // A lost object leaves a gap.
    }
    pen.stroke();
  }
}
