// A mark in the making: a list of steps, the last of which can be undone.

import { decode, encode } from "./rle.js";

export class Draft {
  // `base` is the mask of the object that is being corrected, which a brush edits. A new object has neither it nor an id.
  constructor(id, size, base = null) {
    Object.assign(this, { id, size, base, steps: [], preview: null });
  }

  of(...tools) {
    return this.steps.filter((step) => tools.includes(step.tool));
  }

  // The clicks and the box for SAM to draw from, if there are any.
  get prompt() {
    const [inside, outside] = [false, true].map((away) => this.of("click").filter((step) => step.away === away).map((step) => step.points[0]));
    const box = this.of("box").at(-1)?.points.flat() ?? null;
    return box || inside.length ? { id: this.id, inside, outside, box } : null;
  }

  get curve() {
    const points = this.of("curve").map((step) => step.points[0]);
    return points.length > 1 ? points : null;
  }

  // SAM's preview or the polygon, with the brush on top.
  get mask() {
    const corners = this.of("polygon").map((step) => step.points[0]), strokes = this.of("brush");
    const under = this.prompt ? this.preview : corners.length ? null : this.base;
    if (corners.length < 3 && !strokes.length) return this.prompt && under;
    const [height, width] = this.size, pen = new OffscreenCanvas(width, height).getContext("2d");
    const trace = (points) => (pen.beginPath(), points.forEach(([x, y]) => pen.lineTo(x + 0.5, y + 0.5)));
    if (under) {
      const columns = decode(under), pixels = pen.createImageData(width, height);
      columns.forEach((on, at) => (pixels.data[4 * ((at % height) * width + Math.floor(at / height)) + 3] = 255 * on));
      pen.putImageData(pixels, 0, 0);
    }
    trace(corners);
    pen.fill();
    pen.lineCap = pen.lineJoin = "round";
    for (const { points, radius, away } of strokes) {
      pen.globalCompositeOperation = away ? "destination-out" : "source-over";
      pen.lineWidth = 2 * radius;
      trace([...points, [points.at(-1)[0] + 0.01, points.at(-1)[1]]]);
      pen.stroke();
    }
    const { data } = pen.getImageData(0, 0, width, height);
    return encode((x, y) => data[4 * (y * width + x) + 3] > 127, this.size);
  }

  draw(stage, colour) {
    const mask = this.mask;
    if (mask) stage.mask(mask, colour);
    for (const { points, away } of this.of("click")) stage.dot(points[0], away ? "#ff6b6b" : "#fff");
    for (const { points: [[x0, y0], [x1, y1]] } of this.of("box").slice(-1)) {
      stage.line([[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]], "#fff");
    }
    for (const tool of ["polygon", "curve"]) stage.line(this.of(tool).map((step) => step.points[0]), "#fff");
  }
}
