"""Outlines as masks, and LabelMe's files of them."""

import base64
import io
import math
from pathlib import Path

import cv2
import numpy as np
from pycocotools import mask as coco

from segcast import limits
from segcast.errors import InputError
from segcast.formats.images import open_image
from segcast.marking.drawings import Drawings
from segcast.wire import Rle


def read_labelme(document: dict, path: Path) -> Drawings:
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
        image[filled([points.ravel().tolist()], size).decode()] = ids[name]
    return Drawings.of([(0, image)], names)


def filled(polygons: list[list[float]], size: tuple[int, int]) -> Rle:
    """As COCO fills them: coordinates count from the picture's corner, and a pixel is in if its centre is."""
    bounded = [np.clip(np.array(line, float), -4 * max(size), 4 * max(size)) for line in polygons]
    if any(len(line) < 6 or not np.isfinite(line).all() for line in bounded):
        raise ValueError("a polygon needs three points")
    packed = coco.merge(coco.frPyObjects([line.tolist() for line in bounded], *size))
    return Rle(size, packed["counts"].decode())
