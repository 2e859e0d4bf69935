"""Weighs SAM's mask against flow's, by how far each can be trusted on this frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from torch import Tensor

from segcast.engine.sam import Candidates
from segcast.prompters import flow
from segcast.prompters.geometry import Window, dice, field_of, resize

AGREEMENT_WEIGHT = 0.3
"""How much a candidate's overlap with flow's mask counts beside SAM's own estimate of its IoU."""
SPECK = 0.25
"""A part that flow did not expect is kept only from this share of the largest part's area."""
SHARP_LOGITS = 2.0
"""The slope of SAM's logits, a mask cell, at an edge of ordinary clarity."""
THRESHOLD = -0.4
"""SAM draws just inside a soft edge, and its memory would compound that from frame to frame."""
APART = 0.5
"""Masks with a Dice below this do not show the same thing, and have no shape between them."""


@dataclass(frozen=True)
class Opinion:
    """SAM's answer for one object, on the field grid."""

    field: np.ndarray
    clarity: np.ndarray
    """How sharp the nearest edge is, where 1 is ordinary."""
    iou: float
    presence: float
    pointer: Tensor

    @property
    def visible(self) -> bool:
        return self.presence > 0 and bool(self.field.max() > 0)


def opinions(
    answers: Sequence[Candidates], priors: Sequence[np.ndarray | None], window: Window, grid: tuple[int, int]
) -> list[Opinion]:
    """What SAM drew in a window of the field grid. A pixel that two objects claim goes to the surer one."""
    size = window.height, window.width
    expected = [np.zeros(size, bool) if prior is None else prior[window.slices] > 0 for prior in priors]
    picks = [_pick(answer, own) for answer, own in zip(answers, expected, strict=True)]
    logits = [resize(answer.logits[pick], size) for answer, pick in zip(answers, picks, strict=True)]
    needed = np.full(size, THRESHOLD, np.float32)
    for answer, own in zip(answers, logits, strict=True):
        if answer.presence > 0:
            np.maximum(needed, own, out=needed)

    found = []
    for answer, pick, own, awaited in zip(answers, picks, logits, expected, strict=True):
        mask, clarity = np.zeros(grid, bool), np.ones(grid, np.float32)
        mask[window.slices] = without_specks(own >= needed, awaited)
        clarity[window.slices] = resize(_edge_slope(answer.logits[pick]) / SHARP_LOGITS, size)
        found.append(Opinion(field_of(mask), clarity, float(answer.ious[pick]), answer.presence, answer.pointers[pick]))
    return found


def _pick(answer: Candidates, expected: np.ndarray) -> int:
    small = resize(expected.astype(np.float32), answer.logits.shape[1:]) > 0.5
    agreement = np.array([dice(logits > 0, small) for logits in answer.logits]) * small.any()
    return 1 + int((answer.ious + AGREEMENT_WEIGHT * agreement)[1:].argmax())


def without_specks(mask: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Keeps the parts that were expected, and the large ones."""
    count, parts, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    if count <= 2:
        return mask
    areas = stats[:, cv2.CC_STAT_AREA]
    keep = (np.bincount(parts[expected], minlength=count) > 0) | (areas >= SPECK * areas[1:].max())
    keep[0] = False
    return keep[parts]


def _edge_slope(logits: np.ndarray) -> np.ndarray:
    """The slope of the logits across the mask's edge, spread to its surroundings."""
    slope = np.hypot(*np.gradient(np.clip(logits, -4, 4)))
    edge = cv2.morphologyEx(np.uint8(logits > 0), cv2.MORPH_GRADIENT, np.ones((2, 2))).astype(np.float32)
    return cv2.GaussianBlur(slope * edge, (0, 0), 2) / (cv2.GaussianBlur(edge, (0, 0), 2) + 1e-4)


def radius_px(field: np.ndarray) -> float:
    """Area over outline, in pixels of the flow grid: an outline off by this much has lost all of its IoU."""
    area, outline = int(np.count_nonzero(field > 0)), int(np.count_nonzero(abs(field) < 1)) / 2
    return area / max(1, outline) * flow.GRID_PX / max(field.shape)


def model_share(prior: np.ndarray, variance: float, opinion: Opinion, trust: float) -> float:
    """The weight of SAM's outline: each of the two counts by the inverse of its variance."""
    model_variance = ((1.02 - min(1.0, opinion.iou)) * radius_px(prior)) ** 2 / trust
    return variance / (variance + model_variance + 1e-9)


def blend(prior: np.ndarray, opinion: Opinion, share: float) -> np.ndarray:
    """Moves flow's outline towards SAM's, most where SAM sees a sharp edge."""
    odds = share / (1.0001 - share) * np.maximum(opinion.clarity, share) ** 2
    return prior + odds / (1 + odds) * (opinion.field - prior)


def confidence(opinion: Opinion, agreement: float, share: float) -> float:
    """An estimate of the fused mask's Dice: SAM's own, as far as SAM made it, and whether the two witnesses agree."""
    iou = min(1.0, max(0.0, opinion.iou))
    own = 2 * iou / (1 + iou)
    return float(own + (1 - share) * (agreement - own) / 2 - share * (1 - agreement) / 4 * own)
