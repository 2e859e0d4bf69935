"""The control channel's messages. docs/wire.md describes each field."""

from typing import Annotated

from msgspec import Meta, Struct

from segcast.wire.marks import Mark, Name, Point
from segcast.wire.results import Result
from segcast.wire.rle import Rle

MAX_BYTES = 2**20
RULES = {"name": "a name must have 1 to 100 characters", "mm": "the distance must be more than 0 and under 10,000 mm"}
"""For the fields that people type."""


class Request(
    Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="op", tag=str.lower
):
    run: str | None = None
    """If given, any other run refuses the request."""


class Status(Request, frozen=True):
    pass


class Pin(Request, frozen=True):
    """Keeps a recent frame, or the newest, for as long as the user needs to mark it."""

    frame: int | None = None


class Preview(Request, frozen=True):
    frame: int
    mark: Mark
    quick: bool = False
    """A rougher outline, in half the time or less."""


class Annotate(Request, frozen=True):
    frame: int
    marks: tuple[Mark, ...]


class Correct(Request, frozen=True):
    """As Annotate, for an object that must already exist."""

    frame: int
    mark: Mark


class Absent(Request, frozen=True):
    """Says that an object is not on a frame."""

    frame: int
    id: int


class Rename(Request, frozen=True):
    id: int
    name: Name


class Drop(Request, frozen=True, tag="remove"):
    id: int


class Reset(Request, frozen=True):
    pass


class Undo(Request, frozen=True):
    """Takes back the last edit, as far back as the last take."""


class Redo(Request, frozen=True):
    """Makes again the edit that was undone last."""


class Erase(Request, frozen=True):
    """Deletes an object's drawing, or its Not here, from one frame."""

    id: int
    position: int
    """The frame's place in a file, or its number on a live source."""


class EraseCaliper(Request, frozen=True, tag="erase_caliper"):
    id: int


class Record(Request, frozen=True):
    on: bool


class Calibrate(Request, frozen=True):
    start: Point
    end: Point
    mm: Annotated[float, Meta(gt=0, lt=10_000)]
    frame: int | None = None


class PlaceCaliper(Request, frozen=True, tag="caliper"):
    frame: int
    start: Point
    end: Point


class Take(Request, frozen=True):
    name: Name
    frame: int | None = None
    revision: int | None = None
    """That of the result which the user saw. By default, the frame's latest."""


class Reference(Request, frozen=True):
    frame: int


class Pause(Request, frozen=True):
    on: bool


class Seek(Request, frozen=True):
    position: Annotated[int, Meta(ge=0)]


class Next(Request, frozen=True):
    """Under `segcast annotate`: goes on to the next clip, or to the one at this place in the state's list."""

    clip: Annotated[int, Meta(ge=0)] | None = None


class Track(Request, frozen=True):
    """Tracks a file's objects on every frame from a position to its end, or back to its start."""

    position: Annotated[int, Meta(ge=0)]
    back: bool = False


class Halt(Request, frozen=True):
    """Stops tracking. What has been tracked stays."""


class Timeline(Request, frozen=True):
    pass


class Suggest(Request, frozen=True):
    """Asks which frame of a file most needs a look, besides those that have had one."""

    besides: tuple[int, ...] = ()


class Learn(Request, frozen=True):
    """Scene mode: learns the classes from the frames that have been drawn on."""


class Approve(Request, frozen=True):
    """Says that a person has looked through a file's masks and passed them, or takes that back."""

    on: bool = True


AnyRequest = (
    Status | Pin | Preview | Annotate | Correct | Absent | Rename | Drop | Reset | Record | Calibrate | PlaceCaliper
    | Undo | Redo | Erase | EraseCaliper | Take | Reference | Pause | Seek | Next | Track | Halt | Timeline | Suggest
    | Learn | Approve
)  # fmt: skip


class Entry(Struct, frozen=True):
    """A clip of `segcast annotate`."""

    name: str
    frames: int | None
    """Those that are drawn on, if that is known."""
    file: str | None = None
    """Where its drawings are."""
    problem: str | None = None
    approved: bool = False
    confidence: float | None = None
    """In a batch's queue: that of its least sure object, or 0 if nothing was found."""


class Lane(Struct, frozen=True):
    """One object along a file."""

    id: int
    name: str
    drawn: tuple[int, ...]
    absent: tuple[int, ...]
    """Those of the drawn positions on which it is said not to be."""
    confidence: tuple[float | None, ...]
    """The lowest in each of equal parts of the played frames: 0 if it is lost, and None if it has no result."""
    flagged: tuple[int, ...] = ()
    """The numbers of the parts in which a mask has a flag that casts doubt on it."""


class State(Struct, frozen=True):
    source: str
    mode: str
    backend: str
    position: int | None
    """The newest frame's place in a file, and None for a live source."""
    count: int | None
    paused: bool
    recording: bool | None
    """None when the run has no output folder."""
    takes: int
    annotating: bool
    undoable: int = 0
    redoable: int = 0
    calipers: tuple[int, ...] = ()
    """The ids of the objects that have one."""
    reviewable: bool = False
    start: int = 0
    """A file's first position that is played."""
    progress: tuple[int, int] | None = None
    """Of tracking in frames, or of learning in percent: what is done, and the whole."""
    waiting_s: float = 0
    """How long the model's next answer has been waited for."""
    take_names: tuple[str, ...] = ()
    clips: tuple[Entry, ...] = ()
    clip: int | None = None
    crop: tuple[int, int, int, int] | None = None
    picture: str | None = None
    """In a folder of images, the present one's name."""
    disk_error: str | None = None
    """Why the output folder lacks something, while it does."""
    searching: bool = False
    """Whether an object of a library is being looked for."""
    approved: bool = False


class Reply(Struct, frozen=True, omit_defaults=True):
    error: str | None = None
    state: State | None = None
    result: Result | None = None
    """The named frame's objects."""
    ids: tuple[int, ...] = ()
    """Of the objects that were marked."""
    mask: Rle | None = None
    picture_png: bytes | None = None
    mask_png: bytes | None = None
    lanes: tuple[Lane, ...] = ()
    position: int | None = None
    edit: str | None = None
    """What was undone or redone, such as "the caliper on gum"."""


def fault(error: Exception) -> str:
    """Why a request could not be decoded."""
    return RULES.get(str(error).rpartition(".")[2].rstrip("`"), f"malformed request: {error}")
