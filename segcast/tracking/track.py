"""One object's state, and what the tracker and the model send each other. All is immutable, so neither needs a lock.

A mask is kept as a signed distance field, `sdf`. Errors are an outline's, in pixels of the flow grid.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from segcast.prompters import edges, lines
from segcast.prompters.anchors import Anchor
from segcast.prompters.attachment import Attachment, attachments
from segcast.prompters.centre_lines import centre_line
from segcast.prompters.curves import Curve
from segcast.prompters.edges import Edges
from segcast.prompters.geometry import Window, regridded_points
from segcast.prompters.layers import Layer
from segcast.prompters.sightings import Sighting
from segcast.tracking.memory import Memory
from segcast.tracking.picture import Picture
from segcast.tracking.student import FeaturePyramid, Head
from segcast.tracking.template_bank import TemplateBank
from segcast.wire import Kind


@dataclass(frozen=True, eq=False)
class Keyframe:
    """An object as the user drew it on a picture. An empty mask is a Not here."""

    picture: Picture
    mask: np.ndarray
    kind: Kind = "area"
    encloses: frozenset[int] = frozenset()
    """The ids of the objects that were drawn inside this one. They are cut out of `mask`, and tracked by themselves."""
    moved_from: "tuple[Keyframe, np.ndarray] | None" = None
    """If the scan has been flipped or rescaled since: the drawing as it was made, and the matrix from that to this."""
    alternatives: "tuple[Keyframe, ...]" = ()
    """The object on its other reference pictures."""
    score: float = 1.0
    """Its likely Dice, if a model made it. The confidence of each mask that is followed from it is scaled by this."""

    @cached_property
    def sdf(self) -> np.ndarray:
        if self.kind == "landmark":
            return lines.surroundings(self.line[0], self.picture.sdf_size)
        return self.picture.sdf_of(self.mask)

    @cached_property
    def box(self) -> Window:
        return Window.around(self.sdf > 0)

    @cached_property
    def edges(self) -> Layer | Edges | None:
        return Layer.of(self.picture.fine, self.sdf) or edges.around(self.picture.fine, self.sdf)

    @cached_property
    def curve(self) -> Curve:
        return Curve.of(self.picture.fine, self.line)

    @cached_property
    def anchor(self) -> Anchor:
        return Anchor.at(self.picture.fine, self.line[0])

    @cached_property
    def attachments(self) -> list[Attachment]:
        return attachments(self.picture.fine, self.sdf) if self.kind == "area" else []

    @cached_property
    def line(self) -> np.ndarray:
        if self.kind == "landmark":
            return regridded_points(lines.place_of(self.mask)[None], self.picture.size, self.picture.sdf_size)
        return centre_line(self.sdf > 0).points


class Seat(NamedTuple):
    """Where a landmark lies at the end of a layer."""

    layer: Keyframe
    end: int
    share: float
    """Of the way across that end."""
    offset: np.ndarray


class Appearance(NamedTuple):
    """All that has been learnt of an object's look. It is empty until the model has seen the annotation."""

    head: Head | None = None
    templates: TemplateBank | None = None
    memory: Memory = Memory()


class Evidence(NamedTuple):
    """What the networks last said of a mask. The defaults are those of a fresh drawing."""

    to_annotation: float = 1.0
    to_templates: float = 1.0
    """Cosines of the student's features under the mask with the annotation's, and with the best earlier ones."""
    resolved: float = 1.0
    """Up to 1: how well the mask fills those features' cells, against its annotation. A slit's are mostly wall.
    Tissue under colour flow does not count."""
    scene: float = 1.0
    """How much of the newest template's whole picture is in this one."""
    agreement: float = 1.0
    """The mask's Dice with what the student sees unaided."""
    contrast: float = 1.0
    first_contrast: float = 1.0
    """How the mask stands out from its surroundings to the student, and to one that knows only the annotation."""
    brightness: float = 1.0
    """The share that it keeps of the annotation's step in brightness to its surroundings, as of a lumen to its wall."""
    correlation: float = 1.0
    """The cosine of SAM's own features under the mask with the annotation's."""
    presence: float = 10.0
    """SAM's logit for the object being there, when it was last asked with no prompt."""
    iou: float = 1.0
    """The running mean of SAM's estimates of its own masks' IoU."""
    overlap: float = 1.0
    """The mask's Dice with SAM's."""
    seconded: float = 1.0
    """Its Dice with the one that SAM finds from the annotation alone. 1 if it was too like the annotation to ask."""


