"""Weighs SAM's mask against flow's, by how far each can be trusted on this frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from torch import Tensor

from segcast.engine.sam import Candidates
from segcast.prompters.flow import GRID_PX, radius_px
from segcast.prompters.geometry import Size, Window, dice, resize, sdf_of
from segcast.tracking import redetection
from segcast.tracking.confidence import confidence, quality
from segcast.tracking.motion import BACKED
from segcast.tracking.student import View, agreement, unlearnt
from segcast.tracking.template_bank import PLAINLY
from segcast.tracking.track import Track

AGREEMENT_WEIGHT = 0.3
"""How much a candidate's overlap with flow's mask counts beside SAM's own estimate of its IoU."""
MATCH, LEAST_IOU, SWELL = 0.8, 0.3, 1.5
"""SAM offers parts and wholes, and is surest of the wholes. Where a candidate has this Dice with flow's mask and this
IoU by SAM's estimate, one that is this many times as large is the object together with what it sits on."""
SPECK = 0.25
"""A part that flow did not expect is kept only from this share of the largest part's area."""
SHARP_LOGITS = 2.0
"""The slope of SAM's logits, a mask cell, at an edge of ordinary clarity."""
SEAM = -3.0
"""A pixel where two objects both reach this logit lies between them, and goes to one of them."""
APART = 0.5
"""Masks with a Dice below this do not show the same thing, and have no shape between them."""
SURE_IOU = 0.6
"""SAM's own estimate of its IoU, from which its mask can stand without flow's support."""
PRESENT = 2.0
"""SAM's logit for the object being there, from which it can find a lost one without the student's support."""
SPILL = 2.0
"""An answer that cannot stand, and is this many times as large as a mask that is believed, is no answer."""
UNSEEN_DECAY = 0.6
"""What is left of a mask's quality after an answer that does not see the object."""
GROSS, SURER_IOU = (0.8, 1.3), 0.85
"""Where the two are this far apart, in the object's area over its outline, flow has smeared: a sure SAM prevails."""
FRESH_S = 0.06
"""An answer that comes sooner than this after the last says little that is new, and is trusted less."""
DECISIVE = 4
"""The power of the ratio of their errors by which the better of SAM and flow prevails. Independent errors would call
for 2, but SAM's is much the same on every frame, and a small say each time damps a heart's contraction."""
CARRIED_OVER = 0.5
"""The share of an error that SAM left standing which counts again at the next answer. Above 0, many small steps add up
to a say for SAM. Below 1, SAM's own error, which repeats from frame to frame, is not taken for fresh evidence."""


@dataclass(frozen=True)
class Prediction:
    """SAM's answer for one object, on the field grid."""

    field: np.ndarray
    clarity: np.ndarray
    """How sharp the nearest edge is, where 1 is ordinary."""
    iou: float
    presence: float
    pointer: Tensor
    prompted: bool = False

    @property
    def visible(self) -> bool:
        return self.presence > 0 and bool(self.field.max() > 0)


def opinions(
    answers: Sequence[Candidates], priors: Sequence[np.ndarray | None], window: Window, grid: Size, threshold: float
) -> list[Prediction]:
    """What SAM drew in a window of the field grid. A pixel that two objects claim goes to the surer one."""
    size = window.height, window.width
    expected = [np.zeros(size, bool) if prior is None else prior[window.slices] > 0 for prior in priors]
    picks = [_pick(answer, awaited) for answer, awaited in zip(answers, expected, strict=True)]
    logits = [resize(answer.logits[pick], size) for answer, pick in zip(answers, picks, strict=True)]
    best, second = np.full((2, *size), -np.inf, np.float32)
    for answer, claim in zip(answers, logits, strict=True):
        if answer.presence > 0:
            best, second = np.maximum(best, claim), np.maximum(second, np.minimum(best, claim))
    needed = np.where(second > SEAM, best, np.maximum(best, np.float32(threshold)))

    found = []
    for answer, pick, claim, awaited in zip(answers, picks, logits, expected, strict=True):
        mask, clarity = np.zeros(grid, bool), np.ones(grid, np.float32)
        mask[window.slices] = without_specks(claim >= needed, awaited)
        clarity[window.slices] = resize(_edge_slope(answer.logits[pick]) / SHARP_LOGITS, size)
        found.append(
            Prediction(sdf_of(mask), clarity, float(answer.ious[pick]), answer.presence, answer.pointers[pick])
        )
    return found


