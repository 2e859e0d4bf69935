// An unfinished mark: the user's clicks, corners and strokes, and the mask or curve that they make.

/** @import { Stage } from "./stage.js" */
/** @import { Mask, Point } from "./wire.js" */
import { deformRing, distance, handlesOf, pathOf, ringsOf } from "./outline.js";
import { decode, encode } from "./rle.js";

const HANDLES = 20;

/** @typedef {{ tool: string, points: Point[], negative: boolean, radius: number }} Step */

export class Draft {
  steps = /** @type {Step[]} */ ([]);
  choice = 0;
  // The last prompt sent to SAM as JSON, the promise of its reply, and the mask that it returned.
  previewKey = "";
  pending = Promise.resolve();
  preview = /** @type {Mask | null} */ (null);
  cache = /** @type {{ background?: Mask | null, key?: string, mask?: Mask | null, handles?: Point[] }} */ ({});

  // `base` is the mask of the object that is being corrected. A new object has neither it nor an id.
  constructor(/** @type {number | null} */ id, /** @type {number[]} */ size, /** @type {Mask | null} */ base = null) {
    this.id = id;
    this.size = size;
    this.base = base;
  }

  stepsOf(...tools) {
    return this.steps.filter((step) => tools.includes(step.tool));
  }

  pointsOf(tool) {
    return this.stepsOf(tool).map((step) => step.points[0]);
  }

  // The clicks and the box for SAM to draw from, if there are any. Clicks alone mend the mask that is being corrected.
  get prompt() {
    const clicks = (negative) =>
      this.stepsOf("click").flatMap((step) => (step.negative === negative ? step.points : []));
    const [inside, outside] = [clicks(false), clicks(true)];
    const box = this.stepsOf("box").at(-1)?.points.flat() ?? null,
      mask = box ? null : this.base;
    if (!(box || inside.length || (mask && outside.length))) return null;
    return { inside, outside, box, mask, choice: this.choice };
  }

  get curve() {
    const points = this.pointsOf("curve");
    return points.length > 1 ? points : null;
  }

  // SAM's preview, the polygon or the corrected mask, with brush strokes and handle drags applied.
  get mask() {
    const corners = this.pointsOf("polygon");
    const background = (this.prompt && this.preview) || (corners.length > 2 ? null : this.base);
    const edits = this.stepsOf("brush", "handle"),
      key = JSON.stringify([corners, edits]);
    if (this.cache.background !== background || this.cache.key !== key) {
      let mask = corners.length > 2 ? fillRings([corners], this.size, background) : background;
      for (const step of edits) mask = applyStep(step, this.size, mask);
      this.cache = { background, key, mask };
    }
    return this.cache.mask;
  }

  get handles() {
    const { mask } = this;
    this.cache.handles ??= mask ? ringsOf(mask).flatMap((ring) => handlesOf(ring, HANDLES)) : [];
    return this.cache.handles;
  }

  handleNear(/** @type {Point} */ point, radius) {
    return this.handles.find((handle) => distance(handle, point) < radius);
  }

  draw(/** @type {Stage} */ stage, colour, withHandles) {
    if (this.mask) stage.mask(this.mask, colour);
    for (const point of withHandles ? this.handles : []) stage.dot(point, "#fff", 4);
    for (const { points, negative } of this.stepsOf("click")) stage.dot(points[0], negative ? "#ff6b6b" : "#fff");
    for (const { points } of this.stepsOf("box").slice(-1)) stage.box(points[0], points[1]);
    for (const tool of ["polygon", "curve"]) stage.line(this.pointsOf(tool));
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
    // The last point is repeated with an offset, since a path of no length would paint nothing.
    for (const [x, y] of [...points, [points.at(-1)[0] + 0.01, points.at(-1)[1]]]) ctx.lineTo(x + 0.5, y + 0.5);
    ctx.stroke();
  });
}

function applyDrag({ points: [from, to] }, size, before) {
  const hasHandle = (ring) => ring.some((point) => distance(point, from) < 1);
  const deform = (ring) => (hasHandle(ring) ? deformRing(ring, from, to, (1.5 * ring.length) / HANDLES) : ring);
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
