"""LabelMe and COCO annotations."""

import base64
import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco

from segcast import labels, limits
from segcast.errors import InputError
from segcast.formats.images import open_image
from segcast.wire.rle import Rle, decode_runs

Frames = Iterable[tuple[int, np.ndarray]]


def read(document: Any, path: Path) -> tuple[Frames, dict[int, str]]:
    """Label images by frame number, and names by id."""
    try:
        if "shapes" in document:
            return _labelme(document, path)
        if "annotations" in document:
            names = {own["id"]: str(own["name"]) for own in document.get("categories", [])}
            used = sorted({own["category_id"] for own in document["annotations"]})
            fit = all(isinstance(own, int) and 1 <= own <= limits.MAX_ID for own in used)
            ids = {own: own if fit else row for row, own in enumerate(used, 1)}
            limits.check_count(len(ids))
            return list(_coco(document, ids, path)), {ids[own]: names[own] for own in used if own in names}
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, cv2.error) as error:
        raise InputError(f"{path} has a missing or malformed field ({type(error).__name__}: {error})") from None
    raise InputError(f"{path} is neither LabelMe JSON (`shapes`) nor COCO JSON (`annotations`)")


def _labelme(document: dict, path: Path) -> tuple[Frames, dict[int, str]]:
    size, ids = (int(document["imageHeight"]), int(document["imageWidth"])), {"_background_": 0, "__ignore__": 255}
    limits.check_size(*size, str(path))
    image = np.zeros(size, np.uint8)
    names: dict[int, str] = {}
    for shape in document["shapes"]:
        name, kind = str(shape["label"]).strip(), shape.get("shape_type") or "polygon"
        if name not in ids:
            names[len(names) + 1], ids[name] = name, len(names) + 1
            limits.check_count(len(names))
        points = np.array(shape["points"], float)
        if kind == "mask":
            part = np.asarray(
                open_image(io.BytesIO(base64.b64decode(shape["mask"])), str(path), least_px=1).convert("L")
            )
            shift = np.c_[np.eye(2), points.min(0).astype(int)]
            image[cv2.warpAffine(part, shift, size[::-1], flags=cv2.INTER_NEAREST) > 0] = ids[name]
            continue
        if kind == "rectangle" and len(points) == 2:
            points = np.array([points[0], (points[1, 0], points[0, 1]), points[1], (points[0, 0], points[1, 1])])
        elif kind == "circle":
            turns = np.linspace(0, 2 * math.pi, 180, endpoint=False)
            points = points[0] + math.dist(*points) * np.c_[np.cos(turns), np.sin(turns)]
        elif kind not in ("polygon", "rectangle", "oriented_rectangle"):
            raise InputError(f"{path}: {name!r} is a {kind}, which has no area; use a polygon, rectangle or circle")
        image[_filled([points.ravel().tolist()], size)] = ids[name]
    return [(0, image)], names


def _coco(document: dict, ids: dict[int, int], path: Path) -> Iterator[tuple[int, np.ndarray]]:
    """Several annotated images must say which `frame` each is, as segcast's own files do."""
    by_image: dict[Any, list[dict]] = {}
    for own in document["annotations"]:
        by_image.setdefault(own["image_id"], []).append(own)
    images = [image for image in document["images"] if image["id"] in by_image]
    if len(images) > 1 and not all("frame" in image for image in images):
        raise InputError(f"{path} annotates {len(images)} images and does not say which frame each is; export just one")
    for image in sorted(images, key=lambda image: image.get("frame", 0)):
        size = int(image["height"]), int(image["width"])
        masks: dict[int, np.ndarray] = {}
        limits.check_size(*size, str(path))
        for own in by_image[image["id"]]:
            shape, label = own.get("segmentation"), ids[own["category_id"]]
            if not shape:
                raise InputError(f"{path} has a box with no segmentation; export polygons or masks")
            if isinstance(shape, list):
                mask = _filled(shape, size)
            else:
                counts = shape["counts"]
                mask = Rle(size, counts).decode() if isinstance(counts, str) else decode_runs(counts, size)
            masks[label] = mask | masks.get(label, False)
        yield image.get("frame", 0), labels.image_of(masks)


def _filled(polygons: list[list[float]], size: tuple[int, int]) -> np.ndarray:
    """As COCO fills them: coordinates count from the picture's corner, and a pixel is in if its centre is."""
    bounded = [np.clip(np.array(own, float), -4 * max(size), 4 * max(size)) for own in polygons]
    if any(len(own) < 6 or not np.isfinite(own).all() for own in bounded):
        raise ValueError("a polygon needs three points")
    packed = coco.merge(coco.frPyObjects([own.tolist() for own in bounded], *size))
    return Rle(size, packed["counts"].decode()).decode()
