"""Masks as image files, in the ways that editors save them."""

import io
import json
import re
from collections.abc import Mapping
from pathlib import Path

import cv2
import msgspec
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from segcast import labels, limits
from segcast.errors import InputError
from segcast.formats.images import open_image

NAMES_KEY = "segcast:names"
BLEND_SHARE = 0.35
"""A colour with less than this share of its pixels away from any edge is a soft brush's rim, not an object."""

Colour = tuple[int, ...]


def png_of(label_image: np.ndarray, names: Mapping[int, str] = {}) -> bytes:
    """An indexed PNG: the values are ids, and viewers show them in colour."""
    image, buffer, text = Image.fromarray(label_image), io.BytesIO(), PngInfo()
    image.putpalette(labels.PALETTE.tobytes())
    if names:
        text.add_text(NAMES_KEY, json.dumps(names))
    image.save(buffer, "PNG", compress_level=1, pnginfo=text)
    return buffer.getvalue()


def read_names(path: Path) -> dict[int, str]:
    try:
        return msgspec.json.decode(open_image(path, str(path)).info.get(NAMES_KEY, "{}"), type=dict[int, str])
    except msgspec.DecodeError as error:
        raise InputError(f"the names in {path} are damaged: {error}") from None


def read_labels(path: Path, colours: dict[Colour, int]) -> np.ndarray:
    """It may be empty. The `colours` that are known keep their ids, and new ones are added to them."""
    image, found = _label_image(path, colours)
    colours |= found
    return labels.normalised(image, str(path)) if image.any() else image.astype(np.uint8)


def _label_image(path: Path, known: dict[Colour, int]) -> tuple[np.ndarray, dict[Colour, int]]:
    """Indices and grey values are ids. Colours are numbered from the top of the picture down."""
    if re.fullmatch(r"\.(jpe?g|jfif)", path.suffix, re.IGNORECASE):
        raise InputError(f"{path} is a JPEG, whose compression changes label values; save the mask as PNG")
    image = open_image(path, str(path))
    rgba = np.array(image.convert("RGBA"))
    rgb, opaque = rgba[..., :3], rgba[..., 3] > rgba[..., 3].max() // 2
    lit = np.asarray(rgb.any(2))
    if image.mode == "P":
        indices = np.asarray(image)
        # An editor may order its palette as it likes. Then index 0 is not the black or clear background.
        blank = ~opaque if not opaque.all() else ~lit
        levels = np.unique(rgb) if (rgb == rgb[..., :1]).all() and lit.any() else [128]
        greys_are_ids = all(level <= limits.MAX_OBJECTS or level == 255 for level in levels)
        if not greys_are_ids and (not blank.any() or blank[indices == 0].any()):
            return indices, {}
    elif image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        return (values > 0 if set(np.unique(values).tolist()) == {0, 65535} else values), {}

    painted = lit if opaque.all() else opaque
    if (rgb[painted] == rgb[painted][:, :1]).all():
        grey = np.where(opaque, rgb[..., 0], 0)
        if not opaque.all() and len(np.unique(grey[opaque])) == 1 and grey.max() in (0, 255):
            return opaque, {}
        if grey[0, 0] == 255 and grey.min() == 0 and _framed_in_one_colour(rgb) and len(np.unique(grey)) == 2:
            raise InputError(f"{path} is black on white; invert it, since white marks the object")
        return _without_rims(grey[..., None], grey > 0, path)[..., 0], {}
    if painted.all():  # With nothing black or clear, the paper is the colour that runs all round, or else white.
        painted = np.asarray((rgb != (rgb[0, 0] if _framed_in_one_colour(rgb) else 255)).any(2))
    colours = _without_rims(np.dstack([rgb, painted]) * painted[..., None], painted, path)
    codes, first, inverse = np.unique(colours.view(np.uint32), return_index=True, return_inverse=True)
    ids, table = dict(known), np.zeros(len(codes), np.uint8)
    for row in np.argsort(first):
        if codes[row]:
            table[row] = ids.setdefault(
                tuple(colours.reshape(-1, 4)[first[row], :3].tolist()), max(ids.values(), default=0) + 1
            )
    return table[inverse].reshape(painted.shape), ids


def _framed_in_one_colour(rgb: np.ndarray) -> bool:
    return bool((rgb[[0, -1]] == rgb[0, 0]).all() and (rgb[:, [0, -1]] == rgb[0, 0]).all())


def _without_rims(values: np.ndarray, painted: np.ndarray, path: Path) -> np.ndarray:
    """Gives each pixel of a soft brush's rim the nearest of the solid values. A crisp label image stays as it is."""
    codes = (values.astype(np.int64) << 8 * np.arange(values.shape[2])).sum(2)
    distinct, first, inverse, counts = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
    if len(distinct) <= 8 or (values.shape[2] == 1 and distinct[-2] <= limits.MAX_OBJECTS):
        return values
    ranks, square = inverse.reshape(codes.shape).astype(np.float32), np.ones((3, 3))
    flat = cv2.erode(ranks, square) == cv2.dilate(ranks, square)
    solid = (np.bincount(inverse.ravel(), flat.ravel()) > BLEND_SHARE * counts) | (distinct == 0)
    if counts[~solid].sum() > 0.7 * painted.sum():
        raise InputError(f"{path} looks like a picture, not a mask: it has {len(distinct)} colours or grey levels")
    limits.check_count(int(solid.sum()) - 1)
    palette = values.reshape(-1, values.shape[2])[first].astype(int)
    distances = abs(palette[:, None, :3] - palette[solid][None, :, :3]).sum(2)
    return np.where(solid[:, None], palette, palette[solid][distances.argmin(1)]).astype(np.uint8)[
        inverse.reshape(codes.shape)
    ]
