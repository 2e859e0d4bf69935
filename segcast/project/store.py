"""The mask store: a file's masks by object and frame. The screen, the tables and the exports are derived from it.

A mask is *propagated* if tracking from the drawings made it, and *played* if the real-time loop did. Each names the
drawings that it came from, and older versions are kept. So an edit deletes nothing, and undoing it costs nothing.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from segcast.project.drawings import Drawings, PlacedCaliper
from segcast.project.results import ScoredMask, amended, drawn_masks, with_caliper
from segcast.project.stretches import Stretch, fingerprint
from segcast.project.zooms import Zooms
from segcast.wire import Object, Reading, Result, Rle, Spacing

DOUBTFUL = frozenset({"stale", "fragmented", "stretched", "unlike"})
"""The flags that a drawing could clear."""


class FrameInfo(NamedTuple):
    """A frame without its picture."""

    blank: Result
    """With no objects, and its number in the output folder as its `frame`."""
    name: str | None
    announced: Spacing | None
    """The source's own spacing."""


class StoredMask(NamedTuple):
    scored: ScoredMask
    propagated: bool
    basis: int
    """Its stretch's `basis` if it is propagated, and else its `source`."""


class Crossing(NamedTuple):
    """Where a caliper crossed a mask's outline."""

    reading: Reading | None
    mask: Rle
    basis: int = 0
    """That of all the object's masks if it is propagated, and else 0."""


