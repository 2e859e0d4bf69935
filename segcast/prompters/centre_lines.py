"""A shape's centre line, and its two sides at a right angle to that.

Near an end, a normal meets the end itself and not a side. There each side is carried on straight, so a layer that is
cut off, square or aslant, keeps its thickness right up to the cut.
"""

from typing import NamedTuple

import cv2
import numpy as np

from segcast.prompters.lines import POINTS, length_along, normals_of, resample, smooth_line

RING_POINTS = 4 * POINTS
MAX_BAND_ROUNDNESS = 0.04
"""Above this area over perimeter squared (a 4:1 rectangle's), the search starts from the shape's long axis."""
SIDE_ANGLE, WEDGE_ANGLE = np.radians(35), np.radians(42)
"""An outline that runs within the first of the centre line is a side, and a steeper one is an end. Sides that meet at
more than the second make a corner, which the line does not turn into."""
LAYER_RATIO = 2.3
"""A shape that is not this many times as long as it is thick has no ends to tell from its sides."""
RING_HOLE = 0.15
"""A shape whose hole has this share of all that it encloses is a ring, and is measured across its wall."""


class CentreLine(NamedTuple):
    points: np.ndarray
    """(POINTS, 2), evenly spaced, from the left or the top end. A ring's go clockwise from its top."""
    sides: np.ndarray
    """(2, POINTS, 2): where each point's normal meets the two sides."""
    closed: bool = False

    @property
    def thickness(self) -> np.ndarray:
        return np.linalg.norm(self.sides[1] - self.sides[0], axis=1)


def centre_line(mask: np.ndarray, scale: np.ndarray | float = 1) -> CentreLine:
    """Of a mask's largest part, in pixels times the `scale` of x and y, so that angles are true."""
    outer, *hole = (resample(ring * scale, RING_POINTS, closed=True) for ring in _outlines(mask))
    if hole:
        return _around_wall(outer, hole[0])
    roundness = cv2.contourArea(outer.astype(np.float32)) / (length_along(np.r_[outer, outer[:1]])[-1] + 1e-9) ** 2
    line = _long_axis(outer) if roundness > MAX_BAND_ROUNDNESS else _between_folds(outer, roundness)
    sigma = np.clip(
        3 * roundness * POINTS, 2, POINTS / 8
    )  # About the thickness. Finer bends would cross their normals.
    line = resample(smooth_line(resample(line, POINTS), sigma), POINTS)
    for _ in range(3):
        line = _recentred(outer, line, sigma)
    span = line[-1] - line[0]
    line = line if span[abs(span).argmax()] > 0 else line[::-1]
    normals, lengths = normals_of(line), length_along(line)
    depths, angles = _depths([outer], line, normals)
    if lengths[-1] > LAYER_RATIO * (usual := np.median(depths.sum(0))):
        depths = np.array([_carried_on(*side, lengths, usual / 2) for side in zip(depths, angles, strict=True)])
    behind, ahead = depths
    ahead = np.maximum(ahead, -behind)
    return CentreLine(line, np.stack([line - normals * behind[:, None], line + normals * ahead[:, None]]))


def _outlines(mask: np.ndarray) -> list[np.ndarray]:
    """The largest part's edge without the pixels' steps, and its hole's if it is a ring. The shape is on their left."""
    contours, (hierarchy,) = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    areas, parents = np.array([cv2.contourArea(contour) + len(contour) / 2 for contour in contours]), hierarchy[:, 3]
    outer = int((areas * (parents < 0)).argmax())
    holes = areas * (parents == outer)
    rings = []
    for contour in (
        contours[at][:, 0] for at in [outer, *[holes.argmax()] * int(holes.max() > RING_HOLE * areas[outer])]
    ):
        if len(contour) < 8:
            x, y, width, height = cv2.boundingRect(contour)
            return [np.add([(0, 0), (0, height), (width, height), (width, 0)], (x - 0.5, y - 0.5))]
        ring = smooth_line(contour, 2, closed=True)
        outwards = _tangents(ring)[:, ::-1] * (-1, 1)
        rings.append(ring + outwards * abs(outwards).max(1, keepdims=True) / 2)  # Border pixels lie inside the edge.
    return rings


def _tangents(ring: np.ndarray, steps: int = 1) -> np.ndarray:
    along = np.roll(ring, -steps, 0) - np.roll(ring, steps, 0)
    return along / (np.linalg.norm(along, axis=1, keepdims=True) + 1e-9)


def _long_axis(ring: np.ndarray) -> np.ndarray:
    moments = cv2.moments(ring.astype(np.float32))
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    angle = np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
    along = (ring - centre) @ (axis := np.array([np.cos(angle), np.sin(angle)]))
    return centre + np.linspace(along.min(), along.max(), POINTS)[:, None] * axis


