"""Polylines as points (P, 2) of x and y: resampling, smoothing, a shape's centre line, and a curve's thin mask."""

import cv2
import numpy as np

POINTS = 96
"""The number of points of a centre line or a curve. `segcast measure --points` writes this many."""
MAX_BAND_ROUNDNESS = 0.04
"""Above this area over perimeter squared (a 4:1 rectangle's), a shape is no band, and gets a straight centre line."""
BAND_SHARE, MIN_BAND_PX = 0.012, 3.0
"""A curve's mask is as wide as this share of the picture's longer side, and at least this many of its pixels.
A narrower band would break up on the sdf's grid."""


def length_along(points: np.ndarray) -> np.ndarray:
    return np.r_[0, np.hypot(*np.diff(points, axis=0).T).cumsum()]


def resample(points: np.ndarray, count: int, closed: bool = False) -> np.ndarray:
    points = np.r_[points, points[:1]] if closed else points
    lengths = length_along(points)
    at = np.linspace(0, lengths[-1], count, endpoint=not closed)
    return np.c_[np.interp(at, lengths, points[:, 0]), np.interp(at, lengths, points[:, 1])]


def smooth_line(points: np.ndarray, sigma: float, closed: bool = False) -> np.ndarray:
    """Smooths with a Gaussian of `sigma` points, and undoes the shrinkage that this causes. Open ends stay put."""
    radius = int(3 * sigma) + 1
    kernel = cv2.getGaussianKernel(2 * radius + 1, sigma).ravel()

    def blur(values: np.ndarray) -> np.ndarray:
        if closed:
            padded = values.take(np.arange(-radius, len(values) + radius), 0, mode="wrap").astype(float)
        else:
            padded = np.pad(values.astype(float), ((radius, radius), (0, 0)), "reflect", reflect_type="odd")
        return np.column_stack([np.convolve(along, kernel, "valid") for along in padded.T])

    once = blur(points)
    return once + blur(points - once)


def normals_of(line: np.ndarray) -> np.ndarray:
    normals = np.gradient(smooth_line(line, 3), axis=0)[:, ::-1] * (-1, 1)
    return normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9)


def centre_line(outline: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre line of a closed outline, from its left or top end, and the shape's thickness at each point."""
    ring = resample(outline, 8 * POINTS, closed=True)
    roundness = cv2.contourArea(ring.astype(np.float32)) / (length_along(np.r_[ring, ring[:1]])[-1] + 1e-9) ** 2
    line = _long_axis(ring) if roundness > MAX_BAND_ROUNDNESS else _midline(ring, roundness)
    span = line[-1] - line[0]
    line = line if span[abs(span).argmax()] > 0 else line[::-1]
    inward = line + (np.r_[line[1:2], line[1:-1], line[-2:-1]] - line) / 2  # The ends themselves are on the outline.
    behind, ahead = _crossings(ring, inward, normals_of(line))
    return line, ahead - behind


def _long_axis(ring: np.ndarray) -> np.ndarray:
    moments = cv2.moments(ring.astype(np.float32))
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    angle = np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
    along = (ring - centre) @ (axis := np.array([np.cos(angle), np.sin(angle)]))
    return centre + np.linspace(along.min(), along.max(), POINTS)[:, None] * axis


def _midline(ring: np.ndarray, roundness: float) -> np.ndarray:
    """The line midway between a band's two sides. Its ends are where the outline folds back on itself."""
    count = len(ring)
    steps = range(1, int(max(4 * roundness, 0.02) * count) + 1)
    apart = np.sum([np.linalg.norm(np.roll(ring, step, 0) - np.roll(ring, -step, 0), axis=1) for step in steps], 0)
    ring, apart = np.roll(ring, -apart.argmin(), 0), np.roll(apart, -apart.argmin())
    far = count // 3 + int(apart[count // 3 : -count // 3].argmin())
    line = (resample(ring[: far + 1], POINTS) + resample(np.r_[ring[far:], ring[:1]][::-1], POINTS)) / 2
    sigma = max(2.0, 2 * roundness * POINTS)  # Half the thickness. Finer bends would cross their own normals.
    line = resample(smooth_line(resample(line, POINTS), 2 * sigma), POINTS)
    for _ in range(2):
        normals = normals_of(line)
        behind, ahead = _crossings(ring, line, normals)
        line = resample(smooth_line(line + normals * ((behind + ahead) / 2)[:, None], sigma), POINTS)
    return line


def _crossings(ring: np.ndarray, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far along each normal the nearest outline is, backwards and forwards. 0 unless there is one on both sides."""
    offsets = np.r_[ring, ring[:1]][None] - points[:, None]
    along = np.einsum("prk,pk->pr", offsets, normals)
    beside = np.einsum("prk,pk->pr", offsets, normals[:, ::-1] * (1, -1))
    crosses = (beside[:, :-1] > 0) != (beside[:, 1:] > 0)
    hits = along[:, :-1] - beside[:, :-1] * np.diff(along) / np.where(crosses, np.diff(beside), 1)
    behind = np.where(crosses & (hits < 0), hits, -np.inf).max(1)
    ahead = np.where(crosses & (hits >= 0), hits, np.inf).min(1)
    both = np.isfinite(ahead - behind)
    return np.where(both, behind, 0), np.where(both, ahead, 0)


def band_sdf(line: np.ndarray, size: tuple[int, ...], width_px: float, limit_px: float) -> np.ndarray:
    """The SDF of a band along a line. The band ends square, where the line does."""
    sdf = np.full(size[:2], -limit_px, np.float32)
    margin = limit_px + width_px
    corners = line.min(0) - margin, line.max(0) + margin + 1
    (left, top), (right, bottom) = (np.clip(corner, 0, size[1::-1]).astype(int) for corner in corners)
    if right <= left or bottom <= top:
        return sdf
    dense = resample(line, int(min(length_along(line)[-1], 4 * max(size))) * 2 + 2) - (left, top)
    columns, rows = np.clip(dense.round(), 0, (right - left - 1, bottom - top - 1)).astype(int).T
    background = np.ones((bottom - top, right - left), np.uint8)
    background[rows, columns] = 0
    _, nearest = cv2.distanceTransformWithLabels(background, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    index = np.zeros(nearest.max() + 1, int)
    index[nearest[rows, columns]] = np.arange(len(dense))
    tangents = np.gradient(dense, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-9
    at = index[nearest]
    offsets = np.dstack(np.meshgrid(np.arange(right - left), np.arange(bottom - top))) - dense[at]
    along = (offsets * tangents[at]).sum(2)
    across = np.sqrt(np.maximum((offsets**2).sum(2) - along**2, 0))
    arc_length = length_along(dense)
    within = np.minimum(arc_length[at] + along, arc_length[-1] - arc_length[at] - along)
    distance = np.hypot(across, np.maximum(abs(along) - width_px / 2, 0))
    sdf[top:bottom, left:right] = np.maximum(np.minimum(width_px / 2 - distance, within), -limit_px)
    return sdf


def band_width_px(size: tuple[int, ...]) -> float:
    return max(MIN_BAND_PX, BAND_SHARE * max(size[:2]))


def band(points: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The mask of a curve: a thin band along its points."""
    return band_sdf(np.asarray(points, float), size, band_width_px(size), 1) > 0
