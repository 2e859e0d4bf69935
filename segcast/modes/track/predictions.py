"""From SAM's four candidate masks for each object to one prediction."""

from collections.abc import Sequence

import cv2
import numpy as np

from segcast.engine.sam import Candidates
from segcast.prompters.geometry import Size, Window, dice, resize, sdf_of
from segcast.tracking.fusion import Prediction

OVERLAP_WEIGHT = 0.3
"""How much a candidate's Dice with the tracker's mask counts, beside SAM's own estimate of its IoU."""
SPECK = 0.25
"""A part that flow did not expect is noise, unless it has this share of the largest part's area."""
SHARP_LOGITS = 2.0
"""The slope of SAM's logits, for each cell of its mask, at an edge of ordinary sharpness."""
SEAM = -3.0
"""A pixel where two objects both reach this logit lies between them. It goes to one of them, so that no gap opens."""


def predictions(
    answers: Sequence[Candidates], priors: Sequence[np.ndarray | None], window: Window, grid: Size, threshold: float
) -> list[Prediction]:
    """What SAM drew in a window of the sdf's grid. A pixel that two objects claim goes to the surer one."""
    size = window.height, window.width
    expected = [np.zeros(size, bool) if prior is None else prior[window.slices] > 0 for prior in priors]
    picks = [_pick(answer, mask) for answer, mask in zip(answers, expected, strict=True)]
    logits = [resize(answer.logits[pick], size) for answer, pick in zip(answers, picks, strict=True)]
    best, second = np.full((2, *size), -np.inf, np.float32)
    for answer, claim in zip(answers, logits, strict=True):
        if answer.presence > 0:
            best, second = np.maximum(best, claim), np.maximum(second, np.minimum(best, claim))
    needed = np.where(second > SEAM, best, np.maximum(best, np.float32(threshold)))

    found = []
    for answer, pick, claim, prior in zip(answers, picks, logits, expected, strict=True):
        mask, sharpness = np.zeros(grid, bool), np.ones(grid, np.float32)
        mask[window.slices] = without_specks(claim >= needed, prior)
        sharpness[window.slices] = resize(_edge_slope(answer.logits[pick]) / SHARP_LOGITS, size)
        iou, pointer = float(answer.ious[pick]), answer.pointers[pick]
        found.append(Prediction(sdf_of(mask), sharpness, iou, answer.presence, pointer))
    return found


def without_specks(mask: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Keeps the parts that were expected, and the large ones."""
    count, parts, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    if count <= 2:
        return mask
    areas = stats[:, cv2.CC_STAT_AREA]
    keep = (np.bincount(parts[expected], minlength=count) > 0) | (areas >= SPECK * areas[1:].max())
    keep[0] = False
    return keep[parts]


def _pick(answer: Candidates, expected: np.ndarray) -> int:
    small = resize(expected.astype(np.float32), answer.logits.shape[1:]) > 0.5
    overlaps = np.array([dice(logits > 0, small) for logits in answer.logits[1:]]) * small.any()
    return 1 + int((answer.ious[1:] + OVERLAP_WEIGHT * overlaps).argmax())


def _edge_slope(logits: np.ndarray) -> np.ndarray:
    """The slope of the logits across the mask's edge, spread to its surroundings."""
    slope = np.hypot(*np.gradient(np.clip(logits, -4, 4)))
    edge = cv2.morphologyEx(np.uint8(logits > 0), cv2.MORPH_GRADIENT, np.ones((2, 2))).astype(np.float32)
    return cv2.GaussianBlur(slope * edge, (0, 0), 2) / (cv2.GaussianBlur(edge, (0, 0), 2) + 1e-4)
