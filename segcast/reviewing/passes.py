"""Each drawing has a pass forwards and a pass back, which end at the object's next drawings.

A pass depends on its own drawing alone, so a correction costs two new ones. Only the frames between its neighbours
are put together again.
"""

import bisect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from segcast.project.drawings import Drawings
from segcast.project.registry import Registry
from segcast.project.session import TrackingSession
from segcast.prompters.geometry import dice
from segcast.reviewing.sightings import Sighting, between
from segcast.tracking.confidence import FLOOR
from segcast.tracking.picture import Picture
from segcast.wire import Rle

END = sys.maxsize - 1
"""Stands for a file's last frame, which its header may not tell."""
STRAYED = 0.5
"""The Dice under which a correction's pass is no refinement of an earlier one."""
SENIORITY = 2.0
"""A pass that the user has seen counts this many times one from a correction. It keeps good frames as they were."""


@dataclass(eq=False)
class Pass:
    drawing: Rle
    origin: int
    reached: int
    since: int = 0
    """How many masks all passes had found when it was drawn."""
    found: dict[int, Sighting] = field(default_factory=dict)
    cleared: int | None = None
    """There is no frame after the one that it has reached, up to here."""

    def falls_short(self, stop: int, step: int) -> bool:
        return all(step * (stop - done) > 0 for done in (self.reached, self.cleared) if done is not None)


class Errand(NamedTuple):
    """Passes that go the same way, and so are run as one."""

    origin: int
    """The position of their drawings."""
    start: int
    stop: int
    """The first and the last position to see."""
    passes: dict[int, Pass]
    """By id."""

    def note(self, position: int, sightings: Mapping[int, Sighting]) -> None:
        for label, sighting in sightings.items():
            self.passes[label].found.setdefault(position, sighting)
            self.passes[label].reached = position

    def left(self, last: int) -> int:
        """The frames still to see, in a file whose last is known."""
        return max(abs(min(self.stop, last) - min(made.reached, last)) for made in self.passes.values())

    def finish(self) -> None:
        """The rest of the way has no frames."""
        for done in self.passes.values():
            done.cleared = self.stop


class Passes:
    def __init__(self) -> None:
        self._passes: dict[tuple[int, int, int], Pass] = {}
        """By serial, the drawing's position, and the direction as 1 or -1."""
        self.wanted: dict[int, range] = {}
        """The positions on which each object is to be tracked, by serial."""

    def want(self, drawings: Drawings, first: int, last: int) -> None:
        for serial in drawings.registry.serials.values():
            known = self.wanted.get(serial) or range(first, last + 1)
            self.wanted[serial] = range(min(first, known.start), max(last + 1, known.stop))

    def want_no_more(self) -> None:
        """Than the stretch that has been seen."""
        for serial, wanted in self.wanted.items():
            seen = [at for key, made in self._passes.items() if key[0] == serial for at in made.found if at in wanted]
            self.wanted[serial] = range(min(seen, default=0), max(seen, default=-1) + 1)

    def errands(self, drawings: Drawings) -> list[Errand]:
        """All that is left to do."""
        ways: dict[tuple[int, int, int], dict[int, Pass]] = {}
        for label, serial in drawings.registry.serials.items():
            keys, wanted = drawings.positions(label), self.wanted.get(serial, range(0))
            for before, key, after in zip([-1, *keys], keys, [*keys[1:], END + 1], strict=False):
                for step, stop in ((1, min(after, wanted.stop) - 1), (-1, max(before + 1, wanted.start))):
                    made = self._pass(drawings, serial, key, step)
                    unseen = step == 1 and stop == key and made.cleared is None  # Its own frame, with no way to go.
                    if stop in wanted and (made.falls_short(stop, step) or unseen):
                        ways.setdefault((key, made.reached, stop), {})[label] = made
        return [Errand(*way, passes) for way, passes in ways.items()]

    def sighting(self, drawings: Drawings, label: int, position: int) -> Sighting | None:
        """None where no pass has come, or the object is drawn."""
        serial, keys = drawings.registry.serials[label], drawings.positions(label)
        if position in keys:
            return None
        sides = [
            [self._pass(drawings, serial, key, step) for key in keys[::-step] if step * (position - key) > 0]
            for step in (1, -1)
        ]
        ahead, back = (_best(side, position) for side in sides)
        if not all(sides):
            return ahead or back
        first, second = sides[0][0], sides[1][0]
        lead = (second.origin - position) * SENIORITY ** int(np.sign(second.since - first.since))
        nearness = (position - first.origin) / (position - first.origin + lead)
        ahead = _doubted(ahead, nearness) if _denies(second, first.found.get(second.origin - 1)) else ahead
        back = _doubted(back, 1 - nearness) if _denies(first, second.found.get(first.origin + 1)) else back
        return between(ahead, back, nearness, drawings.registry.is_curve(label))

    def _pass(self, drawings: Drawings, serial: int, key: int, step: int) -> Pass:
        drawing, known = drawings.frames[key][serial].mask, self._passes.get((serial, key, step))
        if not known or known.drawing != drawing:
            known = self._passes[serial, key, step] = Pass(
                drawing, key, key, sum(len(made.found) for made in self._passes.values())
            )
        return known


