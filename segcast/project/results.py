"""Masks as the objects of a result: named, encoded and measured."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from segcast.measures import calipers
from segcast.measures.shapes import clean_mask, measure, points_of
from segcast.project.drawings import Drawings, PlacedCaliper
from segcast.project.registry import Registry
from segcast.prompters.geometry import Window, is_nested
from segcast.wire import Flag, Measures, Object, Origin, Reading, Result, Rle, Spacing, rle
from segcast.wire.marks import Point

FIXED = ("drawn", "imported")


class ScoredMask(NamedTuple):
    mask: Rle
    confidence: float
    """0 for an object that is lost."""
    origin: Origin = "tracked"
    flags: tuple[Flag, ...] = ()
    """The mask's own, so never `scale_changed`, which is its frame's."""
    points: tuple[Point, ...] = ()
    """The tracker's own, of a curve or a landmark."""

    @classmethod
    def of(cls, found: Object) -> "ScoredMask":
        return cls(found.mask, found.confidence, found.origin, _own(found.flags), found.points)


def _own(flags: tuple[Flag, ...]) -> tuple[Flag, ...]:
    return tuple(flag for flag in flags if flag != "scale_changed")


def with_scale_flag(result: Result, changed: bool) -> Result:
    objects = tuple(
        replace(found, flags=(*_own(found.flags), "scale_changed") if changed and found.measures else _own(found.flags))
        for found in result.objects
    )
    return result if objects == result.objects else replace(result, objects=objects)


def drawn_masks(drawings: Drawings, position: int) -> dict[int, ScoredMask]:
    """The present objects' drawings on a frame, by id."""
    return {
        label: ScoredMask(drawing.mask, 1.0 if drawing.score is None else drawing.score, drawing.origin)
        for label, drawing in drawings.on(position).items()
    }


def listed(label: int, registry: Registry, scored: ScoredMask, measures: Measures | None) -> Object:
    """With no measures, it is lost."""
    kind = registry.kind(label)
    lost = Object(label, registry.name(label), "lost", 0.0, scored.mask, serial=registry.serials[label])
    lost = replace(lost, curve=kind == "curve", landmark=kind == "landmark", origin=scored.origin)
    tracked = {"confidence": scored.confidence, "flags": scored.flags, "points": scored.points, "measures": measures}
    return replace(lost, state="tracked", **tracked) if measures else lost


def renamed(result: Result, registry: Registry) -> Result:
    """With only the objects that are present, under their present names."""
    present = [found for found in result.objects if registry.serials.get(found.id) == found.serial]
    named = tuple(replace(found, name=registry.name(found.id)) for found in sorted(present, key=lambda found: found.id))
    return result if named == result.objects else replace(result, objects=named)


def amended(
    result: Result, drawings: Drawings, position: int, announced: Spacing | None, masks: Mapping[int, ScoredMask] = {}
) -> Result:
    """A frame's tracked objects under the present names, scale, drawings and calipers, and with any other `masks`."""
    registry, spacing = drawings.registry, drawings.spacing(result.size, announced, result.zoom)
    result = rescaled(renamed(result, registry), spacing)
    result = with_masks(result, {**masks, **drawn_masks(drawings, position)}, registry)
    result = rescaled(result, spacing)  # The new masks may lie on a strip.
    result = with_scale_flag(result, drawings.is_rescaled(result.size, announced, result.zoom))

    def calipered(found: Object) -> Object:
        placed = drawings.calipers.get(found.serial)
        if placed and placed.position == position and found.measures:
            return with_caliper(found, placed, None, result.spacing)
        return found if placed else replace(found, caliper=None)

    objects = tuple(map(calipered, result.objects))
    return result if objects == result.objects else replace(result, objects=objects)


def with_masks(result: Result, masks: Mapping[int, ScoredMask], registry: Registry) -> Result:
    """The result with these masks, by id, in place of its own.

    Where masks overlap, drawings stay whole, and then the surer mask. A nested mask or a landmark cuts none.
    """
    objects = {found.id: found for found in result.objects}
    own = {label: ScoredMask.of(found) for label, found in objects.items()}
    if masks.items() <= own.items():
        return result
    placed: list[np.ndarray] = []
    taken, ranked = np.zeros(result.size, bool), sorted((own | dict(masks)).items())
    for label, scored in sorted(ranked, key=lambda pair: (pair[1].origin not in FIXED, -pair[1].confidence)):
        mask, kind = scored.mask.decode(), registry.kind(label)
        for other in placed if scored.origin not in FIXED and kind != "landmark" and (mask & taken).any() else ():
            mask = mask if is_nested(mask, other) or is_nested(other, mask) else mask & ~other
        found = replace(
            objects.get(label) or listed(label, registry, scored, None),
            confidence=scored.confidence,
            origin=scored.origin,
            flags=scored.flags,
            drawn=scored.origin == "drawn",
            curve=kind == "curve",
            landmark=kind == "landmark",
            points=scored.points,
        )
        objects[label] = remeasured(found, mask, result.spacing)
        if kind != "landmark":
            placed.append(mask)
            taken |= mask
    return replace(result, objects=tuple(found for _, found in sorted(objects.items())))


def remeasured(found: Object, mask: np.ndarray, spacing: Spacing | None) -> Object:
    """The object with another mask or spacing. Its caliper is read again along the same line."""
    packed = Rle.of(mask)
    left, top, *_ = box = Window(*rle.box(packed))
    if not (measures := measure(mask[box.slices], spacing, (left, top), found.kind)):
        lost = replace(found, state="lost", confidence=0.0, mask=packed, measures=None, caliper=None, flags=())
        return replace(lost, points=(), thickness_at=())
    points = found.points or as_points(points_of(mask, found.kind))
    moved = replace(found, state="tracked", mask=packed, measures=measures, points=points)
    return with_caliper(moved, found.caliper, found.mask, spacing) if found.caliper else moved


def as_points(points: np.ndarray) -> tuple[Point, ...]:
    return tuple(map(tuple, points.round(2).tolist()))


def with_caliper(found: Object, line: Reading | PlacedCaliper, read_on: Rle | None, spacing: Spacing | None) -> Object:
    """The object's thickness along a line, whose ends lie on the outline of the mask `read_on` if there is one."""
    ends = np.array([line.start, line.end])
    edges = ends if read_on == found.mask else calipers.crossing(clean_mask(found.mask.decode()), ends)
    return replace(found, caliper=calipers.reading(edges, spacing))


def measured(result: Result, spacing: Spacing | None) -> Result:
    objects = tuple(remeasured(found, found.mask.decode(), spacing) for found in result.objects)
    return replace(result, objects=objects, spacing=spacing)


def rescaled(result: Result, spacing: Spacing | None) -> Result:
    """A frame is measured in pixels if any of its objects lies on a strip that has another scale."""
    if spacing and spacing.strips:
        masks = [found.mask.decode() for found in result.objects]
        spacing = None if any(m[Window(*strip).slices].any() for m in masks for strip in spacing.strips) else spacing
    return result if spacing == result.spacing else measured(result, spacing)
