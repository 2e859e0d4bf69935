"""The messages that segcast publishes. docs/wire.md describes each field."""

import io
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType

from segcast.wire.marks import Point
from segcast.wire.rle import Rle

VERSION = 1
FeedState = Literal["live", "frozen", "disconnected", "ended"]
Origin = Literal["drawn", "imported", "tracked", "interpolated"]
Kind = Literal["area", "curve", "landmark"]
Flag = Literal["clipped", "stale", "fragmented", "stretched", "unlike", "scale_changed"]
FrameId = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | Annotated[str, Meta(max_length=100)]
Millimetres = Annotated[float, Meta(gt=0, lt=1000)]


class Spacing(Struct, frozen=True):
    """The size of a pixel, and who said so."""

    x_mm: Millimetres
    y_mm: Millimetres
    origin: str = "user"
    strips: tuple[tuple[int, int, int, int], ...] | UnsetType = UNSET
    """The x, y, width and height of each part of the picture where it does not hold, such as an M-mode strip."""


class Measures(Struct, frozen=True):
    """Lengths are in `unit`, the area in its square. The centroid is from the picture's top left corner."""

    unit: Literal["mm", "px"]
    area: float
    perimeter: float
    long_axis: float
    mean_thickness: float
    centroid_x: float
    centroid_y: float
    length: float = 0


class Reading(Struct, frozen=True):
    """Where a caliper crosses an object's outline, and the thickness between, in the unit of its measures."""

    start: tuple[float, float]
    end: tuple[float, float]
    thickness: float


class Section(Struct, frozen=True):
    """A layer's thickness at a distance along it from a landmark. There is no reading past the layer's end."""

    distance: float
    reading: Reading | None


class Beat(Struct, frozen=True):
    """From the end of diastole to the end of systole. Frames are numbered as in the output folder."""

    ed_frame: int
    es_frame: int
    ed_volume: float
    es_volume: float
    ejection_fraction: float
    unit: Literal["mL", "px3"]


class Heart(Struct, frozen=True):
    """The ejection fraction so far in percent, or the reason why there is none, and the last beats."""

    ejection_fraction: float | None
    reason: str | None
    beats: tuple[Beat, ...]
    limits: tuple[float, float] | None = None
    trace_at: int | None = None
    """The end of systole at which a second tracing would settle the figure, numbered as a beat's frames are."""


class Object(Struct, frozen=True):
    id: int
    name: str
    state: Literal["tracked", "lost"]
    confidence: float
    mask: Rle
    measures: Measures | None = None
    caliper: Reading | None = None
    serial: int = 0
    drawn: bool = False
    curve: bool = False
    heart: Heart | None = None
    origin: Origin = "tracked"
    """`drawn` is true exactly where this is "drawn"."""
    flags: tuple[Flag, ...] = ()
    landmark: bool = False
    points: tuple[Point, ...] = ()
    """A curve's points, or a landmark's one."""
    thickness_at: tuple[Section, ...] = ()
    velocity: tuple[float, float] | None = None
    """Of its centroid, in the unit of its measures a second."""

    @property
    def kind(self) -> Kind:
        return "landmark" if self.landmark else "curve" if self.curve else "area"


class Health(Struct, frozen=True):
    """How a run is doing, as a message leaves it."""

    fps: float
    latency_ms: float
    dropped: int
    answer_age_s: float | None
    """Since the model's last answer was taken in."""
    frame_age_s: float
    stalled: bool
    """Whether the next frame is overdue."""


class Result(Struct, kw_only=True, dict=True):
    version: int = VERSION
    run: str
    frame: int | None
    position: int | None = None
    revision: int = 0
    size: tuple[int, int]
    source_time: float | None = None
    source_id: FrameId | None = None
    captured_at: float
    feed: FeedState = "live"
    model_frame: int | None = None
    objects: tuple[Object, ...] = ()
    spacing: Spacing | None = None
    error: str | None = None
    zoom: float = 1.0
    health: Health | None = None

    @cached_property
    def jpeg(self) -> bytes | None:
        """The frame, if a `Subscriber` was asked for pictures."""
        return None

    @cached_property
    def picture(self) -> np.ndarray | None:
        """The same as (H, W, 3) uint8 RGB."""
        from PIL import Image

        return np.array(Image.open(io.BytesIO(self.jpeg)).convert("RGB")) if self.jpeg else None

    @cached_property
    def labels(self) -> np.ndarray:
        """(H, W) uint8: each object's id on its pixels, and 0 elsewhere. Where masks overlap, the smaller is on top."""
        labels = np.zeros(self.size, np.uint8)
        for found in sorted(self.objects, key=lambda found: -found.mask.area()):
            labels[found.mask.decode()] = found.id
        return labels


class Jpeg(Struct, frozen=True):
    run: str
    frame: int
    jpeg: bytes
