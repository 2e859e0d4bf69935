"""An object's outline, its centre line, and its thickness along that."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from segcast.errors import InputError
from segcast.measures import shapes
from segcast.prompters import lines
from segcast.wire import Object, Result

OUTLINE_POINTS = 200
"""The same for every mask, so that frames can be compared point by point."""
COLUMNS = (
    "frame", "source_time", "id", "name", "unit", "line", "point", "x", "y", "distance", "thickness",
    "state", "confidence", "flags",
)  # fmt: skip


@dataclass(frozen=True)
class Shape:
    """An object's largest part, in the unit of its measures. Points are x and y from the frame's top left corner."""

    outline: np.ndarray
    """(P, 2), evenly spaced. It is empty for a curve and for a landmark."""
    centre_line: np.ndarray
    """(Q, 2), evenly spaced, from the left or the top end. A landmark has one point."""
    distance: np.ndarray
    """(Q,): along the centre line."""
    thickness: np.ndarray
    """(Q,): at a right angle to it, and 0 for a curve and for a landmark."""


def shape_of(result: Result, id: int, points: int = lines.POINTS) -> Shape | None:
    """The shape of the object with this id, with this many `points` on its centre line, or None while it is lost."""
    if not (matches := [found for found in result.objects if found.id == id]):
        raise InputError(f"there is no object {id}; the objects are {[found.id for found in result.objects]}")
    return _shape(matches[-1], result, points)


def _shape(found: Object, result: Result, count: int) -> Shape | None:
    if found.state == "lost":
        return None
    scale, outline = shapes.scale_of(result.spacing), np.empty((0, 2))
    if found.kind == "area":
        rings = shapes.outlines(shapes.clean_mask(found.mask.decode()))
        ring = max(rings, key=lambda ring: lines.length_along(ring)[-1])
        outline = lines.resample((ring + 0.5) * scale, OUTLINE_POINTS, closed=True)
        centre = shapes.centre_line_of(found.mask, result.spacing)
        line, thickness = centre.points + scale / 2, centre.thickness
    else:
        line = (np.array(found.points or shapes.points_of(found.mask.decode(), found.kind)) + 0.5) * scale
        thickness = np.zeros(len(line))
    lengths = lines.length_along(line)
    at = np.linspace(0, lengths[-1], 1 if found.landmark else count)
    x, y, thickness = (np.interp(at, lengths, values) for values in (*line.T, thickness))
    return Shape(outline, np.c_[x, y], at, thickness)


def rows_of(result: Result, points: int) -> Iterator[list[object]]:
    """A row of `COLUMNS` for each point of each object, and one for a lost object. Names are not escaped."""
    for found in result.objects:
        start = [result.frame, result.source_time, found.id, found.name, "mm" if result.spacing else "px"]
        end = [found.state, found.confidence, " ".join(found.flags)]
        if not (shape := _shape(found, result, points)):
            yield [*start, *[None] * 6, *end]
            continue
        for point, xy in enumerate(shape.outline.round(4).tolist()):
            yield [*start, "outline", point, *xy, None, None, *end]
        for point, row in enumerate(np.c_[shape.centre_line, shape.distance, shape.thickness].round(4).tolist()):
            yield [*start, "centre", point, *row, *end]
