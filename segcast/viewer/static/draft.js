// An unfinished mark: the user's clicks, corners and strokes, and the mask or curve that they make.

/** @import { Stage } from "./stage.js" */
/** @import { Mask, Point, TrackedObject } from "./wire.js" */
import { centreLine, deformRing, distance, handlesOf, pathOf, ringsOf } from "./outline.js";
import { decode, encode } from "./rle.js";

/** @typedef {{ tool: string, points: Point[], negative: boolean, radius: number }} Step */

export class Draft {
  steps = /** @type {Step[]} */ ([]);
  choice = 0;
  // The last prompt sent to SAM as JSON, the promise of its reply, and the mask that it returned.
  previewKey = "";
  pending = Promise.resolve();
  preview = /** @type {Mask | null} */ (null);
  cache = /** @type {{ background?: Mask | null, key?: string, mask?: Mask | null, handles?: Point[] }} */ ({});

  // `object` is the one that is being corrected. A new mark has none.
  constructor(/** @type {number[]} */ size, /** @type {TrackedObject | null} */ object = null) {
    this.size = size;
    this.id = object?.id ?? null;
    this.base = object?.mask ?? null;
    this.correctsCurve = Boolean(object?.curve);
    this.correctsLandmark = Boolean(object?.landmark);
  }

  // Why a tool cannot be used on this mark, if it cannot.
  refusal(tool) {
    const isLandmark = this.correctsLandmark || this.stepsOf("landmark").length > 0;
    if (isLandmark && tool !== "landmark") return "A landmark is one point. Accept it before you use another tool.";
    if (!isLandmark && tool === "landmark" && (this.id || this.steps.length))
      return "A landmark is an object of its own. Accept or cancel this mark first.";
    if (tool === "brush" && this.isCurve) return "Accept the curve before you use the brush on it.";
    const drawsArea = this.correctsCurve && ["click", "box", "polygon"].includes(tool);
    return drawsArea ? "This tool would turn the curve into an area. Use Curve or Adjust." : "";
  }

  stepsOf(...tools) {
    return this.steps.filter((step) => tools.includes(step.tool));
  }

  pointsOf(tool) {
    return this.stepsOf(tool).map((step) => step.points[0]);
  }

  // The clicks and the box for SAM to draw from, if there are any. Clicks alone mend the mask that is being corrected.
  get prompt() {
    const clicks = this.stepsOf("click");
    const inside = clicks.flatMap((step) => (step.negative ? [] : step.points));
    const outside = clicks.flatMap((step) => (step.negative ? step.points : []));
    const box = this.stepsOf("box").at(-1)?.points.flat() ?? null,
      mask = box ? null : this.base;
    if (!(box || inside.length || (mask && outside.length))) return null;
    return { inside, outside, box, mask, choice: this.choice };
  }

  // The points that were clicked with Curve, or else those along the curve that is being corrected, after any drags.
  get line() {
    let points = this.pointsOf("curve");
    if (!points.length && this.correctsCurve) points = this.maskHandles;
    for (const [from, to] of this.stepsOf("handle").map((step) => step.points))
      points = points.map((point) => (distance(point, from) ? point : to));
    return points;
  }

  get isCurve() {
    return this.pointsOf("curve").length > 1 || (this.correctsCurve && this.stepsOf("curve", "handle").length > 0);
  }

  // What Accept sends, or null if the mark is not finished.
  get shape() {
    if (this.stepsOf("landmark").length) return { point: this.pointsOf("landmark").at(-1) };
    if (this.isCurve) return this.line.length > 1 ? { curve: this.line } : null;
    return this.mask ? { mask: this.mask } : null;
  }

  // SAM's preview, the polygon or the corrected mask, with brush strokes and handle drags applied.
  get mask() {
    const corners = this.pointsOf("polygon");
    const background = (this.prompt && this.preview) || (corners.length > 2 ? null : this.base);
    const edits = this.isCurve ? this.stepsOf("brush") : this.stepsOf("brush", "handle"),
      key = JSON.stringify([corners, edits]);
    if (this.cache.background !== background || this.cache.key !== key) {
      let mask = corners.length > 2 ? fillRings([corners], this.size, background) : background;
      for (const step of edits) mask = applyStep(step, this.size, mask);
      this.cache = { background, key, mask };
    }
    return this.cache.mask;
  }

  get maskHandles() {
    const { mask } = this;
    const rings = () => (mask ? ringsOf(mask) : []);
    this.cache.handles ??= this.correctsCurve ? centreLine(rings()) : rings().flatMap(handlesOf);
    return this.cache.handles;
  }

  get handles() {
    return this.isCurve ? this.line : this.maskHandles;
  }

  handleNear(/** @type {Point} */ point, radius) {
    const [nearest] = this.handles.toSorted((a, b) => distance(a, point) - distance(b, point));
    return nearest && distance(nearest, point) < radius ? nearest : null;
  }

  draw(/** @type {Stage} */ stage, colour, withHandles) {
    if (this.mask) stage.mask(this.mask, this.isCurve ? "#fff6" : colour);
    for (const point of withHandles ? this.handles : []) stage.dot(point, "#fff", 4);
    for (const { points, negative } of this.stepsOf("click")) stage.dot(points[0], negative ? "#ff6b6b" : "#fff");
    for (const { points } of this.stepsOf("box").slice(-1)) stage.box(points[0], points[1]);
    for (const point of this.pointsOf("landmark").slice(-1)) stage.landmark(point, colour);
    stage.line(this.pointsOf("polygon"));
    stage.line(this.isCurve ? this.line : this.pointsOf("curve"));
  }
}

const stepCache = new WeakMap(); // The mask after each step, so that a drag recomputes only its own step.

function applyStep(step, size, before) {
  const key = JSON.stringify([step.points.length, step.points.at(-1), before?.counts]);
  if (stepCache.get(step)?.key !== key)
    stepCache.set(step, { key, mask: (step.tool === "brush" ? applyBrush : applyDrag)(step, size, before) });
  return stepCache.get(step).mask;
}

function applyBrush({ points, radius, negative }, size, before) {
  return rasterise(size, before, (ctx) => {
    Object.assign(ctx, { lineWidth: 2 * radius, lineCap: "round", lineJoin: "round" });
    ctx.globalCompositeOperation = negative ? "destination-out" : "source-over";
    const [x, y] = points.at(-1);
    ctx.stroke(pathOf([[...points, [x + 0.01, y]]], false)); // A path of no length would paint nothing.
  });
}

function applyDrag({ points: [from, to] }, size, before) {
  const deform = (ring) => (ring.some((point) => distance(point, from) < 1) ? deformRing(ring, from, to) : ring);
  return fillRings(before ? ringsOf(before).map(deform) : [], size, null);
}

const fillRings = (rings, size, background) => rasterise(size, background, (ctx) => ctx.fill(pathOf(rings), "evenodd"));

function rasterise(/** @type {number[]} */ [height, width], background, paint) {
  const canvas = new OffscreenCanvas(width, height);
  const ctx = /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d", { willReadFrequently: true }));
  if (background) {
    const columns = decode(background),
      pixels = ctx.createImageData(width, height);
    for (let at = columns.indexOf(1); at >= 0; at = columns.indexOf(1, at + 1))
      pixels.data[4 * ((at % height) * width + Math.floor(at / height)) + 3] = 255;
    ctx.putImageData(pixels, 0, 0);
  }
  paint(ctx);
  const { data } = ctx.getImageData(0, 0, width, height);
  return encode((x, y) => data[4 * (y * width + x) + 3] > 127, [height, width]);
}
