"""Reads and writes label images as picture files, in the ways that image editors save them."""

import io
import itertools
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
from segcast.wire import Kind

NAMES_KEY = "segcast:names"
KIND_KEYS: dict[Kind, str] = {"curve": "segcast:curves", "landmark": "segcast:landmarks"}
THIN_SHARE, BLEND_SHARE = 0.1, 0.35
"""A soft brush's rim is nearly all edge, so a colour with under 10% of its pixels away from an edge may be one. With
more colours than there can be objects, some must be rims, and every colour under 35% is taken for one."""
FRAGMENT_PX = 10
"""Each shade of a rim comes in scattered pieces, of fewer pixels than this on average. A thin object does not."""
BLEND_TOLERANCE = 12
"""A rim's shade is a mix of two solid colours, to within this many of 255 levels, which allows for rounding."""

Colour = tuple[int, ...]


def png_of(label_image: np.ndarray, names: Mapping[int, str] = {}, kinds: Mapping[int, Kind] = {}) -> bytes:
    """Encodes an indexed PNG, whose values are ids. Its text chunks keep the names, and the kinds."""
    image, buffer, text = Image.fromarray(label_image), io.BytesIO(), PngInfo()
    image.putpalette(labels.PALETTE.tobytes())
    ids = {key: sorted(label for label in kinds if kinds[label] == kind) for kind, key in KIND_KEYS.items()}
    for key, value in ((NAMES_KEY, names), *ids.items()):
        if value:
            text.add_text(key, json.dumps(value))
    image.save(buffer, "PNG", compress_level=1, pnginfo=text)
    return buffer.getvalue()


def read_names_and_kinds(path: Path) -> tuple[dict[int, str], dict[int, Kind]]:
    text, decode = open_image(path, str(path)).info, msgspec.json.decode
    try:
        kinds = {at: kind for kind, key in KIND_KEYS.items() for at in decode(text.get(key, "[]"), type=set[int])}
        return decode(text.get(NAMES_KEY, "{}"), type=dict[int, str]), kinds
    except msgspec.DecodeError as error:
        raise InputError(f"the names or curves in {path} are damaged: {error}") from None


def read_labels(path: Path, colours: dict[Colour, int], page: int = 0, by_colour: bool = False) -> np.ndarray:
    """Reads a label image, which may be empty. Known `colours` keep their ids, and new ones are added to them.

    With `by_colour`, only the known colours are objects, and any other is background.
    """
    image = _by_colour(path, colours) if by_colour else _label_image(path, colours, page)
    return labels.validate_labels(image, str(path)) if image.any() else image.astype(np.uint8)


def _by_colour(path: Path, colours: dict[Colour, int]) -> np.ndarray:
    rgb = np.asarray(open_image(path, str(path)).convert("RGB"))
    image = np.zeros(rgb.shape[:2], np.uint8)
    for colour, label in colours.items():
        image[cv2.inRange(rgb, colour, colour) > 0] = label
    return image


