// A lane for each object: its confidence along the file, where it was lost, and where it is drawn.

/** @import { Lane } from "./wire.js" */
import { desk, shown } from "./desk.js";
import { $, element, inTurn, painters, penOf } from "./page.js";
import { colourOf } from "./stage.js";
import { seek } from "./transport.js";

const LOST = "#ff6b6b";

const span = () => ({ start: desk.state?.start ?? 0, length: (desk.state?.count ?? 1) - (desk.state?.start ?? 0) });

function newRow() {
  const canvas = element("canvas");
  canvas.onclick = inTurn(({ offsetX }) => {
    const { start, length } = span();
    return seek(start + Math.floor((offsetX / canvas.clientWidth) * length));
  });
  const row = element("li");
  row.append(element("span"), canvas);
  return row;
}

function paintLane(/** @type {HTMLCanvasElement} */ canvas, /** @type {Lane} */ lane) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const [pen, { start, length }, cell] = [penOf(canvas), span(), width / lane.confidence.length];
  const xOf = (position) => ((position - start + 0.5) / length) * width;
  pen.scale(devicePixelRatio, devicePixelRatio);
  lane.confidence.forEach((confidence, at) => {
    if (confidence === null) return;
    const [left, tall] = [Math.round(at * cell), confidence ? confidence * height : 3];
    Object.assign(pen, { fillStyle: confidence ? colourOf(lane.id) : LOST, globalAlpha: confidence ? 0.45 : 1 });
    pen.fillRect(left, height - tall, Math.round((at + 1) * cell) - left, tall);
  });
  Object.assign(pen, { globalAlpha: 1, fillStyle: "#fff", strokeStyle: "#fff" });
  pen.fillRect(xOf(shown().result?.position ?? 0) - 0.5, 0, 1, height);
  for (const position of lane.drawn) {
    pen.beginPath();
    pen.arc(Math.min(Math.max(xOf(position), 5), width - 5), height / 2, 4, 0, 2 * Math.PI);
    pen[lane.absent.includes(position) ? "stroke" : "fill"]();
  }
}

painters.push(() => {
  const list = $("lanes");
  while (list.children.length > desk.lanes.length) list.lastElementChild?.remove();
  desk.lanes.forEach((lane, at) => {
    const [name, canvas] = (list.children[at] ?? list.appendChild(newRow())).children;
    name.textContent = lane.name;
    canvas.ariaLabel = `${lane.name} is drawn on ${lane.drawn.join(", ") || "no frame"}`;
    paintLane(/** @type {HTMLCanvasElement} */ (canvas), lane);
  });
});