class MaskStore:
    def __init__(self, drawings: Drawings, stretches_of: Callable[[Drawings, int], list[Stretch]]) -> None:
        self.drawings, self._stretches_of = Drawings(), stretches_of
        self.frames: dict[int, FrameInfo] = {}
        self.changed: set[int] = set()
        """The positions whose result is no longer the one that was derived last."""
        self.stretches: dict[int, list[Stretch]] = {}
        self._sources: dict[int, set[int]] = {}
        self._versions: defaultdict[int, dict[int, list[StoredMask]]] = defaultdict(dict)
        """By serial, like the two above, and then by position. The newest is last."""
        self.crossings: defaultdict[tuple[int, PlacedCaliper], dict[int, Crossing]] = defaultdict(dict)
        self._confidences: defaultdict[int, np.ndarray] = defaultdict(lambda: np.empty(0, np.float32))
        self.flagged: defaultdict[int, set[int]] = defaultdict(set)
        """By serial, the positions whose mask has a flag of `DOUBTFUL`."""
        self.zooms = Zooms()
        self.edit(drawings)

    def edit(self, drawings: Drawings) -> set[int]:
        """Takes new drawings, and returns the serials whose stretches have changed."""
        old, serials = self.drawings, drawings.registry.serials
        stretches = {serial: self._stretches_of(drawings, label) for label, serial in serials.items()}
        edited = {serial for serial in stretches if stretches[serial] != self.stretches.get(serial)}
        before = {(serial, at): self.get(serial, at) for serial in edited for at in self._versions[serial]}
        self.drawings, self.stretches = drawings, stretches
        self._sources = {
            serial: {0, *(fingerprint(at, drawings.frames[at][serial].mask) for at in drawings.positions(label))}
            for label, serial in serials.items()
        }
        for (serial, position), stored in before.items():
            self._note(serial, position, stored)
        self.changed |= {at for at in self.frames if old.frames.get(at) != drawings.frames.get(at)}
        for serial in drawings.registry.removed - old.registry.removed:
            self.changed |= self._versions[serial].keys()
        for serial, placed in old.calipers.items() ^ drawings.calipers.items():
            self.changed |= {placed.position, *self.crossings[serial, placed]} if serial in stretches else set()
        if old.calibration != drawings.calibration:
            self.changed |= self.frames.keys()
        return edited

    def stretch_at(self, serial: int, position: int) -> Stretch | None:
        """None on a frame that the object is drawn on."""
        stretches = self.stretches.get(serial, [])
        at = bisect.bisect(stretches, position, key=lambda stretch: stretch.positions.start) - 1
        return stretches[at] if at >= 0 and position in stretches[at].positions else None

    def get(self, serial: int, position: int) -> StoredMask | None:
        """The version that stands. One that is propagated but out of date stands until it is redone."""
        if not (stretch := self.stretch_at(serial, position)):
            return None
        usable = [
            v for v in self._versions[serial].get(position, []) if v.propagated or v.basis in self._sources[serial]
        ]
        best = max(usable[::-1], key=lambda v: (v.basis == stretch.basis, v.propagated), default=None)
        if best and best.basis != stretch.basis and stretch.follows_not_here:
            return best._replace(scored=ScoredMask(Rle.empty(best.scored.mask.size), 0.0))
        return best

    def is_settled(self, serial: int, position: int) -> bool:
        """Whether the object is drawn there, or its mask is propagated and up to date."""
        stretch, versions = self.stretch_at(serial, position), self._versions[serial].get(position, [])
        drawn = serial in self.drawings.frames.get(position, ())
        return drawn or stretch is None or any(version.basis == stretch.basis for version in versions)

    def put(self, serial: int, position: int, scored: ScoredMask, propagated: bool, basis: int | None = None) -> None:
        """By default, the mask comes from the present drawings."""
        if stretch := self.stretch_at(serial, position):
            basis = (stretch.basis if propagated else stretch.source) if basis is None else basis
            before, versions = self.get(serial, position), self._versions[serial].get(position, [])
            others = (version for version in versions if version.basis != basis)
            self._versions[serial][position] = [*others, StoredMask(scored, propagated, basis)]
            self._note(serial, position, before)

    def put_crossing(self, found: Object, position: int, basis: int = 0) -> None:
        """Keeps where an object's caliper crosses it. A played reading does not replace a propagated one."""
        if placed := self.drawings.calipers.get(found.serial):
            crossings = self.crossings[found.serial, placed]
            if basis or not (position in crossings and crossings[position].basis):
                crossings[position] = Crossing(found.caliper, found.mask, basis)

    def put_zoom(self, positions: range, factor: float) -> bool:
        """A step in scale, which changes all the frames after it. Says whether it is news."""
        if news := self.zooms.add(positions, factor):
            self.changed |= {at for at in self.frames if at >= positions.start}
        return news

    def caliper_basis(self, serial: int) -> int:
        return fingerprint(*(stretch.basis for stretch in self.stretches.get(serial, [])))

    def forget(self, position: int) -> None:
        """Frees a frame's memory."""
        self.changed.discard(position)
        for flagged in self.flagged.values():
            flagged.discard(position)
        tables: list[dict] = [self.frames, *self._versions.values(), *self.crossings.values()]
        for by_position in tables:
            by_position.pop(position, None)

    def forget_masks(self) -> None:
        self._versions.clear()
        self._confidences.clear()
        self.flagged.clear()

    def masks(self, position: int) -> dict[int, ScoredMask]:
        """Each present object's mask there, by id, before overlaps are settled."""
        stored = {label: self.get(serial, position) for label, serial in self.drawings.registry.serials.items()}
        return {label: found.scored for label, found in stored.items() if found} | drawn_masks(self.drawings, position)

    def result(self, position: int, base: Result | None = None) -> Result:
        """A frame's objects, measured. They are laid over those of a `base` result, which saves measuring those."""
        blank, _, announced = self.frames[position]
        if (base := base or blank).zoom != (zoom := self.zooms.at(position, announced)):
            base = replace(base, zoom=zoom)
        result = amended(base, self.drawings, position, announced, self.masks(position))
        if not self.drawings.calipers:
            return result
        return replace(
            result, objects=tuple(self._calipered(found, position, result.spacing) for found in result.objects)
        )

    def confidences(self, serial: int, positions: range) -> np.ndarray:
        """NaN where the object has no stored mask."""
        known = self._confidences[serial][positions.start : positions.stop]
        return np.pad(known, (0, len(positions) - len(known)), constant_values=np.nan)

    def _calipered(self, found: Object, position: int, spacing: Spacing | None) -> Object:
        if not (placed := self.drawings.calipers.get(found.serial)) or placed.position == position:
            return found
        crossing = self.crossings[found.serial, placed].get(position)
        if found.measures and crossing and crossing.reading:
            return with_caliper(found, crossing.reading, crossing.mask, spacing)
        return replace(found, caliper=None)

    def _note(self, serial: int, position: int, before: StoredMask | None) -> None:
        if (now := self.get(serial, position)) != before:
            self.changed.add(position)
        flagged = self.flagged[serial]
        (flagged.add if now and DOUBTFUL.intersection(now.scored.flags) else flagged.discard)(position)
        if position >= len(self._confidences[serial]):
            self._confidences[serial] = self.confidences(serial, range(2 * position + 1))
        self._confidences[serial][position] = now.scored.confidence if now else np.nan
