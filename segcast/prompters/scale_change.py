"""How much more each object shrank or swelled between two pictures than flow found.

Flow follows speckle. Along a wall that is faint, or under clutter, the speckle stands still or is renewed, and votes
for no motion. So the size is measured again, from what speckle cannot change: the coarse brightness around the outline.
Each place counts by how much it is seen to move. Lengths are in pixels of the flow grid.
"""

import cv2
import numpy as np

from segcast.prompters.geometry import pixel_grid, pull, sdf_of

STEP = 2
"""It works on every second pixel."""
BLUR_PX = 3.2
"""Wider than speckle, in a picture that was not enlarged."""
INSIDE_PX, BAND_PX = 3.5, 5.0
"""The band is centred this far inside the outline, and has this spread. A wall moves most at its inner edge."""
MOVING_PX = 6.0
"""The neighbourhood in which a place is judged to move."""
NEIGHBOUR_PX = 8.0
"""Over this distance, one object's scale_change gives way to its neighbour's."""
THIN = 0.015
"""An object whose greatest depth, squared, is under this share of its area is a layer. Its length stays."""
FLAT = 0.3
"""The squared slope, in levels a pixel, below which the picture shows nothing."""
LEVELS = (255 * np.sqrt(np.arange(256) / 255)).astype(np.float32)
"""A faint wall counts nearly as much as a bright one."""
MOST = 0.5
"""Of the deformation that flow found. With no limit, a change of gain or a valve that swings by would count too."""


def missed_dilation(
    before: np.ndarray, after: np.ndarray, labels: np.ndarray, warp: np.ndarray, grain: float
) -> np.ndarray:
    """What to add to a warp, for objects labelled on the first picture, which was enlarged `grain` times."""
    first, second = (_blurred(_halved(cv2.LUT(picture, LEVELS)), BLUR_PX * grain) for picture in (before, after))
    small = _halved(warp) / STEP
    aligned = pull(first, small)
    slopes = np.dstack([cv2.Sobel(aligned + second, -1, *order, scale=1 / (16 * STEP)) for order in ((1, 0), (0, 1))])
    contrast = slopes[..., 0] ** 2 + slopes[..., 1] ** 2
    moving = _blurred((first - second) ** 2, MOVING_PX) / (_blurred(contrast, MOVING_PX) + FLAT) + 0.01
    weights, residuals = np.sqrt(moving / (contrast + FLAT)), second - aligned

    # For each place, the objects' dilations and what those do at the origin, each times its nearness, and that.
    sums = np.zeros((4, *first.shape), np.float32)
    labels = cv2.resize(labels, first.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    for label in np.flatnonzero(np.bincount(labels.ravel())[1:]) + 1:
        depth = STEP * pull(sdf_of(labels == label, 12), small)
        shape = cv2.moments(np.uint8(depth > 0))
        if not shape["m00"] or depth.max() ** 2 < THIN * STEP**2 * shape["m00"]:
            continue
        centre = STEP * np.array([shape["m10"], shape["m01"]]) / shape["m00"]
        band = np.flatnonzero(abs(depth - INSIDE_PX) < 2 * BAND_PX)
        places, slope, steps = (
            image.reshape(-1, 2).take(band, 0) for image in (STEP * pixel_grid(first.shape), slopes, small)
        )
        offsets = places - centre
        # The unknowns are the scale_change, and a shift that must not be taken for one.
        effects = np.array([np.einsum("pk,pk->p", offsets, slope), *slope.T])
        weighted = effects * (weights.take(band) * np.exp(-0.5 * ((depth.take(band) - INSIDE_PX) / BAND_PX) ** 2))
        scale_change = np.linalg.solve(weighted @ effects.T + 1e-3 * np.eye(3), weighted @ residuals.take(band))[0]
        most = MOST * STEP * np.sqrt(_spread(steps) / (_spread(offsets) + 1e-9))
        scale_change = np.clip(scale_change, -most, most)
        sums += np.array([scale_change, *(-scale_change * centre), 1], np.float32)[:, None, None] * np.exp(
            np.minimum(depth, 0) / NEIGHBOUR_PX
        )
    added = sums[0, ..., None] * STEP * pixel_grid(first.shape) + np.moveaxis(sums[1:3], 0, 2)
    return cv2.resize(added / (sums[3, ..., None] + np.float32(1e-9)), warp.shape[1::-1])


def _spread(points: np.ndarray) -> float:
    return sum(float(np.var(axis)) for axis in points.T)


def _halved(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=1 / STEP, fy=1 / STEP, interpolation=cv2.INTER_AREA)


def _blurred(image: np.ndarray, spread_px: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), spread_px / STEP)
