"""Lines as points (P, 2) of x and y: along a mask's middle, and drawn as a thin band."""

import cv2
import numpy as np

POINTS = 96
WIDE = 0.04
"""A shape with more area than this, over its perimeter squared, is no band, and its line is straight."""
BAND_SHARE, LEAST_BAND_PX = 0.012, 3.0
"""A curve's mask is this wide, as a share of the picture's longer side."""


def length_along(points: np.ndarray) -> np.ndarray:
    return np.r_[0, np.hypot(*np.diff(points, axis=0).T).cumsum()]


def evenly(points: np.ndarray, count: int, closed: bool = False) -> np.ndarray:
    points = np.r_[points, points[:1]] if closed else points
    lengths = length_along(points)
    at = np.linspace(0, lengths[-1], count, endpoint=not closed)
    return np.c_[np.interp(at, lengths, points[:, 0]), np.interp(at, lengths, points[:, 1])]


def smoothed(points: np.ndarray, spread: float, closed: bool = False) -> np.ndarray:
    """By a Gaussian over this many points, with the shrinking that it causes made good. An open line keeps its ends."""
    reach = int(3 * spread) + 1
    kernel = cv2.getGaussianKernel(2 * reach + 1, spread).ravel()

    def blurred(values: np.ndarray) -> np.ndarray:
        if closed:
            padded = values.take(np.arange(-reach, len(values) + reach), 0, mode="wrap").astype(float)
        else:
            padded = np.pad(values.astype(float), ((reach, reach), (0, 0)), "reflect", reflect_type="odd")
        return np.column_stack([np.convolve(along, kernel, "valid") for along in padded.T])

    once = blurred(points)
    return once + blurred(points - once)


def normals_of(line: np.ndarray) -> np.ndarray:
    normals = np.gradient(smoothed(line, 3), axis=0)[:, ::-1] * (-1, 1)
    return normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9)


def centre_line(outline: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From end to end of a closed outline, left or top end first, and the thickness across it at each point."""
    ring = evenly(outline, 8 * POINTS, closed=True)
    roundness = cv2.contourArea(ring.astype(np.float32)) / (length_along(np.r_[ring, ring[:1]])[-1] + 1e-9) ** 2
    line = _long_axis(ring) if roundness > WIDE else _middle(ring, roundness)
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


def _middle(ring: np.ndarray, roundness: float) -> np.ndarray:
    """At an end the outline folds back: the points some way before and after it are near each other."""
    count = len(ring)
    steps = range(1, int(max(4 * roundness, 0.02) * count) + 1)
    apart = np.sum([np.linalg.norm(np.roll(ring, step, 0) - np.roll(ring, -step, 0), axis=1) for step in steps], 0)
    ring, apart = np.roll(ring, -apart.argmin(), 0), np.roll(apart, -apart.argmin())
    far = count // 3 + int(apart[count // 3 : -count // 3].argmin())
    line = (evenly(ring[: far + 1], POINTS) + evenly(np.r_[ring[far:], ring[:1]][::-1], POINTS)) / 2
    spread = max(2.0, 2 * roundness * POINTS)  # Half the thickness. Finer bends would cross their own normals.
    line = evenly(smoothed(evenly(line, POINTS), 2 * spread), POINTS)
    for _ in range(2):
        normals = normals_of(line)
        behind, ahead = _crossings(ring, line, normals)
        line = evenly(smoothed(line + normals * ((behind + ahead) / 2)[:, None], spread), POINTS)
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


def band_depth(line: np.ndarray, size: tuple[int, ...], width_px: float, limit_px: float) -> np.ndarray:
    """A field of the band along a line. It ends square, where the line does."""
    field = np.full(size[:2], -limit_px, np.float32)
    reach = limit_px + width_px
    (left, top), (right, bottom) = (
        np.clip(corner, 0, size[1::-1]).astype(int) for corner in (line.min(0) - reach, line.max(0) + reach + 1)
    )
    if right <= left or bottom <= top:
        return field
    dense = evenly(line, int(min(length_along(line)[-1], 4 * max(size))) * 2 + 2) - (left, top)
    columns, rows = np.clip(dense.round(), 0, (right - left - 1, bottom - top - 1)).astype(int).T
    elsewhere = np.ones((bottom - top, right - left), np.uint8)
    elsewhere[rows, columns] = 0
    _, nearest = cv2.distanceTransformWithLabels(elsewhere, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    index = np.zeros(nearest.max() + 1, int)
    index[nearest[rows, columns]] = np.arange(len(dense))
    tangents = np.gradient(dense, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-9
    at = index[nearest]
    offsets = np.dstack(np.meshgrid(np.arange(right - left), np.arange(bottom - top))) - dense[at]
    along = (offsets * tangents[at]).sum(2)
    across = np.sqrt(np.maximum((offsets**2).sum(2) - along**2, 0))
    walked = length_along(dense)
    within = np.minimum(walked[at] + along, walked[-1] - walked[at] - along)
    distance = np.hypot(across, np.maximum(abs(along) - width_px / 2, 0))
    field[top:bottom, left:right] = np.maximum(np.minimum(width_px / 2 - distance, within), -limit_px)
    return field


def band_width_px(size: tuple[int, ...]) -> float:
    return max(LEAST_BAND_PX, BAND_SHARE * max(size[:2]))


def band(points: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """A curve's mask."""
    return band_depth(np.asarray(points, float), size, band_width_px(size), 1) > 0
