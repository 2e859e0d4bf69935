"""An object's drawings cut a file into stretches. The masks of each depend only on the drawings at its two ends."""

import hashlib
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from segcast.project.drawings import Drawings
from segcast.wire import Kind, Rle

END = sys.maxsize
"""Stands for the end of a file, which its header may not tell."""


class Drawn(NamedTuple):
    position: int
    label: int
    mask: Rle
    kind: Kind
    score: float | None


@dataclass(frozen=True)
class Seed:
    """All that one pass through the file starts from. Equal seeds give equal masks."""

    position: int
    direction: int
    """1 or -1."""
    drawn: tuple[Drawn, ...] = ()
    """In the order that the tracker gets them, so those of `position` last. A Not here has none."""
    references: bool = False
    """Whether it starts from the run's reference pictures or classes instead."""


@dataclass(frozen=True)
class Stretch:
    positions: range
    forward: Seed | None
    backward: Seed | None
    source: int
    """Names the drawing that a played mask here was followed from, or is 0. A library's mask has no name, since
    any correction replaces it, and what was played before that must stay."""

    @cached_property
    def basis(self) -> int:
        """Names both seeds. A stored mask with this basis is up to date."""
        return fingerprint(self.forward, self.backward)

    @property
    def seeds(self) -> list[Seed]:
        return [seed for seed in (self.forward, self.backward) if seed]

    @property
    def follows_not_here(self) -> bool:
        return self.forward is not None and not (self.forward.drawn or self.forward.references)


def fingerprint(*values: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=6).digest())


def whole_file(start: int) -> list[Stretch]:
    """Scene mode's one stretch. Its drawings teach the classes, and no pass starts from them."""
    return [Stretch(range(start, END), Seed(start, 1, references=True), None, 0)]


def stretches_of(
    drawings: Drawings, label: int, start: int, keyframes: int, referenced: Collection[int]
) -> list[Stretch]:
    """An object's stretches, in order. A pass knows this many `keyframes`: its own, and those that it has behind it."""
    own = {at: drawings.frames[at][drawings.registry.serials[label]] for at in drawings.positions(label)}
    keys = [at for at, drawing in own.items() if drawing.score is None or drawing.mask.area()]
    stretches = []
    for before, after in pairwise([start - 1, *keys, END]):
        if after - before > 1:
            forward = _seed(drawings, label, before, 1, keyframes) if before in own else None
            forward = forward or (Seed(start, 1, references=True) if label in referenced else None)
            backward = _seed(drawings, label, after, -1, keyframes) if after in own else None
            nearest = before if before in own else after
            named = nearest in own and not (drawings.found and own[nearest].score is not None)
            source = fingerprint(nearest, own[nearest].mask) if named else 0
            stretches.append(Stretch(range(before + 1, after), forward, backward, source))
    return stretches


def _seed(drawings: Drawings, label: int, position: int, direction: int, keyframes: int) -> Seed:
    def drawn(at: int, member: int) -> Drawn:
        found = drawings.on(at)[member]
        return Drawn(at, member, found.mask, drawings.registry.kind(member), found.score)

    here = drawings.on(position)
    if here[label].not_here:
        return Seed(position, direction)
    members = [other for other in sorted(here) if here[other].group == here[label].group and here[other].mask.area()]
    behind = [
        drawn(at, member)
        for member in members
        for at in [at for at in drawings.positions(member)[::direction] if direction * (position - at) > 0][
            1 - keyframes :
        ]
        if keyframes > 1 and drawings.on(at)[member].score is None and drawings.on(at)[member].mask.area()
    ]
    behind.sort(key=lambda earlier: direction * earlier.position)
    return Seed(position, direction, (*behind, *(drawn(position, member) for member in members)))
