"""A file's masks by position. Those that a pass tracked stand, wherever the user goes. Played ones give way."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from segcast.errors import InputError
from segcast.project.drawings import Drawings
from segcast.reviewing.passes import Errand, Passes, neighbours
from segcast.reviewing.sightings import Sighting, laid
from segcast.reviewing.timeline import Timeline
from segcast.wire import Object, Result

PLAYED_FRAMES = 3000
"""The masks of this many played frames are kept, for the user to step back to."""

BySerial = dict[int, Sighting]


class Reel:
    def __init__(self, drawings: Drawings) -> None:
        self.drawings, self.timeline, self._passes = drawings, Timeline(), Passes()
        self.errands: list[Errand] = []
        """The tracking that is left to do, the most pressing first."""
        self.outdated: defaultdict[int, set[int]] = defaultdict(set)
        """Tracked positions that an edit has changed, with the serials whose masks must be put together again."""
        self._tracked: dict[int, BySerial] = {}
        self._played: OrderedDict[int, BySerial] = OrderedDict()
        self._superseded: set[tuple[int, int]] = set()
        """The positions and serials of masks that were played before a correction that bears on them."""
        self._recalled: dict[int, BySerial] = {}
        """What the present frame had when it was played, if the user has come back to it."""
        self._calipered: dict[int, tuple[Object, ...]] = {}
        """The objects that had a caliper when their frame was last played."""
        self._focus = 0

    def want(self, position: int, to: int) -> None:
        """Asks for every object to be tracked from one position to another."""
        if not any(map(self.drawings.positions, self.drawings.registry.serials)):
            raise InputError("there is nothing to track from; draw an object on a frame of this file first")
        self._passes.want(self.drawings, min(position, to), max(position, to))
        self._focus = position
        self.plan()

    def stop(self) -> None:
        self._passes.want_no_more()
        self.errands = []

    def plan(self) -> None:
        self.errands = sorted(self._passes.errands(self.drawings), key=lambda errand: abs(errand.start - self._focus))

    def edited(self, drawings: Drawings) -> None:
        """A changed object is redone between its drawings on either side of the change."""
        before, self.drawings = self.drawings, drawings
        if (before.calibration, before.registry.serials) != (drawings.calibration, drawings.registry.serials):
            self.outdated |= {position: self.outdated[position] for position in self._tracked}
        for label, serial in drawings.registry.serials.items():
            for key in {*before.frames, *drawings.frames}:
                if before.frames.get(key, {}).get(serial) != drawings.frames.get(key, {}).get(serial):
                    (first, last), self._focus = neighbours(drawings.positions(label), key), key
                    for position in filter(range(first + 1, last).__contains__, self._tracked):
                        self.outdated[position].add(serial)
                    if serial in before.registry.serials.values():  # Else its removal is being undone.
                        self._supersede(serial, range(key + 1, last))
        if (before.frames, before.registry.serials) != (drawings.frames, drawings.registry.serials):
            self.plan()

    def settle(self, position: int, labels: Collection[int] = ()) -> None:
        """Takes in what the passes of these objects have found on a frame, and of those that are outdated there."""
        tracked, outdated = self._tracked.setdefault(position, {}), self.outdated.pop(position, set())
        for label, serial in self.drawings.registry.serials.items():
            changed = label in labels or serial in outdated
            if changed and (sighting := self._passes.sighting(self.drawings, label, position)):
                tracked[serial] = sighting
                self.timeline.note(serial, position, sighting.confidence)

    def arrive(self, position: int, sought: bool, jumped: bool) -> None:
        """An object that was lost when it was played gets another chance. A step brings a correction along."""
        played = self._played.get(position, {}) if sought else {}
        kept = (serial for serial in played if jumped or (position, serial) not in self._superseded)
        self._recalled = {position: {serial: played[serial] for serial in kept if played[serial].confidence}}

    def standing(self, position: int) -> dict[int, Sighting]:
        """By id, the masks that the fast lane does not replace."""
        return self._by_id(position, self._recalled.get(position, {}) | self._tracked.get(position, {}))

    def tracked(self, position: int) -> dict[int, Sighting]:
        return self._by_id(position, self._tracked.get(position, {}))

    def known(self, position: int) -> dict[int, Sighting]:
        return self._by_id(position, self._played.get(position, {}) | self._tracked.get(position, {}))

    def play(self, result: Result, position: int) -> Result:
        """The fast lane's result with the masks that stand. The others are noted as played."""
        result = laid(result, self.standing(position), self.drawings.registry)
        fixed = {*self._tracked.get(position, ()), *self.drawings.frames.get(position, ())}
        played = {found.serial: Sighting.of(found) for found in result.objects if found.serial not in fixed}
        for serial, sighting in played.items():
            self.timeline.note(serial, position, sighting.confidence)
        self._played[position] = self._played.pop(position, {}) | played
        self._superseded -= {(position, serial) for serial in played.keys() - self._recalled.get(position, {}).keys()}
        if calipered := tuple(found for found in result.objects if found.caliper):
            self._calipered[position] = calipered
        if len(self._played) > PLAYED_FRAMES and (old := self._played.popitem(last=False)[0]) not in self._tracked:
            self._calipered.pop(old, None)
        return result

    def calipered(self, position: int) -> tuple[Object, ...]:
        """Of the present objects that have a mask there."""
        registry, placed = self.drawings.registry, {*self.known(position), *self.drawings.on(position)}
        present = (
            found for found in self._calipered.get(position, ()) if registry.serials.get(found.id) == found.serial
        )
        return tuple(replace(found, name=registry.name(found.id)) for found in present if found.id in placed)

    def forget_played(self) -> None:
        for position, played in self._played.items():
            for serial in played.keys() - self._tracked.get(position, {}).keys():
                self.timeline.note(serial, position, None)
        self._played.clear()
        self._recalled = {}

    def _by_id(self, position: int, sightings: Mapping[int, Sighting]) -> dict[int, Sighting]:
        """Of the present objects that are not drawn there."""
        left = sightings.keys() - self.drawings.frames.get(position, {}).keys()
        return {label: sightings[serial] for label, serial in self.drawings.registry.serials.items() if serial in left}

    def _supersede(self, serial: int, positions: range) -> None:
        """The masks stay, as they do in the output folder, until the correction is followed to their frames."""
        self._superseded |= {(position, serial) for position in self._played if position in positions}
        for position in filter(positions.__contains__, self._recalled):
            self._recalled[position].pop(serial, None)
