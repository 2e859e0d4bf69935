"""OralSAM's own warp (Eq. 4-5): contour points from the annotated frame straight to this one, and one affine."""

import cv2
import numpy as np

from segcast.prompters import flow
from segcast.prompters.geometry import pixel_grid

DRIFT_LIMIT = 2.0
"""The paper's threshold, which it does not give. Here it is a multiple of the points' spread at the start."""


def affine_warp(annotated: np.ndarray, grey: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    """The warp from the annotated grey picture to this one, or None where the points are reset."""
    outlines, _ = flow.outline_points(mask.view(np.uint8))
    if not outlines:
        return None
    points = outlines[1]
    moved, found, _ = cv2.calcOpticalFlowPyrLK(annotated, grey, points, None)
    valid, centre = found.ravel() > 0, points.mean(0)
    if valid.sum() < 3 or ((moved[valid] - centre) ** 2).mean() > DRIFT_LIMIT * ((points - centre) ** 2).mean():
        return None
    back, _ = cv2.estimateAffine2D(moved[valid], points[valid])
    return None if back is None else cv2.transform(pixel_grid(grey.shape), back) - pixel_grid(grey.shape)
