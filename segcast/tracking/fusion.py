"""Fuses SAM's mask with the tracker's, by how far each can be trusted on this frame."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from segcast.prompters.flow import radius_px
from segcast.prompters.geometry import dice
from segcast.tracking.appearance import train
from segcast.tracking.distractors import split_distractors
from segcast.tracking.keyframes import SAME_OBJECT
from segcast.tracking.student import FeaturePyramid
from segcast.tracking.track import Track

SURE_IOU = 0.6
"""From this estimate of its own IoU on, SAM's mask is taken even where flow does not support it."""
IOU_SHARE = 0.35
"""The newest answer's share in the running mean of SAM's estimates, since one alone is noisy."""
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
    missed = track.witnessed(overlap=overlap).learnt(memory=memory.after_miss())
    if offered is None:
        return judge(missed)
    track = track.learnt(memory=replace(memory, misses=0, prompted=prediction.prompted))
    sam_error_px = (1.02 - min(1.0, prediction.iou)) * radius_px(offered) / trust**0.5
    weight = 1.0 if prior is None else 1 / (1 + (sam_error_px / (track.error_px + 1e-6)) ** DECISIVE)
    if prior is not None and overlap > SAME_OBJECT:
        sdf = prior + np.float32(weight) * (offered - prior)
        found = track.restarted(sdf, CARRIED_OVER * (1 - weight) * track.error_px)
        return judge(train(found.witnessed(overlap=dice(sdf > 0, offered > 0)), features))
    kept = judge(missed)
    if (weight > 0.5 or not kept.confidence) and (_is_sure(prediction, kept) or overlap > SAME_OBJECT / 2):
        return judge(train(track.restarted(offered).witnessed(overlap=1.0), features))
    return kept


def _is_sure(prediction: Prediction, track: Track) -> bool:
    """Whether SAM is sure of its mask, or at least surer than the tracker is of the one that it still shows."""
    return prediction.iou > min(SURE_IOU, track.confidence or SURE_IOU)
