"""The size of a mask."""

import math

import cv2
import numpy as np

from segcast.wire import Measures, Spacing

STAIRS_PX = 0.9
"""An outline is straightened by this much, so that the steps of the pixel grid add no length."""


def measure(mask: np.ndarray, spacing: Spacing | None = None, corner: tuple[int, int] = (0, 0)) -> Measures | None:
    """In millimetres if there is a spacing, else in pixels. An empty mask has no measurements.

    `corner` is where the mask's first pixel lies in the frame.
    """
    if not mask.any():
        return None
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    mask = mask[top : top + height, left : left + width].view(np.uint8)
    scale = np.array([spacing.x_mm, spacing.y_mm] if spacing else [1, 1], np.float32)
    moments = cv2.moments(mask, binaryImage=True)
    area = moments["m00"] * float(scale.prod())
    centroid = (np.array([moments["m10"], moments["m01"]]) / moments["m00"] + (left, top) + corner + 0.5) * scale

    outlines = [outline * scale for outline in _outlines(mask)]
    perimeter = sum(cv2.arcLength(outline, closed=True) for outline in outlines)
    long_axis = _long_axis(np.concatenate(outlines))
    # A bent band is longer than its long axis: as long as the rectangle that has its area and perimeter.
    band_length = (perimeter + math.sqrt(max(0, perimeter**2 - 16 * area))) / 4
    values = area, perimeter, long_axis, area / max(long_axis, band_length), *centroid
    return Measures("mm" if spacing else "px", *(float(f"{value:.6g}") for value in values))


def _outlines(mask: np.ndarray) -> list[np.ndarray]:
    """Polygons (P, 2) along the mask's edge, which lies half a pixel outside the centres of its border pixels."""
    outlines = []
    for contour in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        corners = cv2.approxPolyDP(contour, STAIRS_PX, closed=True)[:, 0].astype(np.float32)
        if len(corners) < 3:
            x, y, width, height = cv2.boundingRect(contour)
            outlines.append(cv2.boxPoints(((x + (width - 1) / 2, y + (height - 1) / 2), (width, height), 0)))
            continue
        along = np.roll(corners, -1, 0) - corners
        # Border pixels lie up to half a step inside the true edge, and a step is a whole pixel only on the axes.
        outwards = along[:, ::-1] * (-1, 1) * abs(along).max(1, keepdims=True) / (2 * (along**2).sum(1, keepdims=True))
        before = np.roll(outwards, 1, 0)
        cosine = (outwards * before).sum(1) / np.linalg.norm(outwards, axis=1) / np.linalg.norm(before, axis=1)
        outlines.append((corners + (outwards + before) / np.maximum(1 + cosine, 1)[:, None]).astype(np.float32))
    return outlines


def _long_axis(points: np.ndarray) -> float:
    """The extent along the direction in which the shape is longest by its second moments."""
    moments = cv2.moments(cv2.convexHull(points))
    angle = math.atan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
    return float(np.ptp(points[:, 0] * math.cos(angle) + points[:, 1] * math.sin(angle)))
