"""A library: pictures of other patients with their objects drawn, from which a new source is marked."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from segcast import labels, limits
from segcast.modes.library.finder import Finder
from segcast.modes.library.references import Reference
from segcast.project.drawings import Drawing
from segcast.project.registry import Registry
from segcast.project.stretches import fingerprint
from segcast.tracking.framing import Crop, Framing
from segcast.wire import Rle


@dataclass(frozen=True, eq=False)
class Library:
    """Two of the same content are equal, so that what was worked out for one is kept for the other."""

    references: tuple[Reference, ...]
    registry: Registry

    @cached_property
    def fingerprint(self) -> int:
        pictures = [(zlib.crc32(rgb.tobytes()), sorted(masks.items()), rest) for rgb, masks, rest in self.references]
        return fingerprint(pictures, sorted(self.registry.names.items()), sorted(self.registry.kinds.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Library) and other.fingerprint == self.fingerprint

    def __hash__(self) -> int:
        return self.fingerprint

    def missing_from(self, registry: Registry) -> dict[int, str]:
        """By their ids here, the names that a run has no object of."""
        return {label: name for label, name in self.registry.names.items() if not registry.id_of(name)}

    def pictures(self) -> list[labels.LabelledPicture]:
        """As scene mode learns from them. A point is no class."""
        pictures = []
        for rgb, masks, unlabelled in self.references:
            image = np.zeros(rgb.shape[:2], np.uint8) if unlabelled is None else unlabelled.decode() * np.uint8(255)
            for label in sorted(masks, key=lambda label: -masks[label].area()):
                image[masks[label].decode() & (self.registry.kind(label) != "landmark")] = label
            pictures.append(labels.LabelledPicture(rgb, image))
        return pictures

    def including(self, registry: Registry, found: Collection[int]) -> tuple[Registry, dict[int, int]]:
        """A run's registry with these objects of the library in it, and the id that each has there."""
        ids = {}
        for label in sorted(found):
            name = self.registry.name(label)
            ids[label] = registry.id_of(name) or (registry.free_id() if label in registry.serials else label)
            registry = registry.including({ids[label]: name}, {ids[label]: self.registry.kind(label)})
        limits.check_count(len(registry.serials))
        return registry, ids


def search(
    finder: Finder, pictures: Mapping[int, np.ndarray], wanted: Collection[int], crop: Crop | None
) -> dict[int, dict[int, Drawing]]:
    """By position and then by id: each wanted object that is found, on the best of these frames."""
    framings = {at: Framing.of(rgb.shape[:2], crop) for at, rgb in pictures.items()}
    found = finder.find({at: rgb[framings[at].window.slices] for at, rgb in pictures.items()}, wanted)
    return {
        at: {label: Drawing(Rle.of(framings[at].placed(np.uint8(one.mask))), one.score) for label, one in here.items()}
        for at, here in found.items()
    }
