"""What every source of frames offers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

import numpy as np

from segcast.errors import InputError
from segcast.pixels import Pixels, whole
from segcast.wire import Spacing

DEFAULT_FPS = 30.0
HELD_BYTES = 200_000_000
"""To go backwards, frames are decoded forwards and held, this many bytes at a time."""
WIDEST_MM = 650
"""A sector of 90 degrees at a depth of 40 cm, with its margins."""


@dataclass(frozen=True)
class Frame:
    pixels: Pixels
    time: float | None
    """Seconds in the source, where it has a clock."""
    name: str | None = None
    spacing: Spacing | None = None
    geometry: dict[str, Any] | None = None
    """Where an OpenIGTLink image lies in space and time."""
    skipped: int = 0
    """Damaged frames just before it. They keep their numbers."""
    id: int | str | None = None
    """Its sender's own."""

    @property
    def rgb(self) -> np.ndarray:
        return whole(self.pixels)

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]


@dataclass(frozen=True)
class Source:
    label: str
    """Safe to print: it holds no password."""
    frames: Callable[[int], Iterator[Frame]]
    """Reads on from a frame number. A live source ignores the number, and connects anew on each call."""
    live: bool = False
    count: int | None = None
    fps: float = DEFAULT_FPS
    stored_size: tuple[int, int] | None = None
    """The size before non-square pixels are stretched. An annotation may have been drawn at it."""
    names: Mapping[str, int] = field(default_factory=dict)
    """For a folder, each picture's position by its name in lower case."""
    start: int = 0
    stop: int | None = None
    """Only the frames from `start`, and before this one, are played."""
    close: Callable[[], None] | None = None
    """For a source whose frames are handed in: ends the wait for the next."""
    fingerprint: str | None = None
    """Tells a file or a folder from any other, whatever it is called."""

    @property
    def pushed(self) -> bool:
        """Whether its frames are handed in. The first then comes only once the run is ready."""
        return self.close is not None

    @property
    def stills(self) -> bool:
        """Whether the frames are files of their own, which need not belong together."""
        return bool(self.names)

    def plays(self, position: int) -> bool:
        return self.start <= position and (self.stop is None or position < self.stop)

    def part(self, start: int, stop: int | None) -> "Source":
        if self.live:
            raise InputError(f"{self.label} is live, and has no frame numbers to choose from")
        if self.count and start >= self.count:
            raise InputError(f"--frames starts at {start}, but {self.label} has {self.count} frames")
        return replace(self, start=start, stop=stop)

    def numbered(self, start: int, frames: Iterable[Frame] | None = None) -> Iterator[tuple[int, Frame]]:
        """A file's frames from `start` on, with their positions."""
        position = start - 1
        for frame in self.frames(start) if frames is None else frames:
            if not self.plays(position := position + 1 + frame.skipped):
                return
            yield position, frame

    def between(self, start: int, stop: int) -> Iterator[tuple[int, Frame]]:
        """A file's frames from one position to another, both included, in either direction."""
        if start <= stop:
            with suppress(EndedEarly):
                yield from takewhile(lambda numbered: numbered[0] <= stop, self.numbered(start))
            return
        at_a_time = max(1, HELD_BYTES // next(self.frames(stop)).rgb.nbytes)
        for end in range(start, stop - 1, -at_a_time):
            held = list(self.between(max(stop, end - at_a_time + 1), end))
            while held:
                yield held.pop()

    def frame_at(self, position: int) -> Frame:
        """A frame that is annotated."""
        with suppress(EndedEarly, StopIteration):
            if not (frame := next(self.frames(position))).skipped:
                return frame
            raise InputError(f"frame {position} is annotated, but {self.label} is damaged there")
        length = f"has {self.count} frames" if self.count and self.count <= position else "ends before it"
        raise InputError(f"frame {position} is annotated, but {self.label} {length}")


@dataclass(frozen=True)
class CaptureMode:
    """What the user asks of a source. None leaves the choice to it."""

    fps: float | None = None
    size: tuple[int, int] | None = None
    """Height and width."""
    pixel_format: str | None = None


class EndedEarly(Exception):
    """A recording holds fewer frames than it declares. Those before were good."""


def indexed(
    label: str, count: int, read: Callable[[int], Frame], times: Sequence[float] | None, fps: float | None
) -> Source:
    """A source whose frames can be read in any order. With no `times`, they come at `fps` and carry no time."""
    rate = (count - 1) / times[-1] if times and times[-1] > 0 else fps or DEFAULT_FPS
    stamps = times or [index / rate for index in range(count)]

    def frames(start: int) -> Iterator[Frame]:
        for index in range(start, count):
            frame = read(index)
            yield Frame(frame.rgb, stamps[index] if times or fps else None, frame.name, frame.spacing)

    return Source(label, frames, count=count, fps=rate)


def spacing_of(x_mm: float, y_mm: float, origin: str) -> Spacing | None:
    """None for what cannot be a measured size: exactly 1 is what writers put when they do not know."""
    return Spacing(x_mm, y_mm, origin) if 0 < x_mm < 1000 and 0 < y_mm < 1000 and (x_mm, y_mm) != (1, 1) else None


def plausible(spacing: Spacing | None, size: tuple[int, ...]) -> Spacing | None:
    """None for a scale that no ultrasound picture can have."""
    return spacing if spacing and max(spacing.y_mm * size[0], spacing.x_mm * size[1]) <= WIDEST_MM else None


def as_rgb(pixels: np.ndarray, low: float = 0, high: float = 255) -> np.ndarray:
    """Grey or colour values of any type, with `low` shown as black and `high` as white."""
    if pixels.dtype != np.uint8 or (low, high) != (0, 255):
        pixels = np.rint(np.clip((np.nan_to_num(pixels) - float(low)) * (255 / (high - low or 1)), 0, 255)).astype(
            np.uint8
        )
    return np.dstack([pixels] * 3) if pixels.ndim == 2 else np.ascontiguousarray(pixels[..., :3])
