// Zooming with the wheel, and panning with the middle button or Alt.

import { clamp } from "./page.js";

const MAX_ZOOM = 40,
  WHEEL_RATE = 0.002;

export class Zoom {
  constructor(canvas, onChange) {
    this.canvas = canvas;
    this.onChange = onChange;
    this.factor = 1;
    this.offset = [0, 0]; // From the canvas's centre to the picture's, in CSS pixels.
    canvas.onwheel = (event) => {
      event.preventDefault();
      this.by(Math.exp(-WHEEL_RATE * event.deltaY * (event.deltaMode ? 30 : 1)), [event.offsetX, event.offsetY]);
    };
    canvas.addEventListener("pointermove", (event) => {
      if (this.isPanning(event)) this.move(event.movementX, event.movementY);
    });
  }

  isPanning({ buttons, altKey }) {
    return buttons === 4 || (buttons === 1 && altKey);
  }

  // Zooms about a point of the canvas, by default its centre.
  by(ratio, [x, y] = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2]) {
    const factor = clamp(this.factor * ratio, 1, MAX_ZOOM),
      growth = factor / this.factor - 1;
    this.factor = factor;
    const centre = [this.canvas.clientWidth / 2 + this.offset[0], this.canvas.clientHeight / 2 + this.offset[1]];
    this.move(growth * (centre[0] - x), growth * (centre[1] - y));
  }

  move(dx, dy) {
    const maxX = (this.canvas.clientWidth * (this.factor - 1)) / 2;
    const maxY = (this.canvas.clientHeight * (this.factor - 1)) / 2;
    this.offset = [clamp(this.offset[0] + dx, -maxX, maxX), clamp(this.offset[1] + dy, -maxY, maxY)];
    this.onChange();
  }
}
