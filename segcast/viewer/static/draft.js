// A mark in the making: a list of steps, the last of which can be undone.

/** @import { Stage } from "./stage.js" */
/** @import { Mask, Point } from "./wire.js" */
import { handlesOf, pathOf, pulled, ringsOf } from "./outline.js";
import { decode, encode } from "./rle.js";

const HANDLES = 20;

/** @typedef {{ tool: string, points: Point[], away: boolean, radius: number }} Step */

export class Draft {
  steps = /** @type {Step[]} */ ([]);
  choice = 0;
  // The prompt that SAM was last asked about, the wait for its answer, and the answer.
  asked = "";
  pending = Promise.resolve();
  preview = /** @type {Mask | null} */ (null);
  made = /** @type {{ under?: Mask | null, key?: string, mask?: Mask | null, handles?: Point[] }} */ ({});

  // `base` is the mask of the object that is being corrected. A new object has neither it nor an id.
  constructor(/** @type {number | null} */ id, /** @type {number[]} */ size, /** @type {Mask | null} */ base = null) {
    this.id = id;
    this.size = size;
    this.base = base;
  }

  of(...tools) {
    return this.steps.filter((step) => tools.includes(step.tool));
  }

  // The clicks and the box for SAM to draw from, if there are any. Clicks alone mend the mask that is being corrected.
  get prompt() {
    const [inside, outside] = [false, true].map((away) =>
      this.of("click")
        .filter((step) => step.away === away)
        .map((step) => step.points[0]),
    );
    const box = this.of("box").at(-1)?.points.flat() ?? null,
      mask = box ? null : this.base;
    return box || inside.length || (mask && outside.length)
      ? { inside, outside, box, mask, choice: this.choice }
      : null;
  }

  get curve() {
    const points = this.of("curve").map((step) => step.points[0]);
    return points.length > 1 ? points : null;
  }

  // SAM's preview, the polygon or the corrected mask, with the brush and the pulled handles on top.
  get mask() {
    const corners = this.of("polygon").map((step) => step.points[0]);
    const under = corners.length > 2 ? null : (this.prompt && this.preview) || this.base;
    const edits = this.of("brush", "handle"),
      key = JSON.stringify([corners, edits]);
    if (this.made.under !== under || this.made.key !== key) {
      let mask =
        corners.length > 2 ? painted(this.size, this.prompt && this.preview, (pen) => fill(pen, [corners])) : under;
      for (const step of edits) mask = edited(step, this.size, mask);
      this.made = { under, key, mask };
    }
    return this.made.mask;
  }

  get handles() {
    const { mask } = this;
    this.made.handles ??= mask ? ringsOf(mask).flatMap((ring) => handlesOf(ring, HANDLES)) : [];
    return this.made.handles;
  }

  handleNear(/** @type {Point} */ [x, y], reach) {
    return this.handles.find((handle) => Math.hypot(handle[0] - x, handle[1] - y) < reach);
  }

  draw(/** @type {Stage} */ stage, colour, withHandles) {
    if (this.mask) stage.mask(this.mask, colour);
    for (const point of withHandles ? this.handles : []) stage.dot(point, "#fff", 4);
    for (const { points, away } of this.of("click")) stage.dot(points[0], away ? "#ff6b6b" : "#fff");
    for (const {
      points: [[x0, y0], [x1, y1]],
    } of this.of("box").slice(-1)) {
      stage.line(
        [
          [x0, y0],
          [x1, y0],
          [x1, y1],
          [x0, y1],
          [x0, y0],
        ],
        "#fff",
      );
    }
    for (const tool of ["polygon", "curve"])
      stage.line(
        this.of(tool).map((step) => step.points[0]),
        "#fff",
      );
  }
}

const done = new WeakMap(); // Each step's last outcome, so that a long stroke does not redo those before it.

function edited(step, size, before) {
  const key = JSON.stringify([step.points.length, step.points.at(-1), before?.counts]);
  if (done.get(step)?.key !== key)
    done.set(step, { key, mask: (step.tool === "brush" ? brushed : dragged)(step, size, before) });
  return done.get(step).mask;
}

function brushed({ points, radius, away }, size, before) {
  return painted(size, before, (pen) => {
    Object.assign(pen, {
      globalCompositeOperation: away ? "destination-out" : "source-over",
      lineWidth: 2 * radius,
      lineCap: "round",
      lineJoin: "round",
    });
    for (const [x, y] of [...points, [points.at(-1)[0] + 0.01, points.at(-1)[1]]]) pen.lineTo(x + 0.5, y + 0.5);
    pen.stroke();
  });
}

function dragged({ points: [from, to] }, size, before) {
  const holds = (ring) => ring.some(([x, y]) => Math.hypot(x - from[0], y - from[1]) < 1);
  const rings = before ? ringsOf(before) : [];
  return painted(size, null, (pen) =>
    fill(
      pen,
      rings.map((ring) => (holds(ring) ? pulled(ring, from, to, (1.5 * ring.length) / HANDLES) : ring)),
    ),
  );
}

function fill(pen, rings) {
  pen.fill(pathOf(rings), "evenodd");
}

function painted(/** @type {number[]} */ [height, width], under, paint) {
  const canvas = new OffscreenCanvas(width, height);
  const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (canvas.getContext("2d", { willReadFrequently: true }));
  if (under) {
    const columns = decode(under),
      pixels = pen.createImageData(width, height);
    for (let at = columns.indexOf(1); at >= 0; at = columns.indexOf(1, at + 1))
      pixels.data[4 * ((at % height) * width + Math.floor(at / height)) + 3] = 255;
    pen.putImageData(pixels, 0, 0);
  }
  paint(pen);
  const { data } = pen.getImageData(0, 0, width, height);
  return encode((x, y) => data[4 * (y * width + x) + 3] > 127, [height, width]);
}
