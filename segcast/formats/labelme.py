"""Reads LabelMe's JSON files."""

import base64
import io
import math
from pathlib import Path

import cv2
import numpy as np

from segcast import limits
from segcast.formats.images import BitDepth, open_image, read_picture, rgb_of
from segcast.formats.naming import Locate, PictureName
from segcast.formats.sketch import Sketch, box, ellipse, filled
from segcast.wire import Rle


def add(sketch: Sketch, document: dict, path: Path, locate: Locate, several: bool) -> None:
    file_name = str(document.get("imagePath") or "") or (path.name if several else "")

    def picture() -> np.ndarray | None:
        if data := document.get("imageData"):
            return rgb_of(open_image(io.BytesIO(base64.b64decode(data)), f"the picture in {path}"), BitDepth())
        beside = path.parent / file_name.replace("\\", "/")
        return read_picture(beside) if beside.is_file() and beside != path else None

    if several and not document["shapes"]:
        return
    position = sketch.place(locate(PictureName(file_name, several, picture)), file_name)
    size = int(document["imageHeight"]), int(document["imageWidth"])
    limits.check_size(*size, str(path))
    for shape in document["shapes"]:
        name, kind = str(shape["label"] or ""), shape.get("shape_type") or "polygon"
        points, group = np.array(shape["points"], float), shape.get("group_id")
        if kind == "mask":
            part = open_image(io.BytesIO(base64.b64decode(shape["mask"])), str(path), least_px=1).convert("L")
            shift = np.c_[np.eye(2), points.min(0).astype(int)]
            mask = cv2.warpAffine(np.asarray(part), shift, size[::-1], flags=cv2.INTER_NEAREST)
            sketch.paint(position, name, Rle.of(mask), group)
        elif kind in ("line", "linestrip"):
            sketch.curve(position, name, points, size, group)
        elif kind == "point":
            sketch.landmark(position, name, points[0], size)
        elif kind == "circle":
            sketch.paint(position, name, filled([ellipse(points[0], math.dist(*points)).tolist()], size), group)
        elif kind in ("polygon", "rectangle", "oriented_rectangle"):
            corners = box(*points) if kind == "rectangle" and len(points) == 2 else points
            sketch.paint(position, name, filled([corners.tolist()], size), group)
        else:
            sketch.skip(name, kind)
