"""Polylines as points (P, 2) of x and y: resampling, smoothing, and the masks of a curve and of a landmark."""

import cv2
import numpy as np

from segcast.prompters.geometry import SDF_LIMIT_PX

POINTS = 96
"""The number of points of a centre line or a curve."""
BAND_SHARE, MIN_BAND_PX = 0.012, 3.0
"""A curve's mask is as wide as this share of the picture's longer side, and at least this many of its pixels.
A narrower band would break up on the sdf's grid."""
DOT_PX, SURROUNDINGS_PX = 1.6, 10.0
"""The radius of a landmark's mask, which hides next to nothing of a layer, and on the sdf's grid, of its track's."""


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


def dot(point: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The mask of a landmark. It is smaller at the picture's edge, so that its centroid stays on the point."""
    last = np.array(size[1::-1]) - 1
    point, mask = np.clip(point, 0, last), np.zeros(size[:2], bool)
    pixels = point.round().astype(int) + np.mgrid[-2:3, -2:3].reshape(2, -1).T
    room = np.minimum(point, last - point) + 0.5
    near = (np.hypot(*(pixels - point).T) <= DOT_PX) & (abs(pixels - point) <= room).all(1)
    mask[tuple(np.clip(pixels[near], 0, last).T[::-1])] = True
    return mask


def place_of(mask: np.ndarray) -> np.ndarray:
    """x and y of a landmark, from its mask."""
    return cv2.findNonZero(mask.view(np.uint8)).reshape(-1, 2).mean(0)


def surroundings(point: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The SDF of a disc around a landmark, which flow cannot wipe out as it would the dot."""
    rows, columns = (np.arange(side, dtype=np.float32) for side in size[:2])
    distances = np.sqrt((rows[:, None] - np.float32(point[1])) ** 2 + (columns - np.float32(point[0])) ** 2)
    return np.maximum(SURROUNDINGS_PX - distances, -SDF_LIMIT_PX)
