// Draws a picture with its masks, as large as its canvas allows.

import { decode } from "./rle.js";

const TINT = 0.14;

// The hues of the PNG masks, as in segcast/labels.py.
export const colourOf = (id) => `hsl(${360 * ((0.45 + 0.382 * (id - 1)) % 1)} 100% 65%)`;

// A mask's area and its outline, as paths along the pixels' edges.
function pathsOf(mask) {
  const [height, width] = mask.size, columns = decode(mask), area = new Path2D(), outline = new Path2D();
  const first = Math.floor(columns.indexOf(1) / height), last = Math.floor(columns.lastIndexOf(1) / height);
  const inside = (x, y) => x >= 0 && x < width && y >= 0 && y < height && columns[x * height + y] === 1;
  const edge = (x, y, across, down) => (outline.moveTo(x, y), outline.lineTo(x + across, y + down));
  for (let x = Math.max(0, first); x <= last; x++) {
    for (let y = 0, top = 0; y < height; y++) {
      if (!columns[x * height + y]) continue;
      if (!inside(x, y - 1)) edge(x, (top = y), 1, 0);
      if (!inside(x, y + 1)) edge(x, y + 1, 1, 0), area.rect(x, top, 1, y + 1 - top);
      if (!inside(x - 1, y)) edge(x, y, 0, 1);
      if (!inside(x + 1, y)) edge(x + 1, y, 0, 1);
    }
  }
  return { area, outline };
}

export class Stage {
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
    this.paths = new WeakMap();
  }

  // The frame's pixel under the pointer. The centre of the top left pixel is (0, 0).
  pointAt({ offsetX, offsetY }) {
    const { x, y } = this.pen.getTransform().inverse().transformPoint({ x: offsetX * devicePixelRatio, y: offsetY * devicePixelRatio });
    return [x - 0.5, y - 0.5];
  }

  draw(image, result, hidden = () => false) {
    const { canvas, pen } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    if (!image) return;
    const scale = Math.min(canvas.width / image.width, canvas.height / image.height);
    pen.setTransform(scale, 0, 0, scale, (canvas.width - scale * image.width) / 2, (canvas.height - scale * image.height) / 2);
    pen.drawImage(image, 0, 0);
    this.unit = devicePixelRatio / scale;
    pen.lineCap = pen.lineJoin = "round";
    pen.lineWidth = 2 * this.unit;
    for (const object of result.objects.filter((object) => !hidden(object))) {
      this.mask(object.mask, colourOf(object.id));
      if (object.caliper) {
        const { start, end, thickness } = object.caliper;
        this.line([start, end], "#fff");
        this.label(`${thickness.toFixed(2)} ${object.measures.unit}`, end);
      }
    }
  }

  mask(mask, colour) {
    if (!this.paths.has(mask)) this.paths.set(mask, pathsOf(mask));
    const { pen } = this, { area, outline } = this.paths.get(mask);
    pen.fillStyle = pen.strokeStyle = colour;
    pen.globalAlpha = TINT;
    pen.fill(area);
    pen.globalAlpha = 1;
    pen.stroke(outline);
  }

  line(points, colour) {
    const { pen } = this;
    pen.strokeStyle = colour;
    pen.beginPath();
    for (const [x, y] of points) pen.lineTo(x + 0.5, y + 0.5);
    pen.stroke();
    for (const point of points) this.dot(point, colour, 3);
  }

  dot([x, y], colour, radius = 5) {
    const { pen } = this;
    pen.fillStyle = colour;
    pen.beginPath();
    pen.arc(x + 0.5, y + 0.5, radius * this.unit, 0, 2 * Math.PI);
    pen.fill();
  }

  label(text, [x, y]) {
    const { pen, unit } = this;
    pen.font = `600 ${15 * unit}px system-ui, sans-serif`;
    pen.strokeStyle = "#000";
    pen.fillStyle = "#fff";
    pen.strokeText(text, x + 9 * unit, y + 5 * unit);
    pen.fillText(text, x + 9 * unit, y + 5 * unit);
  }
}
