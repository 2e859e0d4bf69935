"""Pictures and label images as files."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from segcast import limits
from segcast.errors import InputError


def open_image(path: Path | io.BytesIO, what: str, least_px: int = limits.MIN_SIDE_PX) -> Image.Image:
    """Upright, as viewers show it."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            limits.check_size(image.height, image.width, what, least_px)
            return ImageOps.exif_transpose(image)
    except Image.DecompressionBombError:
        raise InputError(f"{what} is larger than {limits.MAX_SIDE_PX} pixels a side") from None
    except (OSError, SyntaxError) as error:
        raise InputError(
            f"cannot read {what}: {getattr(error, 'strerror', None) or 'it is not a whole image'}"
        ) from None


def read_picture(path: Path) -> np.ndarray:
    image = open_image(path, str(path))
    if image.mode.startswith("I"):  # Sixteen bits, which Pillow would clip.
        grey = np.asarray(image)
        image = Image.fromarray((grey >> max(0, int(grey.max()).bit_length() - 8)).astype(np.uint8))
    return np.array(image.convert("RGB"))