def _best(passes: list[Pass], position: int) -> Sighting | None:
    """The nearest drawing's, which comes first, unless it has strayed from what an earlier pass is surer of.

    A drawing on an odd frame, as where little of the object shows, would else spoil all the good frames after it.
    """
    if not passes or not (best := passes[0].found.get(position)):
        return None
    standing = 1.0
    for corrected, earlier in pairwise(passes):
        then, offered = earlier.found.get(corrected.origin), earlier.found.get(position)
        if not (then and offered and corrected.drawing.area()):
            break
        standing *= (1 - then.confidence * (1 - dice(then.mask.decode(), corrected.drawing.decode()))) ** 2
        if standing * offered.confidence > max(FLOOR, best.confidence) and _strayed(best, offered):
            best = offered
    return best


def _strayed(sighting: Sighting, other: Sighting) -> bool:
    return dice(sighting.mask.decode(), other.mask.decode()) < STRAYED


def _denies(drawn: Pass, beside: Sighting | None) -> bool:
    """Whether the user says that the object is absent where it was still being followed. It went somewhere before."""
    return bool(beside and beside.confidence and not drawn.drawing.area())


def _doubted(sighting: Sighting | None, share: float) -> Sighting | None:
    if not (sighting and sighting.confidence):
        return sighting
    return sighting._replace(confidence=round(max(FLOOR, sighting.confidence * (1 - share)), 3))


def neighbours(keys: list[int], position: int) -> tuple[int, int]:
    """The nearest of the sorted positions before this one, and after it. Where there is none, one past the end."""
    before, after = bisect.bisect_left(keys, position), bisect.bisect_right(keys, position)
    return keys[before - 1] if before else -1, keys[after] if after < len(keys) else END + 1


def followed(
    errand: Errand,
    follower: TrackingSession,
    registry: Registry,
    origin: Callable[[], Picture],
    pictures: Iterable[tuple[int, Picture]],
) -> Iterator[dict[int, Sighting]]:
    """Runs an errand over the pictures from its start on, with a follower that has no objects yet."""
    follower.advance(drawn_on := origin(), 0)
    follower.annotate({label: made.drawing.decode() for label, made in errand.passes.items()}, drawn_on, registry)
    follower.settle()
    for position, picture in pictures:
        resumed = errand.origin != position == errand.start
        follower.advance(picture, abs(position - errand.origin), cut=resumed)
        if resumed:
            resume(follower, {label: made.found[position] for label, made in errand.passes.items()})
        follower.settle()
        lost = dict.fromkeys(errand.passes, Sighting(Rle.empty(picture.size), 0.0))
        result = follower.result(registry, None, run="", captured_at=0)
        yield lost | {found.id: Sighting.of(found) for found in result.objects}


def resume(follower: TrackingSession, sightings: Mapping[int, Sighting]) -> None:
    """Puts objects where they were sighted on the present frame."""
    for label, (mask, confidence) in sightings.items():
        if confidence:
            follower.place(label, mask.decode(), confidence)
