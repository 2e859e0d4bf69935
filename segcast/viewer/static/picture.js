// The main canvas: its pointer events and its rendering.

/** @import { Step } from "./draft.js" */
/** @import { Point } from "./wire.js" */
import { Draft } from "./draft.js";
import { forgetStep, recordStep } from "./history.js";
import { preview } from "./marking.js";
import { measure } from "./measuring.js";
import { $, bindButtons, canvasOf, clamp, queued, render, userAction, withErrorsShown } from "./page.js";
import { colourOf, Stage } from "./stage.js";
import { displayed, freeze, ui } from "./state.js";
import { Zoom } from "./zoom.js";

const NEW_COLOUR = "#ffd166";
const HANDLE_HIT_PX = 14;
const ZOOM_STEP = 1.5;
const STEP_NAMES = {
  click: "click",
  box: "box",
  polygon: "corner",
  curve: "point",
  landmark: "point",
  brush: "stroke",
  handle: "drag",
};

const canvas = canvasOf("picture");
const zoom = new Zoom(canvas, render);
const stage = new Stage(canvas, zoom);
let masksHidden = false;
let pointer = /** @type {Point | null} */ (null);
let activeStep = /** @type {Step | null} */ (null);

const clampToFrame = (/** @type {Point} */ point, /** @type {number[]} */ size) =>
  point.map((value, axis) => clamp(value, 0, size[1 - axis] - 1));

async function press(/** @type {Point} */ at, negative) {
  const { tool } = ui;
  if (tool === "handle" && !ui.draft) return;
  const { size } = await freeze();
  masksHidden = false;
  const point = clampToFrame(at, size);
  if (tool === "scale" || tool === "caliper") return measure(point);
  ui.draft ??= new Draft(size);
  const { draft } = ui;
  if (draft.refusal(tool)) throw new Error(draft.refusal(tool));
  const hitRadius = (HANDLE_HIT_PX * stage.unit) / devicePixelRatio;
  const start = tool === "handle" ? draft.handleNear(point, hitRadius) : point;
  if (!start) return;
  const points = tool === "handle" || tool === "box" ? [start, point] : [point];
  activeStep = { tool, points, negative, radius: Number($("radius").value) };
  recordStep(`the last ${STEP_NAMES[tool]}`, () => ui.draft === draft);
  draft.steps.push(activeStep);
}

function move(/** @type {Point} */ at) {
  pointer = at;
  const movingIndex = activeStep && { box: 1, handle: 1, brush: activeStep.points.length }[activeStep.tool];
  if (activeStep && movingIndex && ui.draft) activeStep.points[movingIndex] = clampToFrame(at, ui.draft.size);
  if (movingIndex || ui.tool === "brush") render();
}

canvas.oncontextmenu = (event) => event.preventDefault();
canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  /** @type {HTMLElement} */ (document.activeElement).blur(); // A name that was being typed is saved before this click.
  if (!zoom.isPanning(event)) userAction(() => press(stage.pointAt(event), event.shiftKey || event.button === 2))();
};
canvas.onpointermove = queued((event) => move(stage.pointAt(event)));
canvas.onpointerup = queued(() => {
  const [from, to] = activeStep?.points ?? [];
  if (activeStep?.tool === "box" && from.some((value, axis) => Math.abs(value - to[axis]) < 1)) {
    ui.draft?.steps.pop(); // A click with no drag makes no box.
    forgetStep();
    render();
  } else if (activeStep) withErrorsShown(preview); // Not awaited, so SAM does not delay the next click.
  activeStep = null;
});
canvas.onpointerleave = () => {
  pointer = null;
  render();
};

bindButtons({
  hide: () => (masksHidden = !masksHidden),
  fit: () => zoom.by(0),
  "zoom-in": () => zoom.by(ZOOM_STEP),
  "zoom-out": () => zoom.by(1 / ZOOM_STEP),
});

export function renderPicture() {
  const { image } = displayed();
  const { draft, tool, live, frozen, measurePoints } = ui;
  $("hide").ariaPressed = String(masksHidden);
  stage.draw(displayed(), (object) => Boolean(live.stale && !frozen) || masksHidden || object.id === draft?.id);
  if (!image) return;
  if (ui.state?.crop) stage.dimOutside(image, ui.state.crop);
  if (!masksHidden) draft?.draw(stage, draft.id ? colourOf(draft.id) : NEW_COLOUR, tool === "handle");
  if (pointer && tool === "brush") stage.circle(pointer, Number($("radius").value));
  stage.line(measurePoints);
}
