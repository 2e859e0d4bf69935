"""How much more each object shrank or swelled between two pictures than flow found.

Flow follows speckle. Along a wall that is faint, or under clutter, the speckle stands still or is renewed, and votes
for no motion. So the size is measured again, from what speckle cannot change: the coarse brightness around the outline.
Each place counts by how much it is seen to move. Lengths are in pixels of the flow grid.
"""

import cv2
import numpy as np

from segcast.prompters.geometry import field_of, pixel_grid, pull

STEP = 2
"""It works on every second pixel."""
BLUR_PX = 3.2
"""Wider than speckle, in a picture that was not enlarged."""
INSIDE_PX, BAND_PX = 3.5, 5.0
"""The band is centred this far inside the outline, and has this spread. A wall moves most at its inner edge."""
MOVING_PX = 6.0
"""The neighbourhood in which a place is judged to move."""
NEIGHBOUR_PX = 8.0
"""Over this distance, one object's dilation gives way to its neighbour's."""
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

    added, total = np.zeros_like(small), np.full(first.shape, 1e-9, np.float32)
    labels, places = (
        cv2.resize(labels, first.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT),
        STEP * pixel_grid(first.shape),
    )
    for label in np.flatnonzero(np.bincount(labels.ravel())[1:]) + 1:
        depth = STEP * pull(field_of(labels == label, 12), small)
        if depth.max() ** 2 < THIN * STEP**2 * np.count_nonzero(inside := depth > 0) or not inside.any():
            continue
        offsets, band = places - places[inside].mean(0), abs(depth - INSIDE_PX) < 2 * BAND_PX
        # The unknowns are the dilation, and a shift that must not be taken for one.
        effects = np.c_[(offsets[band] * slopes[band]).sum(1), slopes[band]]
        weighted = effects.T * (weights[band] * np.exp(-0.5 * ((depth[band] - INSIDE_PX) / BAND_PX) ** 2))
        solution = np.linalg.solve(weighted @ effects + 1e-3 * np.eye(3), weighted @ residuals[band])
        steps = STEP * small[band]
        most = MOST * np.sqrt(steps.var(0).sum() / offsets[band].var(0).sum())
        near = np.exp(np.minimum(depth, 0) / NEIGHBOUR_PX)
        added += near[..., None] * (np.float32(np.clip(solution[0], -most, most)) * offsets)
        total += near
    return cv2.resize(added / total[..., None], warp.shape[1::-1])


def _halved(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=1 / STEP, fy=1 / STEP, interpolation=cv2.INTER_AREA)


def _blurred(image: np.ndarray, spread_px: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), spread_px / STEP)
