// Draws a picture with its masks, as large as its canvas allows or as it is zoomed.

/** @import { Found, Point, Result } from "./wire.js" */
import { pathOf, ringsOf } from "./outline.js";
import { penOf } from "./page.js";

const TINT = 0.06,
  LINE_PX = 1.25;

// The hues of the PNG masks, as in segcast/labels.py.
export const colourOf = (id) => `hsl(${360 * ((0.45 + 0.382 * (id - 1)) % 1)} 100% 65%)`;

export class Stage {
  constructor(canvas, zoom = { times: 1, shift: [0, 0] }) {
    this.zoom = zoom;
    this.canvas = canvas;
    this.pen = penOf(canvas);
    this.unit = 1; // A CSS pixel, in those of the frame.
    this.paths = new WeakMap();
  }

  // The frame's pixel under the pointer. The centre of the top left pixel is (0, 0).
  pointAt({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect(),
      offsetX = clientX - left,
      offsetY = clientY - top;
    const { x, y } = this.pen
      .getTransform()
      .inverse()
      .transformPoint({ x: offsetX * devicePixelRatio, y: offsetY * devicePixelRatio });
    return [x - 0.5, y - 0.5];
  }

  /** @param {ImageBitmap | undefined} image @param {Result | undefined} result @param {(object: Found) => boolean} hidden */
  draw(image, result, hidden) {
    const { canvas, pen } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!image || !result) return;
    const [across, down] = this.zoom.shift.map((shift) => shift * devicePixelRatio);
    const scale = this.zoom.times * Math.min(canvas.width / image.width, canvas.height / image.height);
    pen.setTransform(
      scale,
      0,
      0,
      scale,
      (canvas.width - scale * image.width) / 2 + across,
      (canvas.height - scale * image.height) / 2 + down,
    );
    pen.drawImage(image, 0, 0);
    this.unit = devicePixelRatio / scale;
    pen.lineCap = pen.lineJoin = "round";
    pen.lineWidth = LINE_PX * this.unit;
    for (const object of result.objects.filter((object) => !hidden(object))) {
      this.mask(object.mask, colourOf(object.id));
      if (object.caliper) {
        const { start, end, thickness } = object.caliper;
        this.line([start, end], "#fff");
        this.label(`${thickness.toFixed(2)} ${object.measures?.unit}`, end);
      }
    }
  }

  // Dims all of the image but one part.
  spotlight(image, /** @type {number[]} */ [left, top, width, height]) {
    const path = new Path2D();
    path.rect(0, 0, image.width, image.height);
    path.rect(left, top, width, height);
    this.pen.fillStyle = "#000a";
    this.pen.fill(path, "evenodd");
  }

  mask(mask, colour) {
    if (!this.paths.has(mask)) this.paths.set(mask, pathOf(ringsOf(mask)));
    const { pen } = this,
      path = this.paths.get(mask);
    pen.fillStyle = pen.strokeStyle = colour;
    pen.globalAlpha = TINT;
    pen.fill(path, "evenodd");
    pen.globalAlpha = 1;
    pen.stroke(path);
  }

  line(points, colour) {
    const { pen } = this;
    pen.strokeStyle = colour;
    pen.beginPath();
    for (const [x, y] of points) pen.lineTo(x + 0.5, y + 0.5);
    pen.stroke();
    for (const point of points) this.dot(point, colour, 3);
  }

  dot(/** @type {Point} */ [x, y], colour, radius = 5) {
    const { pen } = this;
    pen.fillStyle = colour;
    pen.beginPath();
    pen.arc(x + 0.5, y + 0.5, radius * this.unit, 0, 2 * Math.PI);
    pen.fill();
  }

  circle(/** @type {Point} */ [x, y], radius) {
    const { pen } = this;
    pen.strokeStyle = "#fff";
    pen.beginPath();
    pen.arc(x + 0.5, y + 0.5, radius, 0, 2 * Math.PI);
    pen.stroke();
  }

  label(text, /** @type {Point} */ [x, y]) {
    const { pen, unit } = this;
    pen.font = `600 ${15 * unit}px system-ui, sans-serif`;
    pen.strokeStyle = "#000";
    pen.fillStyle = "#fff";
    pen.strokeText(text, x + 9 * unit, y + 5 * unit);
    pen.fillText(text, x + 9 * unit, y + 5 * unit);
  }
}