@dataclass(frozen=True)
class Track:
    keyframes: tuple[Keyframe, ...] = ()
    """The drawings that still count, newest first. A class of scene mode has none."""
    sdf: np.ndarray | None = None
    """The best guess of where the object is, which is followed even while it is lost. None if there is none."""
    evidence: Evidence = Evidence()  # noqa: RUF009
    score: float = 1.0
    """The guess's likely Dice."""
    lost: bool = False
    unchecked: bool = False
    """Whether flow has failed since the student last looked, so that the evidence is of another place."""
    age_s: float = 0.0
    """The time since the model last placed it."""
    error_px: float = 0.0
    """The likely error that no measurement has corrected yet."""
    flow_error_px: float = 0.0
    """Flow's likely error since the student last redrew the outline."""
    on_edges: bool = False
    """Whether most of the outline lies on the edges that it was drawn along. Nothing else then places it better."""
    line: np.ndarray | None = None
    """A curve's or a landmark's own points, or a layer's two sides, from which its mask is drawn. None until they are
    taken from a new mask."""
    anchor: Anchor | None = None
    """What has lately been around a landmark."""
    sighting: Sighting | None = None
    seen_s: float = -math.inf
    searched_s: float = -math.inf
    """Where and when a landmark last had a place, and when it was last searched for."""
    seat: Seat | None = None
    trail: np.ndarray | None = None
    """The student's distances to where the object was lately."""
    distractor: np.ndarray | None = None
    """The sdf of something that was offered for the object and refused. Flow follows it too."""
    rejected: np.ndarray | None = None
    """The prototype of what was being followed when the user said Not here."""
    appearance: Appearance = Appearance()  # noqa: RUF009
    drawn_on: Picture | None = None
    """The picture on which a person has drawn it, or said Not here."""
    revision: int = 0
    """It changes with each edit of this object. A measurement of another revision is out of date."""

    @property
    def keyframe(self) -> Keyframe:
        return self.keyframes[0]

    @property
    def kind(self) -> Kind:
        return self.keyframe.kind if self.keyframes else "area"

    @property
    def points(self) -> np.ndarray:
        """Of a curve or a landmark that has a mask: its own, or else those of that mask."""
        assert self.sdf is not None
        if self.line is not None:
            return self.line
        return lines.place_of(self.sdf > 0)[None] if self.kind == "landmark" else centre_line(self.sdf > 0).points

    @property
    def confidence(self) -> float:
        """The score of a mask that is published, and else 0."""
        return 0.0 if self.sdf is None or self.lost or self.unchecked else self.score

    def restarted(self, sdf: np.ndarray | None, error_px: float = 0) -> "Track":
        """The track at a new mask, or at none, with no history of motion. Its appearance stays."""
        history: dict[str, Any] = {"age_s": 0, "flow_error_px": 0, "trail": None, "line": None, "on_edges": False}
        return replace(self, sdf=sdf, error_px=error_px, unchecked=False, **history)

    def witnessed(self, **evidence: float) -> "Track":
        return replace(self, evidence=self.evidence._replace(**evidence))

    def learnt(self, **parts: Any) -> "Track":
        return replace(self, appearance=self.appearance._replace(**parts))

    def corrected(self, measurement: "Measurement") -> "Track":
        fields = measurement._asdict()
        return replace(self.restarted(None) if fields.pop("fresh") else self, **fields)


class Measurement(NamedTuple):
    """What the model says of one object on the frame of a request. The fields are a Track's."""

    fresh: bool
    """Whether the model placed the object. If not, flow's mask stands, with new evidence."""
    sdf: np.ndarray | None
    line: np.ndarray | None
    error_px: float
    evidence: Evidence
    lost: bool
    unchecked: bool
    distractor: np.ndarray | None
    appearance: Appearance

    @classmethod
    def of(cls, prior: Track, fused: Track) -> "Measurement":
        return cls(fused.age_s < prior.age_s, *(getattr(fused, name) for name in cls._fields[1:]))


Adapters = dict[Keyframe, Any]
"""The weights that fitting has made for each annotation, or None where it gained nothing."""
Progress = Callable[[float], None]


class Request(NamedTuple):
    """Asks the model to measure the objects on one frame."""

    frame: int
    picture: Picture
    features: FeaturePyramid | None
    """The student's, if it has run on the picture."""
    tracks: dict[int, Track]
    adapters: Adapters


class Model(Protocol):
    """The slow half of a mode. Its methods change nothing, so they can run on another thread than the tracker."""

    def measure(self, request: Request) -> dict[int, Measurement]: ...

    def fit(self, tracks: dict[int, Track], progress: Progress) -> Adapters: ...
