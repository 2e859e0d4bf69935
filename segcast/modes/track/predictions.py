"""From SAM's four candidate masks for each object to one prediction."""

from collections.abc import Sequence

import cv2
import numpy as np

from segcast.engine.sam import Candidates
from segcast.prompters.geometry import Size, Window, resize, sdf_of
from segcast.tracking.fusion import Prediction

SPECK = 0.25
"""A part that flow did not expect is noise, unless it has this share of the largest part's area."""
SEAM = -3.0
"""A pixel where two objects both reach this logit lies between them. It goes to one of them, so that no gap opens."""


def predictions(
    answers: Sequence[Candidates], priors: Sequence[np.ndarray | None], window: Window, grid: Size, threshold: float
) -> list[Prediction]:
    """What SAM drew in a window of the sdf's grid. A pixel that two objects claim goes to the surer one."""
    size = window.height, window.width
    expected = [np.zeros(size, bool) if prior is None else prior[window.slices] > 0 for prior in priors]
    picks = [1 + int(answer.ious[1:].argmax()) for answer in answers]
    logits = [resize(answer.logits[pick], size) for answer, pick in zip(answers, picks, strict=True)]
    best, second = np.full((2, *size), -np.inf, np.float32)
    for answer, claim in zip(answers, logits, strict=True):
        if answer.presence > 0:
            best, second = np.maximum(best, claim), np.maximum(second, np.minimum(best, claim))
    needed = np.where(second > SEAM, best, np.maximum(best, np.float32(threshold)))

    found = []
    for answer, pick, claim, prior in zip(answers, picks, logits, expected, strict=True):
        mask = np.zeros(grid, bool)
        mask[window.slices] = without_specks(claim >= needed, prior)
        iou, pointer = float(answer.ious[pick]), answer.pointers[pick]
        found.append(Prediction(sdf_of(mask), iou, answer.presence, pointer))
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