def _pick(answer: Candidates, expected: np.ndarray) -> int:
    small = resize(expected.astype(np.float32), answer.logits.shape[1:]) > 0.5
    masks, ious = answer.logits[1:] > 0, answer.ious[1:]
    overlaps, areas = np.array([dice(mask, small) for mask in masks]) * small.any(), masks.sum((1, 2))
    scores, closest = ious + AGREEMENT_WEIGHT * overlaps, overlaps.argmax()
    if overlaps[closest] > MATCH and ious[closest] > LEAST_IOU:
        scores[areas > SWELL * areas[closest]] = -np.inf
    return 1 + int(scores.argmax())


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


def judged(track: Track, opinion: Prediction, view: View, trust: float, clock_s: float) -> Track:
    """Fuses SAM's mask with the fast lane's if they show one thing. If not, keeps one that can stand alone, or none.

    Whatever is kept must also resemble the object, which neither flow nor SAM has a say in.
    """
    assert track.gallery is not None
    offered, rival = redetection.without_rivals(opinion.field, track, view) if opinion.visible else (None, track.rival)
    track, prior = replace(track, rival=rival), track.field
    if offered is not None and offered.max() > 0 and not _spills(opinion, offered, track):
        overlap = 0.0 if prior is None else dice(prior > 0, offered > 0)
        trust *= float(np.clip(track.age_s / FRESH_S, 0.1, 1))
        model_px = (1.02 - min(1.0, opinion.iou)) * radius_px(offered) / trust**0.5
        share = 1.0 if prior is None else 1 / (1 + (model_px / (track.error_px + 1e-6)) ** DECISIVE)
        presence = track.memory.presence if opinion.prompted else opinion.presence
        found = None
        if prior is not None and overlap > APART:
            field = blend(prior, offered, opinion.clarity, share, opinion.iou > SURER_IOU)
            found = vouched(track, field, view, presence, CARRIED_OVER * (1 - share) * track.error_px)
        elif (share > 0.5 or not confidence(track)) and (_stands(opinion, track) or overlap > APART / 2):
            found = vouched(track, offered, view, presence)
        followed = overlap > APART / 2 and confidence(track)
        if found and confidence(found) and (followed or _recognised(found, opinion, view)):
            return replace(found, memory=replace(track.memory, misses=0, presence=presence, prompted=opinion.prompted))
    kept = replace(track, quality=UNSEEN_DECAY * track.quality, memory=track.memory.missed())
    return kept if confidence(kept) else lost(track, clock_s)


def _stands(opinion: Prediction, track: Track) -> bool:
    """Whether SAM is sure of its mask, or at least surer than the fast lane is of one that it still shows."""
    return opinion.iou > min(SURE_IOU, confidence(track) or SURE_IOU)


def _recognised(found: Track, opinion: Prediction, view: View) -> bool:
    """With no flow to lead to a mask, it must plainly resemble the object, and SAM or the student must say so too."""
    if found.field is None or found.resemblance <= PLAINLY:
        return False
    return opinion.presence > PRESENT or (found.head is not None and agreement(found.head, view, found.field) > BACKED)


def _spills(opinion: Prediction, offered: np.ndarray, track: Track) -> bool:
    """Whether SAM has run out into the tissue around, and knows it. Once remembered, it would do so on every frame."""
    if track.field is None or not confidence(track) or _stands(opinion, track):
        return False
    return bool(np.count_nonzero(offered > 0) > SPILL * np.count_nonzero(track.field > 0))


def vouched(track: Track, field: np.ndarray, view: View, presence: float, error_px: float = 0) -> Track:
    """The track started afresh from a field, and believed as far as SAM's presence logit and the gallery allow."""
    assert track.gallery is not None
    if field.max() <= 0:
        return track.placed(None)
    placed = track.placed(field, quality(track.gallery.fidelity(view, field), presence), error_px)
    return replace(placed, resemblance=track.gallery.resemblance(view, field), agreement=1.0)


def lost(track: Track, clock_s: float) -> Track:
    """What was learnt of an object in its last moments is forgotten, since that may have been something else."""
    assert track.gallery is not None
    memory, head = track.memory, track.head
    if track.field is not None:
        memory, head = memory.before(clock_s), head and unlearnt(head)
    return replace(track.placed(None), gallery=track.gallery.missed(), memory=memory.missed(), head=head)


def blend(prior: np.ndarray, offered: np.ndarray, clarity: np.ndarray, share: float, sure: bool) -> np.ndarray:
    """Moves the fast lane's outline towards SAM's, most where SAM sees a sharp edge."""
    odds = share / (1.0001 - share) * np.maximum(clarity, share) ** 2
    radius = radius_px(offered) * max(offered.shape) / GRID_PX
    gross = np.clip((abs(offered - prior) / radius - GROSS[0]) / (GROSS[1] - GROSS[0]), 0, 1) * sure
    return prior + np.maximum(odds / (1 + odds), gross) * (offered - prior)
