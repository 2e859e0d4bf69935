"""OralSAM's warp (Eq. 4-5): one affine, fitted to contour points tracked straight from the annotated frame."""

import cv2
import numpy as np

from segcast.prompters import flow
from segcast.prompters.geometry import pixel_grid

MAX_DRIFT_RATIO = 2.0
"""The warp is refused once the points' mean squared distance from their first centre has grown by this factor. The
paper has such a threshold but gives no value. A higher one accepts points that have scattered further."""


def affine_warp(annotated: np.ndarray, grey: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    """The warp from the annotated grey picture to this one, or None if the points were lost or drifted too far."""
    outlines, _ = flow.outline_points(mask.view(np.uint8))
    if not outlines:
        return None
    points = outlines[1]
    moved, found, _ = cv2.calcOpticalFlowPyrLK(annotated, grey, points, None)
    valid, centre = found.ravel() > 0, points.mean(0)
    if valid.sum() < 3 or ((moved[valid] - centre) ** 2).mean() > MAX_DRIFT_RATIO * ((points - centre) ** 2).mean():
        return None
    inverse, _ = cv2.estimateAffine2D(moved[valid], points[valid])
    return None if inverse is None else cv2.transform(pixel_grid(grey.shape), inverse) - pixel_grid(grey.shape)
