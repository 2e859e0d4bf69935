// A lane for each object: its confidence along the file, where it was lost or flagged, and where it is drawn.

import { $, clamp, contextOf, element, renderers, userAction } from "./page.js";
import { colourOf } from "./stage.js";
/** @import { Lane } from "./wire.js" */
import { displayed, ui } from "./state.js";
import { seek } from "./transport.js";

const LOST_COLOUR = "#ff6b6b";
const FLAG_COLOUR = "#ffc247";

const span = () => ({ start: ui.state?.start ?? 0, length: (ui.state?.count ?? 1) - (ui.state?.start ?? 0) });

function newRow() {
  const canvas = element("canvas");
  canvas.onclick = userAction(({ offsetX }) => {
    const { start, length } = span();
    return seek(start + Math.floor((offsetX / canvas.clientWidth) * length));
  });
  const row = element("li");
  row.append(element("span"), canvas);
  return row;
}

function renderLane(/** @type {HTMLCanvasElement} */ canvas, /** @type {Lane} */ lane) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const [ctx, { start, length }, cell] = [contextOf(canvas), span(), width / lane.confidence.length];
  const xOf = (position) => ((position - start + 0.5) / length) * width;
  ctx.scale(devicePixelRatio, devicePixelRatio);
  lane.confidence.forEach((confidence, at) => {
    if (confidence === null) return;
    const [left, barHeight] = [Math.round(at * cell), confidence ? confidence * height : 3];
    Object.assign(ctx, { fillStyle: confidence ? colourOf(lane.id) : LOST_COLOUR, globalAlpha: confidence ? 0.45 : 1 });
    ctx.fillRect(left, height - barHeight, Math.round((at + 1) * cell) - left, barHeight);
  });
  Object.assign(ctx, { globalAlpha: 1, fillStyle: FLAG_COLOUR });
  for (const at of lane.flagged) ctx.fillRect(Math.round(at * cell), 0, Math.ceil(cell), 3);
  Object.assign(ctx, { fillStyle: "#fff", strokeStyle: "#fff" });
  ctx.fillRect(xOf(displayed().result?.position ?? 0) - 0.5, 0, 1, height);
  for (const position of lane.drawn) {
    ctx.beginPath();
    ctx.arc(clamp(xOf(position), 5, width - 5), height / 2, 4, 0, 2 * Math.PI);
    ctx[lane.absent.includes(position) ? "stroke" : "fill"]();
  }
}

renderers.push(() => {
  const list = $("lanes");
  while (list.children.length > ui.lanes.length) list.lastElementChild?.remove();
  ui.lanes.forEach((lane, at) => {
    const [name, canvas] = (list.children[at] ?? list.appendChild(newRow())).children;
    name.textContent = lane.name;
    canvas.ariaLabel = `${lane.name} is drawn on ${lane.drawn.join(", ") || "no frame"}`;
    renderLane(/** @type {HTMLCanvasElement} */ (canvas), lane);
  });
});
