"""An object's outline, its centre line, and its thickness along that."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from segcast.errors import InputError
from segcast.measures import shapes
from segcast.prompters import lines
from segcast.wire import Result

OUTLINE_POINTS = 200
"""The same for every mask, so that frames can be compared point by point."""
COLUMNS = ("frame", "source_time", "id", "name", "unit", "line", "point", "x", "y", "distance", "thickness")


@dataclass(frozen=True)
class Shape:
    """An object's largest part, in the unit of its measures. Points are x and y from the frame's top left corner."""

    outline: np.ndarray
    """(P, 2), evenly spaced. It is empty for a curve."""
    centre_line: np.ndarray
    """(Q, 2), evenly spaced, from the left or the top end."""
    distance: np.ndarray
    """(Q,): along the centre line."""
    thickness: np.ndarray
    """(Q,): at a right angle to it, and 0 for a curve."""


def shape_of(result: Result, id: int) -> Shape | None:
    """The shape of the object with this id, or None while it is lost."""
    if not (matches := [found for found in result.objects if found.id == id]):
        raise InputError(f"there is no object {id}; the objects are {[found.id for found in result.objects]}")
    found, spacing = matches[-1], result.spacing
    if found.state == "lost":
        return None
    ring = max(shapes.outlines(shapes.clean_mask(found.mask.decode())), key=lambda ring: lines.length_along(ring)[-1])
    ring = (ring + 0.5) * ((spacing.x_mm, spacing.y_mm) if spacing else 1)
    line, thickness = lines.centre_line(ring)
    outline = lines.resample(ring, OUTLINE_POINTS, closed=True)
    return Shape(outline[: 0 if found.curve else None], line, lines.length_along(line), thickness * (not found.curve))


def rows_of(result: Result) -> Iterator[list[object]]:
    """A row of `COLUMNS` for each point of each object. Names are not escaped for spreadsheets."""
    for found in result.objects:
        if shape := shape_of(result, found.id):
            start = [result.frame, result.source_time, found.id, found.name, "mm" if result.spacing else "px"]
            for point, xy in enumerate(shape.outline.round(4).tolist()):
                yield [*start, "outline", point, *xy, None, None]
            for point, row in enumerate(np.c_[shape.centre_line, shape.distance, shape.thickness].round(4).tolist()):
                yield [*start, "centre", point, *row]
