"""Tracking back from each drawing of a file, which fills the frames before it."""

from segcast.project.drawings import Drawings
from segcast.project.registry import Registry
from segcast.project.session import TrackingSession
from segcast.reviewing.passes import neighbours
from segcast.reviewing.sightings import Sighting, between, laid
from segcast.stream.sources import Source
from segcast.tracking.picture import Picture
from segcast.wire import Result


class Backward:
    def __init__(self, follower: TrackingSession, drawings: Drawings, source: Source) -> None:
        """Tracks back with a follower that has no objects yet."""
        self._drawn_at = {serial: drawings.positions(label) for label, serial in drawings.registry.serials.items()}
        self._found: dict[int, dict[int, Sighting]] = {}
        """By position and then serial."""
        last = max(drawings.frames, default=0)
        unfixed = [position for position in range(source.start, last) if not drawings.fixes_all(position)]
        for position, frame in source.between(last, unfixed[0]) if unfixed else ():
            picture = Picture(frame.rgb, (last - position) / source.fps)
            follower.advance(picture, last - position)
            follower.annotate(drawings.masks(position), picture, drawings.registry)
            if not (drawings.fixes_all(position) and (position == unfixed[0] or drawings.fixes_all(position - 1))):
                follower.settle()
                objects = follower.result(drawings.registry, None, run="", captured_at=0).objects
                self._found[position] = {found.serial: Sighting.of(found) for found in objects}

    def blended(self, forward: Result, position: int, registry: Registry) -> Result:
        ahead, back = {found.serial: Sighting.of(found) for found in forward.objects}, self._found.get(position, {})
        sightings = {}
        for label, serial in registry.serials.items():
            if serial in back:
                before, after = neighbours(self._drawn_at[serial], position)
                nearness = (position - before) / (after - before)
                sightings[label] = (
                    between(ahead.get(serial), back[serial], nearness, registry.is_curve(label)) or back[serial]
                )
        return laid(forward, sightings, registry)
