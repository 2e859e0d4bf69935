// A mask's outline as smooth closed lines.

import { decode } from "./rle.js";

const STEPS = [
  [1, 0],
  [0, 1],
  [-1, 0],
  [0, -1],
];

// Each ring is the middles of the pixel edges that it runs along, with (0, 0) the centre of the top left pixel.
export function ringsOf(mask) {
  const [height, width] = mask.size,
    columns = decode(mask),
    walked = new Set(),
    rings = [];
  const inside = (x, y) => x >= 0 && x < width && y >= 0 && y < height && columns[x * height + y] === 1;
  for (let at = columns.indexOf(1); at >= 0; at = columns.indexOf(1, at + 1)) {
    let x = Math.floor(at / height),
      y = at % height,
      heading = 0;
    if (inside(x, y - 1) || walked.has(at)) continue;
    const ring = [];
    do {
      // The walk keeps the pixel (x, y) on its right hand.
      const [dx, dy] = STEPS[heading],
        [outX, outY] = STEPS[(heading + 3) % 4];
      if (!heading) walked.add(x * height + y);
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
  const near = (index, axis) => ring.at(index % ring.length)[axis];
  return ring.map((_, index) =>
    [0, 1].map((axis) => (near(index - 1, axis) + 2 * near(index, axis) + near(index + 1, axis)) / 4),
  );
}

// About `count` of a ring's points, evenly spaced.
export const handlesOf = (ring, count) => ring.filter((_, index) => index % Math.ceil(ring.length / count) === 0);

// The ring with the stretch around its point nearest to `from` drawn along to `to`.
export function pulled(ring, from, to, reach) {
  const apart = ring.map(([x, y]) => Math.hypot(x - from[0], y - from[1])),
    held = apart.indexOf(Math.min(...apart));
  return ring.map(([x, y], index) => {
    const along = Math.min(Math.abs(index - held), ring.length - Math.abs(index - held));
    const share = along < reach ? (1 + Math.cos((Math.PI * along) / reach)) / 2 : 0;
    return [x + share * (to[0] - from[0]), y + share * (to[1] - from[1])];
  });
}
