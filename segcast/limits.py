"""What segcast refuses, and says so before it spends time or memory."""

from segcast.errors import InputError

MIN_SIDE_PX, MAX_SIDE_PX = 16, 4096
MAX_OBJECTS = 32
MAX_ID = 254
"""A label image has one byte a pixel, and 255 means unlabelled."""


def check_size(height: int, width: int, what: str = "the frame") -> None:
    if not MIN_SIDE_PX <= min(height, width) <= max(height, width) <= MAX_SIDE_PX:
        raise InputError(f"{what} is {width}x{height}; each side must be {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels")


def check_count(objects: int) -> None:
    if objects > MAX_OBJECTS:
        raise InputError(f"the annotation makes {objects} objects, and the limit is {MAX_OBJECTS}")
