"""What a user says about one object."""

from typing import Annotated

from msgspec import Meta, Struct

from segcast.wire.rle import Rle

Name = Annotated[str, Meta(min_length=1, max_length=100)]
Point = tuple[float, float]
"""x and y in pixels. The centre of the top left pixel is (0, 0)."""


class Mark(Struct, frozen=True, forbid_unknown_fields=True):
    """Adds or corrects an object: by a mask, a curve's points, a landmark's point, or a box or clicks for SAM."""

    id: int | None = None
    """None for a new object, which gets an id that the run has not used."""
    name: Name | None = None
    mask: Rle | None = None
    box: tuple[float, float, float, float] | None = None
    """Left, top, right, bottom."""
    inside: tuple[Point, ...] = ()
    outside: tuple[Point, ...] = ()
    curve: tuple[Point, ...] = ()
    choice: int = 0
    """Which of the things that one click can mean, the likeliest first."""
    point: Point | None = None


class Remove(Struct, frozen=True):
    id: int
