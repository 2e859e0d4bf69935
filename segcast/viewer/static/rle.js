// COCO's run-length encoding. Runs go down the columns and start with background.

export function decode({ size: [height, width], counts }) {
  const runs = [];
  for (let at = 0; at < counts.length;) {
    let value = 0,
      shift = 0,
      digit;
    do {
      digit = counts.charCodeAt(at++) - 48;
      value |= (digit & 31) << shift;
      shift += 5;
    } while (digit & 32);
    if (digit & 16) value |= -1 << shift;
    runs.push(value + (runs.length > 2 ? runs.at(-2) : 0));
  }
  const columns = new Uint8Array(width * height);
  let start = 0;
  for (const [index, run] of runs.entries()) {
    if (index % 2) columns.fill(1, start, start + run);
    start += run;
  }
  return columns;
}

export function encode(isInside, [height, width]) {
  const runs = [0];
  for (let x = 0; x < width; x++) {
    for (let y = 0; y < height; y++) {
      if (isInside(x, y) !== (runs.length % 2 === 0)) runs.push(0);
      runs[runs.length - 1]++;
    }
  }
  let counts = "";
  runs.forEach((run, index) => {
    let value = run - (index > 2 ? runs[index - 2] : 0),
      more;
    do {
      const digit = value & 31;
      value >>= 5;
      more = digit & 16 ? value !== -1 : value !== 0;
      counts += String.fromCharCode(48 + digit + (more ? 32 : 0));
    } while (more);
  });
  return { size: [height, width], counts };
}
