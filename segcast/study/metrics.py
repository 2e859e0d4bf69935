"""How well a mask matches the truth. Every value is defined for empty masks too."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from segcast.prompters.geometry import dice


class Scores(NamedTuple):
    dice: float
    iou: float
    hd95_px: float
    area_error_percent: float


def score(predicted: np.ndarray, truth: np.ndarray) -> Scores:
    """Two empty masks match. Against one empty mask, HD95 is the picture's diagonal and the area is 100% off."""
    overlap, area, true_area = dice(predicted, truth), int(predicted.sum()), int(truth.sum())
    area_error = 100 * (area - true_area) / (true_area or area or 1)
    return Scores(overlap, overlap / (2 - overlap), hd95(predicted, truth), area_error)


def hd95(first: np.ndarray, second: np.ndarray) -> float:
    """The 95th percentile of the distances between the outlines, in the worse of the two directions."""
    if not (first.any() and second.any()):
        return math.hypot(*first.shape) if first.any() or second.any() else 0.0
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    edges = [mask & ~cv2.erode(mask.astype(np.uint8), cross, borderValue=0).view(bool) for mask in (first, second)]
    distances = [cv2.distanceTransform((~edge).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) for edge in edges]
    return float(max(np.percentile(distances[0][edges[1]], 95), np.percentile(distances[1][edges[0]], 95)))
