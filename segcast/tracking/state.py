"""What passes between the two lanes. All of it is immutable, so neither lane needs a lock."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from segcast.engine.fitting import Progress
from segcast.prompters import flow
from segcast.prompters.geometry import (
    FIELD_LIMIT_PX,
    Size,
    Window,
    carry_field,
    chain,
    field_of,
    fitted,
    labels_of,
    resize,
)

FIELD_GRID_PX = 512
"""The longer side of the grid that shapes are kept on."""
BROKEN_LIKENESS = 0.5
"""Below this, flow has lost the object. Real jumps stay above 0.75, and unrelated pictures fall below 0.4."""


@dataclass(frozen=True, eq=False)
class Picture:
    rgb: np.ndarray

    @property
    def size(self) -> Size:
        return self.rgb.shape[0], self.rgb.shape[1]

    @property
    def field_size(self) -> Size:
        return fitted(self.size, FIELD_GRID_PX)

    @cached_property
    def grey(self) -> np.ndarray:
        return flow.grey_of(self.rgb)

    def field_of(self, mask: np.ndarray) -> np.ndarray:
        """A mask of this picture as a field on its grid."""
        scale = self.field_size[1] / self.size[1]
        field = resize(field_of(mask, FIELD_LIMIT_PX / scale), self.field_size) * np.float32(scale)
        # An object thinner than a cell of the grid keeps its best cells.
        return field + np.float32(max(0.0, 0.25 - field.max()))

    def crop(self, window: Window, size: Size | None) -> np.ndarray:
        """A window of the field grid, cut from the full picture and stretched to `size`."""
        across, down = self.size[1] / self.field_size[1], self.size[0] / self.field_size[0]
        rows = slice(round(window.y * down), round((window.y + window.height) * down))
        part = self.rgb[rows, round(window.x * across) : round((window.x + window.width) * across)]
        return resize(part, size) if size else part


@dataclass(frozen=True, eq=False)
class Anchor:
    """An object as the user marked it."""

    picture: Picture
    mask: np.ndarray

    @cached_property
    def field(self) -> np.ndarray:
        return self.picture.field_of(self.mask)


@dataclass(frozen=True)
class Track:
    """One object on one frame."""

    anchor: Anchor | None
    field: np.ndarray | None = None
    """None while it is lost."""
    confidence: float = 0.0
    variance: float = 0.0
    """Flow's error that no model answer has corrected yet."""
    memory: Any = None
    """The model's own notes on it."""


@dataclass(frozen=True)
class Drift:
    """All that flow has seen since some frame."""

    warp: np.ndarray | None = None
    variances: dict[int, float] = field(default_factory=dict)
    broken: frozenset[int] = frozenset()
    """The objects that flow could not follow."""

    def then(self, motion: flow.Motion, labels: Iterable[int]) -> "Drift":
        evidence = {label: motion.evidence(label) for label in labels}
        return Drift(
            chain(self.warp, motion.warp),
            {label: self.variances.get(label, 0) + own.variance for label, own in evidence.items()},
            self.broken | {label for label, own in evidence.items() if own.likeness < BROKEN_LIKENESS},
        )

    def carry(self, label: int, track: Track) -> Track:
        """The track as flow expects it now."""
        moved = None if track.field is None or label in self.broken else carry_field(track.field, self.warp)
        if moved is None or moved.max() <= 0:
            return Track(track.anchor, memory=track.memory)
        return Track(track.anchor, moved, track.confidence, track.variance + self.variances.get(label, 0), track.memory)


@dataclass(frozen=True)
class Job:
    frame: int
    epoch: int
    picture: Picture
    tracks: dict[int, Track]
    """As the previous answer left them."""
    drift: Drift
    """From that answer's frame to this one."""
    learnt: dict[Anchor, Any]
    """What fitting has made of the annotations so far."""


@dataclass(frozen=True)
class Answer:
    frame: int
    epoch: int
    tracks: dict[int, Track]
    labels: np.ndarray

    @classmethod
    def of(cls, job: Job, tracks: dict[int, Track]) -> "Answer":
        """Draws the tracks at the frame's size. On its own picture, an annotation stays exactly as it was drawn."""
        exact = {label: own.anchor for label, own in tracks.items() if own.anchor and own.anchor.picture is job.picture}
        fields = {label: own.field for label, own in tracks.items() if own.field is not None and label not in exact}
        labels = labels_of(fields, job.picture.size)
        for label, anchor in exact.items():
            labels[anchor.mask] = label
        return cls(job.frame, job.epoch, tracks, labels)


class Model(Protocol):
    """The slow half of a mode. Neither method changes anything, so they can run beside the fast lane."""

    def infer(self, job: Job) -> Answer: ...

    def fit(self, tracks: dict[int, Track], progress: Progress) -> dict[Anchor, Any]: ...
