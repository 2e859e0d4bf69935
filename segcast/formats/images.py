"""Pictures and label images as files."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from segcast import labels, limits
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


def png_of(label_image: np.ndarray) -> bytes:
    """An indexed PNG: the values are ids, and viewers show them in colour."""
    image, buffer = Image.fromarray(label_image), io.BytesIO()
    image.putpalette(labels.PALETTE.tobytes())
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def write_whole(path: Path, data: bytes) -> None:
    """A reader sees the file whole or not at all, even if the process is killed."""
    draft = path.with_name(f".{path.name}.part")
    draft.write_bytes(data)
    draft.replace(path)