def _between_folds(ring: np.ndarray, roundness: float) -> np.ndarray:
    """The mean of a band's two halves. They meet where the outline folds back on itself."""
    count = len(ring)
    steps = range(1, int(max(4 * roundness, 0.02) * count) + 1)
    apart = np.sum([np.linalg.norm(np.roll(ring, step, 0) - np.roll(ring, -step, 0), axis=1) for step in steps], 0)
    ring, apart = np.roll(ring, -apart.argmin(), 0), np.roll(apart, -apart.argmin())
    far = count // 3 + int(apart[count // 3 : -count // 3].argmin())
    return (resample(ring[: far + 1], POINTS) + resample(np.r_[ring[far:], ring[:1]][::-1], POINTS)) / 2


def _recentred(ring: np.ndarray, line: np.ndarray, sigma: float) -> np.ndarray:
    """The middle of the two sides, where there are two, and from there straight on to the outline."""
    normals = normals_of(line)
    (behind, ahead), angles = _depths([ring], line, normals)
    if len(between := np.flatnonzero((angles < SIDE_ANGLE).all(0) & (angles.sum(0) < WEDGE_ANGLE))) < POINTS / 8:
        return line
    middles = (line + normals * ((ahead - behind) / 2)[:, None])[between]
    core = smooth_line(resample(middles, POINTS), sigma)
    span = int(np.clip(2 * sigma, 3, POINTS / 3))
    outwards = np.array([core[1] - core[span], core[-2] - core[-1 - span]])
    outwards /= np.linalg.norm(outwards, axis=1, keepdims=True) + 1e-9
    first, last = core[[0, -1]] + outwards * np.maximum(_depths([ring], core[[0, -1]], outwards)[0][1, :, None], 0)
    return resample(np.r_[[first], core, [last]], POINTS)


def _around_wall(outer: np.ndarray, inner: np.ndarray) -> CentreLine:
    nearest = np.linalg.norm(outer[:, None] - inner, axis=2).argmin(1)
    line = smooth_line(resample((outer + inner[nearest])[::-1] / 2, RING_POINTS, closed=True), 8, closed=True)
    line = resample(np.roll(line, -line[:, 1].argmin(), 0), POINTS, closed=True)
    normals = _tangents(line)[:, ::-1] * (-1, 1)
    behind, ahead = _depths([outer, inner], line, normals)[0]
    sides = np.stack([line - normals * behind[:, None], line + normals * ahead[:, None]])
    return CentreLine(sides.mean(0), sides, closed=True)


def _depths(rings: list[np.ndarray], points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(2, P) each: how far against and along its normal each point's line leaves the shape, and the angle
    between the outline there and the centre line."""
    starts, ends = np.concatenate(rings), np.concatenate([np.roll(ring, -1, 0) for ring in rings])
    courses, sideways = np.concatenate([_tangents(ring, 2) for ring in rings]), normals[:, ::-1] * (1, -1)
    before, after = (sideways @ corners.T - (sideways * points).sum(1, keepdims=True) for corners in (starts, ends))
    rows, columns = np.nonzero((before > 0) != (after > 0))
    before, after = before[rows, columns], after[rows, columns]
    hits = starts[columns] + (ends - starts)[columns] * (before / (before - after))[:, None]
    leaves_ahead = (after > before).astype(int)
    distances = ((hits - points[rows]) * normals[rows]).sum(1) * (2 * leaves_ahead - 1)
    depths, cosines = np.zeros((2, 2, len(points)))
    order = np.argsort(-abs(distances))  # The nearest is written last.
    at = leaves_ahead[order], rows[order]
    depths[at], cosines[at] = distances[order], abs((courses[columns] * sideways[rows]).sum(1))[order]
    missed = depths.min(0) < -depths.sum(0)  # It lies outside, and has found another part of the shape.
    return depths * ~missed, np.arccos(np.minimum(cosines, 1) * ~missed)


def _carried_on(depths: np.ndarray, angles: np.ndarray, lengths: np.ndarray, reach: float) -> np.ndarray:
    """Beyond a side's first and last point, the straight line through its points within `reach` of there."""
    known, depths = np.flatnonzero(angles < SIDE_ANGLE), depths.copy()
    for end, beyond in ((known[0], slice(known[0])), (known[-1], slice(known[-1] + 1, None))) if len(known) > 3 else ():
        near = known[np.argsort(abs(known - end))[: max(4, int(reach / lengths[1]))]]
        depths[beyond] = np.polyval(np.polyfit(lengths[near], depths[near], 1), lengths[beyond])
    return depths
