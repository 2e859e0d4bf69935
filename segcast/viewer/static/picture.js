// The picture: what is drawn on it, and what the pointer does there.

/** @import { Step } from "./draft.js" */
/** @import { Point } from "./wire.js" */
import { desk, freeze, shown } from "./desk.js";
import { Draft } from "./draft.js";
import { preview } from "./marking.js";
import { measure } from "./measuring.js";
import { $, acting, bind, canvasOf, inTurn, queued, render } from "./page.js";
import { colourOf, Stage } from "./stage.js";
import { Zoom } from "./zoom.js";

const NEW_COLOUR = "#ffd166";
const GRIP_PX = 14;
const ZOOM_STEP = 1.5;

const canvas = canvasOf("picture");
const zoom = new Zoom(canvas, render);
const stage = new Stage(canvas, zoom);
let hidden = false;
let pointer = /** @type {Point | null} */ (null);
let stroke = /** @type {Step | null} */ (null);

const within = (/** @type {Point} */ point, /** @type {number[]} */ size) =>
  point.map((value, axis) => Math.min(Math.max(value, 0), size[1 - axis] - 1));

async function press(/** @type {Point} */ at, away) {
  const { tool } = desk;
  if (tool === "handle" && !desk.draft) return;
  const { size } = await freeze();
  const point = within(at, size);
  if (tool === "scale" || tool === "caliper") return measure(point);
  desk.draft ??= new Draft(null, size);
  const reach = (GRIP_PX * stage.unit) / devicePixelRatio;
  const start = tool === "handle" ? desk.draft.handleNear(point, reach) : point;
  if (!start) return;
  const points = tool === "handle" || tool === "box" ? [start, point] : [point];
  stroke = { tool, points, away, radius: Number($("radius").value) };
  desk.draft.steps.push(stroke);
}

function move(/** @type {Point} */ at) {
  pointer = at;
  const dragged = stroke && { box: 1, handle: 1, brush: stroke.points.length }[stroke.tool];
  if (stroke && dragged && desk.draft) stroke.points[dragged] = within(at, desk.draft.size);
  if (dragged || desk.tool === "brush") render();
}

canvas.oncontextmenu = (event) => event.preventDefault();
canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  if (!zoom.pans(event)) inTurn(() => press(stage.pointAt(event), event.shiftKey || event.button === 2))();
};
canvas.onpointermove = queued((event) => move(stage.pointAt(event)));
canvas.onpointerup = queued(() => {
  if (stroke) acting(preview)(); // The next click does not wait for it.
  stroke = null;
});
canvas.onpointerleave = () => {
  pointer = null;
  render();
};

bind({
  hide() {
    hidden = !hidden;
  },
  fit: () => zoom.by(0),
  "zoom-in": () => zoom.by(ZOOM_STEP),
  "zoom-out": () => zoom.by(1 / ZOOM_STEP),
});

export function paintPicture() {
  const { image, result } = shown();
  const { draft, tool, live, held, ends } = desk;
  $("hide").ariaPressed = String(hidden);
  stage.draw(image, result, (object) => Boolean(live.stale && !held) || hidden || object.id === draft?.id);
  if (!image) return;
  if (desk.state?.crop) stage.spotlight(image, desk.state.crop);
  if (!hidden) draft?.draw(stage, draft.id ? colourOf(draft.id) : NEW_COLOUR, tool === "handle");
  if (pointer && tool === "brush") stage.circle(pointer, Number($("radius").value));
  stage.line(ends, "#fff");
}
