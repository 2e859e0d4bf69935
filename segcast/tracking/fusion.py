"""Fuses SAM's mask with the tracker's, by how far each can be trusted on this frame."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from segcast.prompters.flow import GRID_PX, radius_px
from segcast.prompters.geometry import dice
from segcast.tracking import student
from segcast.tracking.appearance import SUPPORTED
from segcast.tracking.confidence import confidence, quality
from segcast.tracking.keyframes import SAME_OBJECT
from segcast.tracking.redetection import split_distractors
from segcast.tracking.student import FeaturePyramid
from segcast.tracking.template_bank import CLEAR_MATCH
from segcast.tracking.track import Track

SURE_IOU = 0.6
"""From this estimate of its own IoU on, SAM's mask is taken even where flow does not support it."""
PRESENT = 2.0
"""From this presence logit on, SAM can find a lost object without the student's support."""
SPILL = 2.0
"""An unsure mask that is this many times as large as a believed one has run into the tissue around, and is ignored."""
MISS_DECAY = 0.6
"""The share of its quality that a mask keeps when SAM does not see the object. Five misses in a row lose it."""
SMEAR_RADII, SURER_IOU = (0.8, 1.3), 0.85
"""Where the outlines are this many radii apart, flow has smeared, and a SAM that is this sure of its IoU prevails."""
FRESH_S = 0.06
"""A prediction that comes sooner than this after the last says little that is new, and is trusted less."""
DECISIVE = 4
"""The better of SAM and flow prevails by this power of the ratio of their errors. Independent errors would call for 2,
but SAM errs the same way on every frame, and even a small weight each time damps a heart's contraction."""
CARRIED_OVER = 0.5
"""The share of an uncorrected error that counts again next time. Above 0, many small steps add up to a weight for SAM.
Below 1, SAM's own error, which repeats from frame to frame, is not taken for fresh evidence."""


@dataclass(frozen=True)
class Prediction:
    """SAM's mask for one object, on the sdf's grid."""

    sdf: np.ndarray
    sharpness: np.ndarray
    """Of the nearest edge in SAM's logits, where 1 is ordinary."""
    iou: float
    presence: float
    pointer: Any
    """SAM's object pointer, for its memory."""
    prompted: bool = False

    @property
    def visible(self) -> bool:
        return self.presence > 0 and bool(self.sdf.max() > 0)


def fuse(track: Track, prediction: Prediction, features: FeaturePyramid, trust: float, clock_s: float) -> Track:
    """Blends the two masks if they show one thing. If not, keeps the one that can stand alone, or loses the object.

    Whatever is kept must also resemble the templates.
    """
    prior, memory, offered = track.sdf, track.appearance.memory, None
    if prediction.visible:
        offered, distractor = split_distractors(prediction.sdf, track, features)
        track = replace(track, distractor=distractor)
    if offered is not None and offered.max() > 0 and not _spills(prediction, offered, track):
        overlap = 0.0 if prior is None else dice(prior > 0, offered > 0)
        trust *= float(np.clip(track.age_s / FRESH_S, 0.1, 1))
        sam_error_px = (1.02 - min(1.0, prediction.iou)) * radius_px(offered) / trust**0.5
        weight = 1.0 if prior is None else 1 / (1 + (sam_error_px / (track.error_px + 1e-6)) ** DECISIVE)
        presence, found = memory.presence if prediction.prompted else prediction.presence, None
        if prior is not None and overlap > SAME_OBJECT:
            sdf = _blend(prior, offered, prediction.sharpness, weight, prediction.iou > SURER_IOU)
            found = accept(track, sdf, features, presence, CARRIED_OVER * (1 - weight) * track.error_px)
        elif (weight > 0.5 or not confidence(track)) and (_is_sure(prediction, track) or overlap > SAME_OBJECT / 2):
            found = accept(track, offered, features, presence)
        followed = overlap > SAME_OBJECT / 2 and confidence(track)
        if found and confidence(found) and (followed or _is_recognised(found, prediction, features)):
            return found.learnt(memory=replace(memory, misses=0, presence=presence, prompted=prediction.prompted))
    kept = replace(track, quality=MISS_DECAY * track.quality).learnt(memory=memory.after_miss())
    return kept if confidence(kept) else lose(track, clock_s)


def accept(track: Track, sdf: np.ndarray, features: FeaturePyramid, presence: float, error_px: float = 0) -> Track:
    """The track at a new mask, believed as far as SAM's presence logit and the templates allow."""
    templates = track.appearance.templates
    assert templates is not None
    if sdf.max() <= 0:
        return track.restarted(None)
    track = track.restarted(sdf, quality(templates.similarity_to_annotation(features, sdf), presence), error_px)
    return replace(track, similarity=templates.similarity(features, sdf), agreement=1.0)


def lose(track: Track, clock_s: float) -> Track:
    """What was learnt of an object in its last moments is forgotten, since that may have been something else."""
    head, templates, memory = track.appearance
    assert templates is not None
    if track.sdf is not None:
        memory, head = memory.after_loss(clock_s), head and student.forget_updates(head)
    return track.restarted(None).learnt(head=head, templates=templates.after_loss(), memory=memory.after_miss())


def _is_sure(prediction: Prediction, track: Track) -> bool:
    """Whether SAM is sure of its mask, or at least surer than the tracker is of the one that it still shows."""
    return prediction.iou > min(SURE_IOU, confidence(track) or SURE_IOU)


def _is_recognised(found: Track, prediction: Prediction, features: FeaturePyramid) -> bool:
    """With no flow to lead to a mask, it must clearly match the templates, and SAM or the student must agree."""
    if found.sdf is None or found.similarity <= CLEAR_MATCH:
        return False
    head = found.appearance.head
    return prediction.presence > PRESENT or bool(head and student.agreement(head, features, found.sdf) > SUPPORTED)


def _spills(prediction: Prediction, offered: np.ndarray, track: Track) -> bool:
    """Once such a mask is in SAM's memory, SAM would draw it on every frame."""
    if track.sdf is None or not confidence(track) or _is_sure(prediction, track):
        return False
    return bool(np.count_nonzero(offered > 0) > SPILL * np.count_nonzero(track.sdf > 0))


def _blend(prior: np.ndarray, offered: np.ndarray, sharpness: np.ndarray, weight: float, sure: bool) -> np.ndarray:
    """Moves the tracker's outline towards SAM's, most where SAM sees a sharp edge."""
    odds = weight / (1.0001 - weight) * np.maximum(sharpness, weight) ** 2
    radii = abs(offered - prior) / (radius_px(offered) * max(offered.shape) / GRID_PX)
    smeared = np.clip((radii - SMEAR_RADII[0]) / (SMEAR_RADII[1] - SMEAR_RADII[0]), 0, 1) * sure
    return prior + np.maximum(odds / (1 + odds), smeared) * (offered - prior)
