"""Each drawing has a pass forwards and a pass back, which end at the object's next drawings.

A pass depends on its own drawing alone. So a correction costs two new ones, and changes nothing beyond its neighbours.
"""

import bisect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from segcast.follower import Follower
from segcast.marking.drawings import Drawings
from segcast.marking.roster import Roster
from segcast.reviewing.sightings import Sighting, between
from segcast.tracking.picture import Picture
from segcast.wire import Rle

END = sys.maxsize - 1
"""Stands for a file's last frame, which its header may not tell."""


@dataclass(eq=False)
class Pass:
    drawing: Rle
    reached: int
    found: dict[int, Sighting] = field(default_factory=dict)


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
            done.reached = self.stop


class Passes:
    def __init__(self) -> None:
        self._passes: dict[tuple[int, int, int], Pass] = {}
        """By serial, the drawing's position, and the direction as 1 or -1."""
        self.wanted: dict[int, range] = {}
        """The positions on which each object is to be tracked, by serial."""

    def want(self, drawings: Drawings, first: int, last: int) -> None:
        for serial in drawings.roster.serials.values():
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
        for label, serial in drawings.roster.serials.items():
            keys, wanted = drawings.positions(label), self.wanted.get(serial, range(0))
            for before, key, after in zip([-1, *keys], keys, [*keys[1:], END + 1], strict=False):
                for step, stop in ((1, min(after, wanted.stop) - 1), (-1, max(before + 1, wanted.start))):
                    made = self._pass(drawings, serial, key, step)
                    unseen = step == 1 and stop == key and not made.found  # Its own frame, with no way to go.
                    if stop in wanted and (step * (stop - made.reached) > 0 or unseen):
                        ways.setdefault((key, made.reached, stop), {})[label] = made
        return [Errand(*way, passes) for way, passes in ways.items()]

    def on(self, position: int, drawings: Drawings) -> dict[int, Sighting]:
        """By id, the objects that a pass has reached there, and that are not drawn there."""
        sightings = {}
        for label, serial in drawings.roster.serials.items():
            before, after = neighbours(keys := drawings.positions(label), position)
            ahead, back = (
                self._pass(drawings, serial, key, step).found.get(position) if key in keys else None
                for key, step in ((before, 1), (after, -1))
            )
            sighting = between(ahead, back, (position - before) / (after - before), drawings.roster.is_curve(label))
            if sighting and position not in keys:
                sightings[label] = sighting
        return sightings

    def _pass(self, drawings: Drawings, serial: int, key: int, step: int) -> Pass:
        drawing, known = drawings.frames[key][serial].mask, self._passes.get((serial, key, step))
        if not known or known.drawing != drawing:
            known = self._passes[serial, key, step] = Pass(drawing, key)
        return known


def neighbours(keys: list[int], position: int) -> tuple[int, int]:
    """The nearest of the sorted positions before this one, and after it. Where there is none, one past the end."""
    before, after = bisect.bisect_left(keys, position), bisect.bisect_right(keys, position)
    return keys[before - 1] if before else -1, keys[after] if after < len(keys) else END + 1


def followed(
    errand: Errand,
    follower: Follower,
    roster: Roster,
    origin: Callable[[], Picture],
    pictures: Iterable[tuple[int, Picture]],
) -> Iterator[dict[int, Sighting]]:
    """Runs an errand over the pictures from its start on, with a follower that has no objects yet."""
    follower.advance(drawn_on := origin(), 0)
    follower.annotate({label: made.drawing.decode() for label, made in errand.passes.items()}, drawn_on, roster)
    follower.settle()
    for position, picture in pictures:
        resumed = errand.origin != position == errand.start
        follower.advance(picture, abs(position - errand.origin), cut=resumed)
        if resumed:
            resume(follower, {label: made.found[position] for label, made in errand.passes.items()})
        follower.settle()
        lost = dict.fromkeys(errand.passes, Sighting(Rle.empty(picture.size), 0.0))
        result = follower.result(roster, None, run="", captured_at=0)
        yield lost | {found.id: Sighting.of(found) for found in result.objects}


def resume(follower: Follower, sightings: Mapping[int, Sighting]) -> None:
    """Puts objects where they were sighted on the present frame."""
    for label, (mask, confidence) in sightings.items():
        if confidence:
            follower.place(label, mask.decode(), confidence)
