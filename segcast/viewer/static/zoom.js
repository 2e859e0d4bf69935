// Zooming with the wheel, and panning with the middle button or Alt.

const MOST = 40,
  WHEEL = 0.002;

export class Zoom {
  constructor(canvas, changed) {
    this.canvas = canvas;
    this.changed = changed;
    this.times = 1;
    this.shift = [0, 0]; // Of the picture's middle, in CSS pixels.
    canvas.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        this.by(Math.exp(-WHEEL * event.deltaY * (event.deltaMode ? 30 : 1)), [event.offsetX, event.offsetY]);
      },
      { passive: false },
    );
    canvas.addEventListener("pointerdown", (event) => this.pans(event) && canvas.setPointerCapture(event.pointerId));
    canvas.addEventListener("pointermove", (event) => this.pans(event) && this.move(event.movementX, event.movementY));
  }

  pans({ buttons, altKey }) {
    return buttons === 4 || (buttons === 1 && altKey);
  }

  // What is under the point stays there.
  by(factor, [x, y] = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2]) {
    const times = Math.min(Math.max(this.times * factor, 1), MOST),
      grown = times / this.times - 1;
    this.times = times;
    this.move(
      grown * (this.shift[0] + this.canvas.clientWidth / 2 - x),
      grown * (this.shift[1] + this.canvas.clientHeight / 2 - y),
    );
  }

  move(across, down) {
    const within = (value, side) =>
      Math.min(Math.max(value, (-side * (this.times - 1)) / 2), (side * (this.times - 1)) / 2);
    this.shift = [
      within(this.shift[0] + across, this.canvas.clientWidth),
      within(this.shift[1] + down, this.canvas.clientHeight),
    ];
    this.changed();
  }
}
