"""Gives a segmenter all that a plan knows before the first frame."""

import ctypes
import itertools
import platform
from typing import TYPE_CHECKING

import numpy as np

from segcast import labels
from segcast.engine.fitting import Progress
from segcast.engine.profile import Profile
from segcast.errors import InputError
from segcast.segmenter import Segmenter
from segcast.stream.keyframes import KeyFrames
from segcast.tracking.picture import Picture

if TYPE_CHECKING:
    from segcast.stream.session import Plan


def prepare(
    segmenter: Segmenter, plan: "Plan", profile: Profile | None, first: np.ndarray, progress: Progress
) -> KeyFrames:
    """Returns the annotations that wait for later frames."""
    tracking = plan.settings.mode == "track"
    keys = KeyFrames(plan.annotations if tracking and not plan.references else ())
    segmenter.crop = plan.crop
    segmenter.reset()
    if plan.every_frame:
        keys.track_back(segmenter, plan.source)
    segmenter.advance(picture := Picture(first), 0)
    segmenter.spacing = plan.spacing
    if tracking:
        keys.mark(segmenter, picture, 0)
        for rgb, annotation in zip(plan.references, plan.annotations, strict=False):
            segmenter.annotate(labels.masks(annotation.labels), Picture(rgb), annotation.names)
    elif profile:
        segmenter.use(profile)
    else:
        pictures = plan.references or [_frame(plan, own.frame) if own.frame else first for own in plan.annotations]
        names = dict(itertools.chain.from_iterable(own.names.items() for own in plan.annotations))
        segmenter.teach(
            [(rgb, own.labels) for rgb, own in zip(pictures, plan.annotations, strict=True)], names, progress
        )
    if not plan.every_frame:
        segmenter.settle(fit=False)
    if platform.libc_ver()[0] == "glibc":  # It would keep all that loading and fitting have freed.
        ctypes.CDLL(None).malloc_trim(0)
    return keys


def _frame(plan: "Plan", position: int) -> np.ndarray:
    if frame := next(plan.source.frames(position), None):
        return frame.rgb
    raise InputError(f"frame {position} is annotated, but {plan.source.label} ends before it")
