"""What passes between the two lanes. All of it is immutable, so neither lane needs a lock."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from torch import Tensor

from segcast.engine.fitting import Progress
from segcast.prompters import edges, lines
from segcast.prompters.edges import Edges
from segcast.prompters.geometry import Window
from segcast.tracking.memory import Memory
from segcast.tracking.picture import Picture
from segcast.tracking.student import Head, View
from segcast.tracking.template_bank import TemplateBank


@dataclass(frozen=True, eq=False)
class Keyframe:
    """An object as the user marked it."""

    picture: Picture
    mask: np.ndarray
    curve: bool = False

    @cached_property
    def field(self) -> np.ndarray:
        return self.picture.sdf_of(self.mask)

    @cached_property
    def box(self) -> Window:
        """On the field's grid."""
        return Window.around(self.field > 0)

    @cached_property
    def edges(self) -> Edges | None:
        grey = self.picture.fine
        return edges.along(grey, self.line) if self.curve else edges.around(grey, self.field)

    @cached_property
    def line(self) -> np.ndarray:
        return line_of(self.field)


def line_of(field: np.ndarray) -> np.ndarray:
    return lines.centre_line(edges.outline(field, 8 * lines.POINTS)[0])[0]


Learnt = dict[Keyframe, Tensor | None]
"""The adapter that fitting has made of each annotation, or None where it gained nothing."""


@dataclass(frozen=True)
class Track:
    """One object on one frame. Errors are an outline's, in pixels of the flow grid."""

    anchor: Keyframe | None
    field: np.ndarray | None = None
    """Where it is thought to be, or None if nowhere. It is published only with enough confidence."""
    quality: float = 0.0
    """How far the last answer was believed, 0..1."""
    age_s: float = 0.0
    """How long ago that was."""
    error_px: float = 0.0
    """The likely error that no answer has corrected yet."""
    unseen_px: float = 0.0
    """Flow's likely error since the student last looked."""
    resemblance: float = 1.0
    """Of what the field covers to the gallery, when the student last looked."""
    agreement: float = 1.0
    """The Dice between the field and what the student saw there, when it last looked."""
    held: bool = False
    """Whether most of the outline lies on the edges that it was drawn along. Nothing else then places it better."""
    head: Head | None = None
    trail: np.ndarray | None = None
    """Where the student saw it lately."""
    gallery: TemplateBank | None = None
    rival: np.ndarray | None = None
    """The field of a look-alike that has been offered for it."""
    memory: Memory = Memory()  # noqa: RUF009
    drawn_on: Picture | None = None
    """The picture on which a person has placed it, or said that it is absent."""
    line: np.ndarray | None = None
    """A curve's own points, from which its field is drawn. None until they are taken from a new field."""
    earlier: tuple[Keyframe, ...] = ()
    """Drawings before the anchor that still count, newest first."""

    @property
    def is_curve(self) -> bool:
        return self.anchor is not None and self.anchor.curve

    @property
    def anchors(self) -> tuple[Keyframe, ...]:
        return (self.anchor, *self.earlier) if self.anchor else ()

    def placed(self, field: np.ndarray | None, quality: float = 0, error_px: float = 0) -> "Track":
        """The track started afresh from a field, with all that has been learnt of the object."""
        return replace(
            self,
            field=field,
            quality=quality,
            age_s=0,
            error_px=error_px,
            unseen_px=0,
            trail=None,
            line=None,
            held=False,
        )

    def is_drawn_on(self, picture: Picture) -> bool:
        return self.drawn_on is picture


@dataclass(frozen=True)
class Job:
    frame: int
    epoch: int
    picture: Picture
    view: View | None
    """The student's, if it has looked at the picture."""
    tracks: dict[int, Track]
    """As the fast lane has them on the picture."""
    learnt: Learnt


@dataclass(frozen=True)
class Answer:
    frame: int
    epoch: int
    tracks: dict[int, Track]


class Model(Protocol):
    """The slow half of a mode. Neither method changes anything, so they can run beside the fast lane."""

    def infer(self, job: Job) -> Answer: ...

    def fit(self, tracks: dict[int, Track], progress: Progress) -> Learnt: ...
