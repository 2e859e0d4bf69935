"""LabelMe's JSON files."""

import base64
import io
import math
from pathlib import Path

import cv2
import numpy as np

from segcast import limits
from segcast.formats.images import open_image
from segcast.formats.sketch import Sketch, box, ellipse, filled
from segcast.wire import Rle


def add(sketch: Sketch, position: int, document: dict, path: Path) -> None:
    size = int(document["imageHeight"]), int(document["imageWidth"])
    limits.check_size(*size, str(path))
    for shape in document["shapes"]:
        name, kind = str(shape["label"]), shape.get("shape_type") or "polygon"
        points = np.array(shape["points"], float)
        if kind == "mask":
            part = open_image(io.BytesIO(base64.b64decode(shape["mask"])), str(path), least_px=1).convert("L")
            shift = np.c_[np.eye(2), points.min(0).astype(int)]
            sketch.paint(
                position, name, Rle.of(cv2.warpAffine(np.asarray(part), shift, size[::-1], flags=cv2.INTER_NEAREST))
            )
        elif kind in ("line", "linestrip"):
            sketch.curve(position, name, points, size)
        elif kind == "circle":
            sketch.paint(position, name, filled([ellipse(points[0], math.dist(*points)).tolist()], size))
        elif kind in ("polygon", "rectangle", "oriented_rectangle"):
            corners = box(*points) if kind == "rectangle" and len(points) == 2 else points
            sketch.paint(position, name, filled([corners.tolist()], size))
        else:
            sketch.skip(name, kind)
