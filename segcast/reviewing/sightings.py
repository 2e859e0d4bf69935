"""Where an object was found on a frame, and one mask from those of two directions."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from segcast.project.registry import Registry
from segcast.project.results import listed, remeasured
from segcast.prompters.geometry import dice, sdf_of
from segcast.wire import Object, Result, Rle

AKIN = 0.3
"""The Dice under which two masks are of different things, and a shape between them would be of neither."""


class Sighting(NamedTuple):
    mask: Rle
    confidence: float
    """0 for an object that is lost."""

    @classmethod
    def of(cls, found: Object) -> "Sighting":
        return cls(found.mask, found.confidence)


def between(ahead: Sighting | None, back: Sighting | None, nearness: float, curve: bool) -> Sighting | None:
    """From the drawing before and the drawing after. `nearness` is 0 on the first, and 1 on the second."""
    if not (ahead and back and ahead.confidence and back.confidence):
        return max(filter(None, (ahead, back)), key=lambda side: side.confidence, default=None)
    says = (1 - nearness) * ahead.confidence**2, nearness * back.confidence**2
    share = says[1] / sum(says)
    first, second, likelier = ahead.mask.decode(), back.mask.decode(), back if share > 0.5 else ahead
    if curve:  # Thin bands have no mean.
        return likelier
    overlap, mask = dice(first, second), likelier.mask
    if overlap >= AKIN:
        mask = Rle.of(_mean(first, second, share))
    return Sighting(mask, round(likelier.confidence * (1 - (1 - overlap) * min(share, 1 - share)), 3))


def _mean(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """The mean of two fields loses the corners that they do not share, so it is cut where its area is their mean."""
    field = (1 - share) * sdf_of(first) + share * sdf_of(second)
    area, either = round((1 - share) * first.sum() + share * second.sum()), np.flatnonzero(first | second)
    mask = np.zeros(first.shape, bool)
    mask.flat[either[np.argsort(field.flat[either], kind="stable")[-area:]]] = True
    return mask


def laid(result: Result, sightings: Mapping[int, Sighting], registry: Registry) -> Result:
    """The result with these objects, by id, where they were sighted. Of masks that overlap, the surer stays whole."""
    if not sightings:
        return result
    objects, free = {found.id: found for found in result.objects}, np.ones(result.size, bool)
    everything = {label: Sighting.of(found) for label, found in objects.items()} | dict(sightings)
    for label, (packed, confidence) in sorted(everything.items(), key=lambda pair: (-pair[1].confidence, pair[0])):
        found, mask = objects.get(label) or listed(label, registry, packed, None), packed.decode() & free
        if not found.drawn:
            objects[label] = remeasured(replace(found, confidence=confidence), mask, result.spacing)
        free &= ~mask
    return replace(result, objects=tuple(found for _, found in sorted(objects.items())))
