"""Reads CVAT's XML, for video and for images."""

import math
import re
from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from segcast import limits
from segcast.errors import InputError
from segcast.formats.naming import Locate, PictureName
from segcast.formats.sketch import Size, Sketch, box, ellipse, filled
from segcast.project.drawings import Drawings
from segcast.wire import Rle

MAX_ABSENT_FRAMES = 1_000_000
"""The longest absence that is kept: over 9 hours at 30 fps. It stops a wrong length from filling the memory."""


def read(root: Element, path: Path, locate: Locate) -> Drawings:
    if root.tag != "annotations":
        raise InputError(f"{path} is XML, but not CVAT's")
    sketch = Sketch(path)
    if tracks := root.findall("track"):
        last = root.findtext(".//stop_frame") or int(root.findtext(".//size") or 0) - 1
        if (original := root.find(".//original_size")) is None:
            raise InputError(f"{path} does not give its video's size")
        size = int(original.findtext("height", "")), int(original.findtext("width", ""))
        limits.check_size(*size, str(path))
        step = re.search(r"step\s*=\s*(\d+)", root.findtext(".//frame_filter") or "")
        _add_tracks(sketch, tracks, size, int(last) + 1, int(step[1]) if step else 1)
    for image in (images := [image for image in root.findall("image") if len(image)]):
        position = sketch.place(locate(PictureName(name := image.attrib["name"], len(images) > 1)), name)
        size = int(image.attrib["height"]), int(image.attrib["width"])
        limits.check_size(*size, str(path))
        for shape in sorted(image, key=lambda shape: int(shape.get("z_order", 0))):
            _add(sketch, position, shape.attrib["label"], shape, size)
    return sketch.drawings()


def _add_tracks(sketch: Sketch, tracks: list[Element], size: Size, end: int, step: int) -> None:
    """Adds the tracks' key frames, and not the shapes that CVAT interpolated between them.

    A shape that was drawn on one frame is exported as a track that goes outside on the task's next, which is a `step`
    later. That is no absence. Tracks with one label are one object, unless they are drawn at the same time.
    """
    shown = Counter((track.get("label"), s.get("frame")) for track in tracks for s in track if s.get("outside") != "1")
    together, seen = {label for (label, _), count in shown.items() if count > 1}, Counter[str]()
    shapes, gone = [], []
    for track in tracks:
        label, keys = track.attrib["label"], [shape for shape in track if shape.get("keyframe", "1") == "1"]
        single = len(keys) == 2 and keys[1].get("outside") == "1" and _frame(keys[1]) - _frame(keys[0]) <= step
        seen[label] += not single
        name = f"{label} {seen[label]}" if label in together and seen[label] > 1 and not single else label
        shapes += [(name, shape) for shape in keys if shape.get("outside") != "1"]
        gone += [(name, _frame(shape)) for shape in keys if shape.get("outside") == "1" and not single]
    for name, shape in sorted(shapes, key=lambda pair: int(pair[1].get("z_order", 0))):
        _add(sketch, _frame(shape), name, shape, size)
    for name, start in gone:
        back = min((_frame(shape) for other, shape in shapes if other == name and _frame(shape) >= start), default=end)
        sketch.absent(name, range(start, min(back, start + MAX_ABSENT_FRAMES)), size)


def _frame(shape: Element) -> int:
    return int(shape.attrib["frame"])


def _add(sketch: Sketch, position: int, name: str, shape: Element, size: Size) -> None:
    def numbers(*keys: str) -> np.ndarray:
        return np.array([shape.attrib[key] for key in keys], float)

    if shape.tag in ("polygon", "polyline", "points"):
        points = np.array([point.split(",") for point in shape.attrib["points"].split(";")], float)
    elif shape.tag == "box":
        points = box(numbers("xtl", "ytl"), numbers("xbr", "ybr"))
    elif shape.tag == "ellipse":
        points = ellipse(numbers("cx", "cy"), numbers("rx", "ry"))
    elif shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height").astype(int).tolist()
        limits.check_size(height, width, f"the mask of {name!r}", least_px=1)
        mask = np.zeros(size, bool)
        # Its runs go along rows, where COCO's go down columns.
        part = Rle.of_runs([int(run) for run in shape.attrib["rle"].split(",")], (width, height)).decode().T
        mask[top : top + height, left : left + width] = part[: size[0] - top, : size[1] - left]
        return sketch.paint(position, name, Rle.of(mask))
    else:
        return sketch.skip(name, shape.tag)
    angle, centre = math.radians(float(shape.get("rotation", 0))), points.mean(0)
    points = centre + (points - centre) @ [[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]]
    if shape.tag == "points":
        for point in points:
            sketch.landmark(position, name, point, size)
        return None
    if shape.tag == "polyline":
        return sketch.curve(position, name, points, size)
    return sketch.paint(position, name, filled([points.round(6).tolist()], size))