def _label_image(path: Path, ids: dict[Colour, int], page: int) -> np.ndarray:
    """Takes indices and grey values as ids. New colours are numbered from the top down, and added to `ids`."""
    if re.fullmatch(r"\.(jpe?g|jfif)", path.suffix, re.IGNORECASE):
        raise InputError(f"{path} is a JPEG, whose compression changes label values; save the mask as PNG")
    image = open_image(path, str(path), page=page)
    rgba = np.array(image.convert("RGBA"))
    rgb, opaque = rgba[..., :3], rgba[..., 3] > rgba[..., 3].max() // 2
    lit = np.asarray(rgb.any(2))
    if image.mode == "P":
        indices = np.asarray(image)
        # An editor may order its palette as it likes. Then index 0 is not the black or clear background.
        blank = ~opaque if not opaque.all() else ~lit
        levels = np.unique(rgb) if (rgb == rgb[..., :1]).all() and lit.any() else [128]
        greys_are_ids = all(level <= limits.MAX_OBJECTS or level == 255 for level in levels)
        if not greys_are_ids and (not blank.any() or blank[indices == 0].any()) and _solid(rgb)[0].all():
            return indices
    elif image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        return values > 0 if set(np.unique(values).tolist()) == {0, 65535} else values

    painted = lit if opaque.all() else opaque
    if (rgb[painted] == rgb[painted][:, :1]).all():
        grey = np.where(opaque, rgb[..., 0], 0)
        if not opaque.all() and len(np.unique(grey[opaque])) == 1 and grey.max() in (0, 255):
            return opaque
        if grey[0, 0] == 255 and grey.min() == 0 and _framed_in_one_colour(rgb) and len(np.unique(grey)) == 2:
            raise InputError(f"{path} is black on white; invert it, since white marks the object")
        return _without_rims(grey[..., None], grey > 0, path)[..., 0]
    if painted.all():  # With nothing black or clear, the background is the border's colour, or else white.
        painted = np.asarray((rgb != (rgb[0, 0] if _framed_in_one_colour(rgb) else 255)).any(2))
    colours = _without_rims(np.dstack([rgb, painted]) * painted[..., None], painted, path)
    codes, first, inverse = np.unique(colours.view(np.uint32), return_index=True, return_inverse=True)
    table = np.zeros(len(codes), np.uint8)
    for row in np.argsort(first):
        if codes[row]:
            colour = tuple(colours.reshape(-1, 4)[first[row], :3].tolist())
            table[row] = ids.setdefault(colour, max(ids.values(), default=0) + 1)
    return table[inverse].reshape(painted.shape)


def _framed_in_one_colour(rgb: np.ndarray) -> bool:
    return bool((rgb[[0, -1]] == rgb[0, 0]).all() and (rgb[:, [0, -1]] == rgb[0, 0]).all())


def _without_rims(values: np.ndarray, painted: np.ndarray, path: Path) -> np.ndarray:
    """Gives each pixel of a soft rim the nearest of the solid values. A crisp label image stays as it is."""
    if values.shape[2] == 1 and values[values < 255].max(initial=0) <= limits.MAX_OBJECTS:
        return values
    solid, palette, ranks = _solid(values)
    if solid.all():
        return values
    if np.count_nonzero(~solid[ranks]) > 0.7 * painted.sum():
        raise InputError(f"{path} looks like a picture, not a mask: it has {len(palette)} colours or grey levels")
    limits.check_count(int(solid.sum()) - 1)
    distances = abs(palette[:, None, :3] - palette[solid][None, :, :3]).sum(2)
    return np.where(solid[:, None], palette, palette[solid][distances.argmin(1)]).astype(np.uint8)[ranks]


def _solid(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns which of the image's colours are solid and not rims, the colours, and each pixel's index in them."""
    codes = (values.astype(np.int64) << 8 * np.arange(values.shape[2])).sum(2)
    distinct, first, ranks, counts = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
    ranks, square = ranks.reshape(codes.shape), np.ones((3, 3), np.uint8)
    palette = values.reshape(codes.size, -1)[first].astype(int)
    flat = cv2.erode(np.float32(ranks), square) == cv2.dilate(np.float32(ranks), square)
    shares = np.where(distinct == 0, 1, np.bincount(ranks.ravel(), flat.ravel()) / counts)
    if len(distinct) > limits.MAX_OBJECTS + 2:
        return shares > BLEND_SHARE, palette, ranks
    thin = shares < THIN_SHARE
    solid = ~thin
    for rank in np.flatnonzero(thin):
        pixels = np.uint8(ranks == rank)
        pieces, beside = cv2.connectedComponents(pixels)[0] - 1, np.unique(ranks[cv2.dilate(pixels, square) > pixels])
        ragged = (pieces > 3 and counts[rank] < FRAGMENT_PX * pieces) or thin[beside].any()
        solid[rank] = not (ragged and _is_blend(palette[rank, :3], palette[~thin, :3]))
    return solid, palette, ranks


def _is_blend(colour: np.ndarray, solids: np.ndarray) -> bool:
    for start, end in itertools.combinations(solids, 2):
        share = (colour - start) @ (end - start) / max(1, (end - start) @ (end - start))
        if 0 < share < 1 and abs(start + share * (end - start) - colour).max() <= BLEND_TOLERANCE:
            return True
    return False
