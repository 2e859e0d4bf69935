"""Pictures and label images as files."""

import io
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from segcast import limits
from segcast.errors import InputError
from segcast.formats.kinds import refuse_other_kinds


class BitDepth:
    """Scales 16-bit pixels to 8 by the most bits that a source has used so far, so a dark frame is not brightened."""

    def __init__(self) -> None:
        self._bits = 8

    def bytes_of(self, pixels: np.ndarray) -> np.ndarray:
        self._bits = max(self._bits, (int(pixels.max()).bit_length() + 1) // 2 * 2)
        return (np.maximum(pixels, 0) >> self._bits - 8).astype(np.uint8)


def open_image(path: Path | io.BytesIO, what: str, least_px: int = limits.MIN_SIDE_PX, page: int = 0) -> Image.Image:
    """Opens one page of an image, turned upright by its EXIF orientation."""
    with _open(path, what) as image:
        return _read_page(image, page, what, least_px)


def count_pages(path: Path) -> int:
    with _open(path, str(path)) as image:
        return getattr(image, "n_frames", 1) if image.format == "TIFF" else 1


def pages_of(path: Path, start: int) -> Iterator[Image.Image]:
    with _open(path, str(path)) as image:
        for page in range(start, getattr(image, "n_frames", 1)):
            yield _read_page(image, page, str(path), limits.MIN_SIDE_PX)


def read_picture(path: Path, depth: BitDepth | None = None) -> np.ndarray:
    if (pages := count_pages(path)) > 1:
        raise InputError(f"{path} is a stack of {pages} pictures, where one is needed")
    image, depth = open_image(path, str(path)), depth or BitDepth()
    if image.mode == "RGB" and path.suffix.lower() != ".jpg" and np.max(image.getextrema()) < 64:
        deep = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
        if deep is not None and deep.dtype == np.uint16:  # Pillow keeps only the high byte of deep colour.
            return depth.bytes_of(deep[..., ::-1])
    return rgb_of(image, depth)


def rgb_of(image: Image.Image, depth: BitDepth) -> np.ndarray:
    if image.mode.startswith("I"):  # Sixteen bits, which Pillow would clip.
        image = Image.fromarray(depth.bytes_of(np.asarray(image)))
    return np.array(image.convert("RGB"))


def _read_page(image: Image.Image, page: int, what: str, least_px: int) -> Image.Image:
    image.seek(page)
    limits.check_size(image.height, image.width, what, least_px)
    return ImageOps.exif_transpose(image)


@contextmanager
def _open(path: Path | io.BytesIO, what: str) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(path)
        with closing(image):
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{what} is larger than {limits.MAX_SIDE_PX} pixels a side") from None
    except Image.UnidentifiedImageError:
        if isinstance(path, Path):
            refuse_other_kinds(path, "an image")
        raise InputError(f"{what} is not an image") from None
    except (OSError, SyntaxError) as error:
        reason = getattr(error, "strerror", None) or "it is not a whole image"
        raise InputError(f"cannot read {what}: {reason}") from None
