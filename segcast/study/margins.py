"""Tells a clip's scan from the margins around it, where scanners and towers print names and numbers."""

from collections.abc import Iterable

import cv2
import numpy as np

from segcast.prompters.geometry import Size, convex_hull, fitted, resize
from segcast.prompters.scan_area import TEXT, lit_pixels
from segcast.wire import Result

GRID_PX = 256
"""The longer side of the grid that the scan is found on."""
CHANGE_LEVELS, MOVING_SHARE = 8, 0.5
"""A lit part shows tissue if this share of its pixels change by this much. Compression moves still text less."""


def scan_areas(pictures: Iterable[np.ndarray], results: Iterable[Result]) -> dict[Size, np.ndarray]:
    """For each size of picture, (H, W) bool: the convex hull of what shows tissue. It holds every mask."""
    ranges: dict[Size, tuple[np.ndarray, np.ndarray]] = {}
    for rgb in pictures:
        grey = resize(rgb, fitted(rgb.shape, GRID_PX)).max(2)
        least, most = ranges.get(rgb.shape[:2], (grey, grey))
        ranges[rgb.shape[:2]] = np.minimum(least, grey), np.maximum(most, grey)
    marked = {size: np.zeros(size, bool) for size in ranges}
    for result in results:
        for found in result.objects:
            marked[result.size] |= found.mask.decode()
    return {size: convex_hull(_tissue(*ranges[size], marked[size]) | marked[size]) for size in ranges}


def _tissue(least: np.ndarray, most: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """The lit parts that are too thick for text, and that move or are nearest to the masks, and what moves
    next to them: a dark scan ends in thin streaks.
    """
    lit, changes = lit_pixels(most), most - least >= CHANGE_LEVELS
    solid = cv2.morphologyEx(lit.view(np.uint8), cv2.MORPH_OPEN, TEXT)
    _, parts, stats, _ = cv2.connectedComponentsWithStats(solid)
    areas = stats[:, cv2.CC_STAT_AREA] * (np.arange(len(stats)) > 0)
    moving = np.bincount(parts[changes], minlength=len(areas)) > MOVING_SHARE * areas
    kept = moving & (areas > 0.05 * areas.max())
    apart = cv2.distanceTransform(np.uint8(resize(marked.astype(np.float32), parts.shape) == 0), cv2.DIST_L2, 3)
    kept[parts[apart <= apart[parts > 0].min(initial=np.inf)]] = True
    kept[0] = False
    _, joined = cv2.connectedComponents(cv2.dilate((kept[parts] | (lit & changes)).view(np.uint8), TEXT))
    tissue = kept[parts] | (np.isin(joined, joined[kept[parts]]) & lit & changes)
    return resize(tissue.astype(np.float32), marked.shape) >= 0.5
