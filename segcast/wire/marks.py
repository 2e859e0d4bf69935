"""What a user says about one object."""

from msgspec import Struct

from segcast.wire.rle import Rle

Point = tuple[float, float]
"""x and y in pixels. The centre of the top left pixel is (0, 0)."""


class Mark(Struct, frozen=True, forbid_unknown_fields=True):
    """Adds or corrects an object: by a mask, or by a box, clicks or both, from which SAM draws one."""

    id: int
    name: str | None = None
    mask: Rle | None = None
    box: tuple[float, float, float, float] | None = None
    """Left, top, right, bottom."""
    inside: tuple[Point, ...] = ()
    outside: tuple[Point, ...] = ()


class Remove(Struct, frozen=True):
    id: int
