// A mask's outline as smooth closed lines.

import { decode } from "./rle.js";

// One pixel's step for each heading: right, down, left and up.
const DX = [1, 0, -1, 0];
const DY = [0, 1, 0, -1];

export const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

// Traces a mask's contours through the midpoints of its boundary pixel edges. (0, 0) is the top left pixel's centre.
export function ringsOf(mask) {
  const [height, width] = mask.size,
    columns = decode(mask),
    visited = new Set(),
    rings = [];
  const inside = (x, y) => x >= 0 && x < width && y >= 0 && y < height && columns[x * height + y] === 1;
  for (let at = columns.indexOf(1); at >= 0; at = columns.indexOf(1, at + 1)) {
    let x = Math.floor(at / height),
      y = at % height,
      heading = 0;
    if (inside(x, y - 1) || visited.has(at)) continue;
    const ring = [];
    do {
      // The walk keeps the pixel (x, y) on its right hand.
      const [dx, dy] = [DX[heading], DY[heading]],
        [outX, outY] = [dy, -dx];
      if (!heading) visited.add(x * height + y);
      ring.push([x + outX / 2, y + outY / 2]);
      if (!inside(x + dx, y + dy)) heading = (heading + 1) % 4;
      else if (inside(x + dx + outX, y + dy + outY))
        [x, y, heading] = [x + dx + outX, y + dy + outY, (heading + 3) % 4];
      else [x, y] = [x + dx, y + dy];
    } while (heading || x * height + y !== at);
    rings.push(smoothed(ring));
  }
  return rings;
}

export function pathOf(rings) {
  const path = new Path2D();
  for (const ring of rings) {
    for (const [index, [x, y]] of ring.entries()) path[index ? "lineTo" : "moveTo"](x + 0.5, y + 0.5);
    path.closePath();
  }
  return path;
}

function smoothed(ring) {
  const at = (index, axis) => ring.at(index % ring.length)[axis];
  return ring.map((_, i) => [0, 1].map((axis) => (at(i - 1, axis) + 2 * at(i, axis) + at(i + 1, axis)) / 4));
}

// About `count` of a ring's points, evenly spaced.
export const handlesOf = (ring, count) => ring.filter((_, index) => index % Math.ceil(ring.length / count) === 0);

// Moves the ring's point at `from` to `to`. Neighbours within `radius` points follow, with a cosine falloff.
export function deformRing(ring, from, to, radius) {
  const distances = ring.map((point) => distance(point, from)),
    nearest = distances.indexOf(Math.min(...distances));
  return ring.map(([x, y], index) => {
    const steps = Math.min(Math.abs(index - nearest), ring.length - Math.abs(index - nearest));
    const weight = steps < radius ? (1 + Math.cos((Math.PI * steps) / radius)) / 2 : 0;
    return [x + weight * (to[0] - from[0]), y + weight * (to[1] - from[1])];
  });
}
