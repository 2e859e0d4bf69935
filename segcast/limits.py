"""Limits on the input, which are checked before any time or memory is spent on it."""

import numpy as np

from segcast.errors import InputError

MIN_SIDE_PX, MAX_SIDE_PX = 16, 4096
MAX_OBJECTS, MAX_REFERENCES = 32, 32
"""Each object adds to the time of every frame, and each reference picture to that of scene mode's matching."""
MAX_ID, UNLABELLED = 254, 255
"""A label image has one byte a pixel, and 255 means unlabelled."""


def check_size(height: int, width: int, what: str = "the frame", least_px: int = MIN_SIDE_PX) -> None:
    if not least_px <= min(height, width) <= max(height, width) <= MAX_SIDE_PX:
        raise InputError(f"{what} is {width}x{height}; each side must be {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels")


def validate_frame(frame: object) -> np.ndarray:
    image = np.asarray(frame)
    if image.dtype != np.uint8 or image.shape[2:] not in ((), (3,)) or image.ndim < 2:
        given = f"{image.shape} {image.dtype}" if image.ndim else type(frame).__name__
        raise InputError(f"a frame is (H, W, 3) or (H, W) uint8, not {given}")
    check_size(image.shape[0], image.shape[1])
    return image


def check_count(objects: int) -> None:
    if objects > MAX_OBJECTS:
        raise InputError(f"the annotation makes {objects} objects, and the limit is {MAX_OBJECTS}")


def check_references(count: int) -> None:
    if count > MAX_REFERENCES:
        raise InputError(f"{count} references are more than the limit of {MAX_REFERENCES}")


def check_crop(crop: tuple[int, int, int, int] | None, size: tuple[int, int]) -> None:
    if crop and not crop_fits(crop, size):
        raise InputError(
            f"the crop {crop} must lie in the {size[1]}x{size[0]} frame, and be {MIN_SIDE_PX} pixels a side or more"
        )


def crop_fits(crop: tuple[int, int, int, int], size: tuple[int, int]) -> bool:
    """Whether a crop (left, top, width, height) is large enough, and lies within a frame (height, width)."""
    left, top, width, height = crop
    inside = left + width <= size[1] and top + height <= size[0]
    return min(left, top) >= 0 and min(width, height) >= MIN_SIDE_PX and inside
