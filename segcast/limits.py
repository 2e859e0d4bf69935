"""What segcast refuses, and says so before it spends time or memory."""

import numpy as np

from segcast.errors import InputError

MIN_SIDE_PX, MAX_SIDE_PX = 16, 4096
MAX_OBJECTS, MAX_REFERENCES = 32, 16
MAX_ID = 254
"""A label image has one byte a pixel, and 255 means unlabelled."""


def check_size(height: int, width: int, what: str = "the frame", least_px: int = MIN_SIDE_PX) -> None:
    if not least_px <= min(height, width) <= max(height, width) <= MAX_SIDE_PX:
        raise InputError(f"{what} is {width}x{height}; each side must be {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels")


def check_frame(image: np.ndarray) -> None:
    if image.dtype != np.uint8 or image.shape[2:] not in ((), (3,)) or image.ndim < 2:
        raise InputError(f"a frame is (H, W, 3) or (H, W) uint8, not {image.shape} {image.dtype}")
    check_size(image.shape[0], image.shape[1])


def check_count(objects: int) -> None:
    if objects > MAX_OBJECTS:
        raise InputError(f"the annotation makes {objects} objects, and the limit is {MAX_OBJECTS}")


def check_references(count: int) -> None:
    if count > MAX_REFERENCES:
        raise InputError(f"{count} references are more than the limit of {MAX_REFERENCES}")


def crop_fits(crop: tuple[int, int, int, int], size: tuple[int, int]) -> bool:
    """For a crop of left, top, width and height, and a size of height and width."""
    left, top, width, height = crop
    return (
        min(left, top) >= 0
        and min(width, height) >= MIN_SIDE_PX
        and left + width <= size[1]
        and top + height <= size[0]
    )
