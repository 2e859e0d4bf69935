// Draws a picture with its masks, as large as its canvas allows or as it is zoomed.

/** @import { Frame, Point, TrackedObject } from "./wire.js" */
import { pathOf, ringsOf } from "./outline.js";
import { contextOf } from "./page.js";

const FILL_ALPHA = 0.06,
  LINE_PX = 1.25;

// The hues of the PNG masks, as in segcast/labels.py.
export const colourOf = (id) => `hsl(${360 * ((0.45 + 0.382 * (id - 1)) % 1)} 100% 65%)`;

export class Stage {
  constructor(canvas, zoom = { factor: 1, offset: [0, 0] }) {
    this.zoom = zoom;
    this.canvas = canvas;
    this.ctx = contextOf(canvas);
    this.unit = 1; // The size of a CSS pixel, in frame pixels.
    this.paths = new WeakMap();
  }

  // The frame's pixel under the pointer. The centre of the top left pixel is (0, 0).
  pointAt({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    const onCanvas = new DOMPoint((clientX - left) * devicePixelRatio, (clientY - top) * devicePixelRatio);
    const { x, y } = onCanvas.matrixTransform(this.ctx.getTransform().inverse());
    return [x - 0.5, y - 0.5];
  }

  draw(/** @type {Frame} */ { image, result }, /** @type {(object: TrackedObject) => boolean} */ hidden) {
    const { canvas, ctx } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!image || !result) return;
    const [dx, dy] = this.zoom.offset.map((offset) => offset * devicePixelRatio);
    const scale = this.zoom.factor * Math.min(canvas.width / image.width, canvas.height / image.height);
    ctx.translate((canvas.width - scale * image.width) / 2 + dx, (canvas.height - scale * image.height) / 2 + dy);
    ctx.scale(scale, scale);
    ctx.drawImage(image, 0, 0);
    this.unit = devicePixelRatio / scale;
    ctx.lineCap = ctx.lineJoin = "round";
    ctx.lineWidth = LINE_PX * this.unit;
    for (const object of result.objects.filter((object) => !hidden(object))) {
      if (!object.landmark) this.mask(object.mask, colourOf(object.id));
      else for (const point of object.points) this.landmark(point, colourOf(object.id));
      for (const { reading } of object.thickness_at) if (reading) this.line([reading.start, reading.end]);
      if (!object.caliper) continue;
      const { start, end, thickness } = object.caliper;
      this.line([start, end]);
      this.label(`${thickness.toFixed(2)} ${object.measures?.unit}`, end);
    }
  }

  landmark(/** @type {Point} */ point, colour) {
    this.circle(point, 9 * this.unit, colour);
    this.dot(point, colour, 2);
  }

  // Dims all of the image but one part.
  dimOutside(image, /** @type {number[]} */ [left, top, width, height]) {
    const path = new Path2D();
    path.rect(0, 0, image.width, image.height);
    path.rect(left, top, width, height);
    this.ctx.fillStyle = "#000a";
    this.ctx.fill(path, "evenodd");
  }

  mask(mask, colour) {
    if (!this.paths.has(mask)) this.paths.set(mask, pathOf(ringsOf(mask)));
    const { ctx } = this,
      path = this.paths.get(mask);
    ctx.fillStyle = ctx.strokeStyle = colour;
    ctx.globalAlpha = FILL_ALPHA;
    ctx.fill(path, "evenodd");
    ctx.globalAlpha = 1;
    ctx.stroke(path);
  }

  line(points) {
    this.ctx.strokeStyle = "#fff";
    if (points.length) this.ctx.stroke(pathOf([points], false));
    for (const point of points) this.dot(point, "#fff", 3);
  }

  box(/** @type {Point} */ a, /** @type {Point} */ b) {
    this.line([a, [b[0], a[1]], b, [a[0], b[1]], a]);
  }

  // The radius is in frame pixels.
  circle(/** @type {Point} */ [x, y], radius, colour = "#fff", filled = false) {
    const { ctx } = this;
    ctx.fillStyle = ctx.strokeStyle = colour;
    ctx.beginPath();
    ctx.arc(x + 0.5, y + 0.5, radius, 0, 2 * Math.PI);
    ctx[filled ? "fill" : "stroke"]();
  }

  dot(/** @type {Point} */ point, colour, radiusPx = 5) {
    this.circle(point, radiusPx * this.unit, colour, true);
  }

  label(text, /** @type {Point} */ [x, y]) {
    const { ctx, unit } = this;
    ctx.font = `600 ${15 * unit}px system-ui, sans-serif`;
    ctx.strokeStyle = "#000";
    ctx.fillStyle = "#fff";
    const rightEdge = ctx.getTransform().inverse().transformPoint({ x: ctx.canvas.width }).x;
    const left = Math.min(x + 9 * unit, rightEdge - ctx.measureText(text).width - 2 * unit);
    ctx.strokeText(text, left, y + 5 * unit);
    ctx.fillText(text, left, y + 5 * unit);
  }
}
