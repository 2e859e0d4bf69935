"""Fuses SAM's mask with the tracker's, by how far each can be trusted on this frame."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from segcast.prompters.flow import GRID_PX, radius_px
from segcast.prompters.geometry import dice
from segcast.tracking.appearance import train
from segcast.tracking.distractors import split_distractors
from segcast.tracking.keyframes import SAME_OBJECT
from segcast.tracking.student import FeaturePyramid
from segcast.tracking.track import Track

SURE_IOU = 0.6
"""From this estimate of its own IoU on, SAM's mask is taken even where flow does not support it."""
SPILL = 2.0
"""An unsure mask that is this many times as large as a believed one has run into the tissue around, and is ignored."""
IOU_SHARE = 0.35
"""The newest answer's share in the running mean of SAM's estimates, since one alone is noisy."""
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

Judge = Callable[[Track], Track]
"""Gathers the networks' evidence on a track's mask, and scores it."""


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


def fuse(track: Track, prediction: Prediction, features: FeaturePyramid, trust: float, judge: Judge) -> Track:
    """Blends the two masks if they show one thing. If not, SAM's is taken where it is sure and has the smaller error.

    The score does not choose between them, since the student vouches for whatever it has drawn itself.
    """
    prior, memory, offered = track.sdf, track.appearance.memory, None
    if prediction.visible:
        offered, distractor = split_distractors(prediction.sdf, track, features)
        track, offered = replace(track, distractor=distractor), offered if offered.max() > 0 else None
    overlap = 0.0 if prior is None or offered is None else dice(prior > 0, offered > 0)
    track = track.witnessed(
        presence=track.evidence.presence if prediction.prompted else prediction.presence,
        iou=track.evidence.iou + IOU_SHARE * (prediction.iou - track.evidence.iou),
    )
    kept = judge(track.witnessed(overlap=overlap).learnt(memory=memory.after_miss()))
    if offered is None or _spills(prediction, offered, track):
        return kept
    track = track.learnt(memory=replace(memory, misses=0, prompted=prediction.prompted))
    trust *= float(np.clip(track.age_s / FRESH_S, 0.1, 1))
    sam_error_px = (1.02 - min(1.0, prediction.iou)) * radius_px(offered) / trust**0.5
    weight = 1.0 if prior is None else 1 / (1 + (sam_error_px / (track.error_px + 1e-6)) ** DECISIVE)
    if prior is not None and overlap > SAME_OBJECT:
        sdf = _blend(prior, offered, prediction.sharpness, weight, prediction.iou > SURER_IOU)
        found = track.restarted(sdf, CARRIED_OVER * (1 - weight) * track.error_px)
        return judge(train(found.witnessed(overlap=dice(sdf > 0, offered > 0)), features))
    if (weight > 0.5 or not kept.confidence) and (_is_sure(prediction, kept) or overlap > SAME_OBJECT / 2):
        return judge(train(track.restarted(offered).witnessed(overlap=1.0), features))
    return kept


def _is_sure(prediction: Prediction, track: Track) -> bool:
    """Whether SAM is sure of its mask, or at least surer than the tracker is of the one that it still shows."""
    return prediction.iou > min(SURE_IOU, track.confidence or SURE_IOU)


def _spills(prediction: Prediction, offered: np.ndarray, track: Track) -> bool:
    """Once such a mask is in SAM's memory, SAM would draw it on every frame."""
    if track.sdf is None or not track.confidence or _is_sure(prediction, track):
        return False
    return bool(np.count_nonzero(offered > 0) > SPILL * np.count_nonzero(track.sdf > 0))


def _blend(prior: np.ndarray, offered: np.ndarray, sharpness: np.ndarray, weight: float, sure: bool) -> np.ndarray:
    """Moves the tracker's outline towards SAM's, most where SAM sees a sharp edge."""
    odds = weight / (1.0001 - weight) * np.maximum(sharpness, weight) ** 2
    radii = abs(offered - prior) / (radius_px(offered) * max(offered.shape) / GRID_PX)
    smeared = np.clip((radii - SMEAR_RADII[0]) / (SMEAR_RADII[1] - SMEAR_RADII[0]), 0, 1) * sure
    return prior + np.maximum(odds / (1 + odds), smeared) * (offered - prior)
