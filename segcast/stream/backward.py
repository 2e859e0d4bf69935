"""Tracking back from each drawing of a file, which fills the frames before it."""

import bisect
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from segcast.follower import Follower
from segcast.marking.drawings import Drawings
from segcast.marking.roster import Roster
from segcast.measures.objects import objects_of
from segcast.prompters.geometry import field_of, labels_of
from segcast.stream.sources import EndedEarly, Frame, Source
from segcast.tracking.picture import Picture
from segcast.wire import Object, Result

HELD_BYTES = 200_000_000
"""Frames are decoded forwards, this much at a time."""


class Backward:
    def __init__(self, follower: Follower, drawings: Drawings, source: Source) -> None:
        """Tracks back with a follower that has no objects yet."""
        self._drawn_at = {serial: drawings.positions(label) for label, serial in drawings.roster.serials.items()}
        self._found: dict[int, tuple[Object, ...]] = {}
        last = max(drawings.frames, default=0)
        unfixed = [position for position in range(source.start, last) if not drawings.fixes_all(position)]
        for position, frame in _reversed(source, unfixed[0], last) if unfixed else ():
            picture = Picture(frame.rgb, (last - position) / source.fps)
            follower.advance(picture, last - position)
            follower.annotate(drawings.masks(position), picture, drawings.roster)
            if not (drawings.fixes_all(position) and (position == unfixed[0] or drawings.fixes_all(position - 1))):
                follower.settle()
                self._found[position] = follower.result(drawings.roster, None, run="", captured_at=0).objects

    def blended(self, forward: Result, position: int, roster: Roster) -> Result:
        """Between two drawings of an object, each direction counts for more the nearer its drawing is."""
        back = {
            found.id: found for found in self._found.get(position, ()) if roster.serials.get(found.id) == found.serial
        }
        if not back:
            return forward
        ahead, fields, confidences = {found.id: found for found in forward.objects}, {}, {}
        for label in ahead.keys() | back.keys():
            seen = [side[label] for side in (ahead, back) if label in side and side[label].state == "tracked"]
            nearness = self._nearness(roster.serials[label], position) if len(seen) > 1 else 0
            confidences[label] = seen[nearness > 0.5].confidence if seen else 0
            seen = [seen[nearness > 0.5]] if seen and roster.is_curve(label) else seen  # Thin bands have no mean.
            if shapes := [field_of(found.mask.decode()) for found in seen]:
                fields[label] = shapes[0] + nearness * (shapes[-1] - shapes[0])
        return replace(
            forward, objects=objects_of(labels_of(fields, forward.size), confidences, roster, forward.spacing)
        )

    def _nearness(self, serial: int, position: int) -> float:
        """Of the next drawing: 0 on the one before, and 1 on itself."""
        drawn_at = self._drawn_at[serial]
        after = bisect.bisect_left(drawn_at, position)
        return (position - drawn_at[after - 1]) / (drawn_at[after] - drawn_at[after - 1]) if after else 1


def _reversed(source: Source, first: int, last: int) -> Iterator[tuple[int, Frame]]:
    at_a_time = max(1, HELD_BYTES // source.frame_at(last).rgb.nbytes)
    for end in range(last, first - 1, -at_a_time):
        frames = source.numbered(max(first, end - at_a_time + 1))
        held = []
        with suppress(EndedEarly):
            for position, frame in frames:
                if position > end:
                    break
                held.append((position, frame))
        while held:
            yield held.pop()
