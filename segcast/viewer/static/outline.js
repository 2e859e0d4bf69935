// A mask's outline as smooth closed lines.

import { decode } from "./rle.js";

const RING_HANDLES = 20;
const CURVE_HANDLES = 9;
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

// Canvas coordinates put a pixel's centre at +0.5.
export function pathOf(lines, closed = true) {
  const svg = lines.map((line) => `M${line.map(([x, y]) => `${x + 0.5} ${y + 0.5}`).join("L")}${closed ? "Z" : ""}`);
  return new Path2D(svg.join(""));
}

function smoothed(ring) {
  const at = (index, axis) => ring.at(index % ring.length)[axis];
  return ring.map((_, i) => [0, 1].map((axis) => (at(i - 1, axis) + 2 * at(i, axis) + at(i + 1, axis)) / 4));
}

export const handlesOf = (ring) => ring.filter((_, index) => index % Math.ceil(ring.length / RING_HANDLES) === 0);

// Handles along the middle of a thin band's longest ring. The band's two ends are where the ring folds back tightest.
export function centreLine(rings) {
  const [ring] = rings.toSorted((a, b) => b.length - a.length);
  if (!ring) return [];
  const at = (index) => ring.at(Math.round(index) % ring.length);
  const gap = (index) => distance(at(index - ring.length / 10), at(index + ring.length / 10));
  const tightest = (indices) => indices.reduce((best, index) => (gap(index) < gap(best) ? index : best));
  const start = tightest([...ring.keys()]);
  const side = tightest([...ring.keys()].map((index) => start + (ring.length + index) / 3)) - start; // In the far third.
  return Array.from({ length: CURVE_HANDLES }, (_, index) => index / (CURVE_HANDLES - 1)).map((along) => {
    const [a, b] = [at(start + along * side), at(start - along * (ring.length - side))];
    return [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2];
  });
}

// Moves the ring's point at `from` to `to`. Points up to 1.5 handles away follow, with a cosine falloff.
export function deformRing(ring, from, to) {
  const radius = (1.5 * ring.length) / RING_HANDLES;
  const distances = ring.map((point) => distance(point, from)),
    nearest = distances.indexOf(Math.min(...distances));
  return ring.map(([x, y], index) => {
    const steps = Math.min(Math.abs(index - nearest), ring.length - Math.abs(index - nearest));
    const weight = steps < radius ? (1 + Math.cos((Math.PI * steps) / radius)) / 2 : 0;
    return [x + weight * (to[0] - from[0]), y + weight * (to[1] - from[1])];
  });
}
