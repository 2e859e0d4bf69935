"""What the readers of LabelMe, CVAT and COCO files share. Coordinates count from the picture's top left corner."""

import json
import logging
import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
from pycocotools import mask as coco

from segcast import labels, limits
from segcast.errors import InputError
from segcast.formats.kinds import refuse_other_kinds
from segcast.project.drawings import Drawing, Drawings
from segcast.prompters import lines
from segcast.prompters.geometry import is_nested
from segcast.wire import Kind, Rle, rle

log = logging.getLogger(__name__)

Size = tuple[int, int]
MAX_TEXT_BYTES = 200_000_000
"""The largest JSON or XML file. Parsing takes several times a file's size in memory."""
NO_OBJECT = {"_background_": 0, "__ignore__": labels.UNLABELLED}
"""LabelMe's names for what is erased, and what is unlabelled."""


class Sketch:
    """Collects a file's named shapes into drawings. Shapes of one name and one `instance` are one object."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._ids: dict[tuple[str, Hashable], int] = {(name, None): label for name, label in NO_OBJECT.items()}
        self._shapes: dict[int, list[tuple[int, Rle]]] = {}
        self._absent: list[tuple[str, range, Size]] = []
        self._landmarks: dict[str, dict[int, Drawing]] = {}
        """By name, and then by position."""
        self._pictures: dict[int, str] = {}
        self._kinds: dict[int, Kind] = {}
        self._skipped: dict[str, None] = {}

    def place(self, position: int, picture: str) -> int:
        """Returns the position, after checking that no other picture has it."""
        if (other := self._pictures.setdefault(position, picture)) != picture:
            raise InputError(f"{self._path} has {other} and {picture}, and does not say which frame each is")
        return position

    def paint(self, position: int, name: str, mask: Rle, instance: Hashable = None) -> None:
        label = self._id(name, instance)
        if mask.area():
            self._shapes.setdefault(position, []).append((label, mask))

    def curve(self, position: int, name: str, points: np.ndarray, size: Size, instance: Hashable = None) -> None:
        if len(points) < 2 or not np.isfinite(points).all():
            raise ValueError("a line needs two points")
        self._kinds[self._id(name, instance)] = "curve"
        self.paint(position, name, Rle.of(lines.band(points - 0.5, size)), instance)

    def landmark(self, position: int, name: str, point: np.ndarray, size: Size) -> None:
        """Points of one name on one frame are several landmarks, which are numbered from the second on."""
        if not ((point >= 0) & (point <= size[::-1])).all():
            raise InputError(f"the point {name!r} of {self._path} lies outside its picture")
        names = (f"{name.strip()} {number}" if number > 1 else name.strip() for number in count(1))
        free = next(name for name in names if position not in self._landmarks.get(name, {}))
        self._landmarks.setdefault(free, {})[position] = Drawing(Rle.of(lines.dot(point - 0.5, size)))
        limits.check_count(len(self._landmarks))

    def absent(self, name: str, positions: range, size: Size) -> None:
        self._absent.append((name.strip(), positions, size))

    def skip(self, name: str, kind: str) -> None:
        self._skipped[f"{name!r} ({kind})"] = None

    def drawings(self) -> Drawings:
        """Landmarks get the last ids, and take no pixels from what they lie on."""
        frames: dict[int, dict[int, Drawing]] = {}
        for name, positions, size in self._absent:
            absences = dict.fromkeys(positions, Drawing(Rle.empty(size)))
            if name in self._landmarks and (name, None) not in self._ids:
                self._landmarks[name] = absences | self._landmarks[name]
            else:
                _add(frames, self._id(name), absences)
        frames |= {at: frames.get(at, {}) | _flattened(shapes) for at, shapes in self._shapes.items()}
        names, kinds = {label: name for (name, _), label in self._ids.items()}, dict(self._kinds)
        for label, (name, drawn) in enumerate(self._landmarks.items(), len(self._ids) - len(NO_OBJECT) + 1):
            limits.check_count(label)
            names[label], kinds[label] = name, "landmark"
            _add(frames, label, drawn)
        drawings = Drawings.named(frames, names, kinds)
        report_skipped(self._path, list(self._skipped), bool(drawings.registry.serials))
        return drawings

    def _id(self, name: str, instance: Hashable = None) -> int:
        key = name.strip(), None if name.strip() in NO_OBJECT else instance
        label = self._ids.setdefault(key, len(self._ids) - len(NO_OBJECT) + 1)
        limits.check_count(len(self._ids) - len(NO_OBJECT))
        return label


def _add(frames: dict[int, dict[int, Drawing]], label: int, drawn: dict[int, Drawing]) -> None:
    for position, drawing in drawn.items():
        frames.setdefault(position, {})[label] = drawing


def _flattened(shapes: list[tuple[int, Rle]]) -> dict[int, Drawing]:
    """Paints one frame's shapes in order, except that an object's shape leaves a hole for any that is inside it."""
    image = np.zeros(shapes[0][1].size, np.uint8)
    earlier: list[tuple[int, np.ndarray]] = []
    for label, shape in shapes:
        mask = shape.decode()
        if label in NO_OBJECT.values():
            image[mask], earlier = label, [(owner, other & ~mask) for owner, other in earlier]
        else:
            holes = [other for owner, other in earlier if owner != label and is_nested(other, mask)]
            image[mask & ~np.any(holes, 0)] = label
            earlier.append((label, mask))
    return {label: Drawing(mask) for label, mask in rle.encode(image, sorted(dict(shapes).keys() - {0})).items()}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns any failure to read or parse an annotation file into an InputError that names the file."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path} is larger than {MAX_TEXT_BYTES // 10**6} MB")
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (json.JSONDecodeError, UnicodeDecodeError, ElementTree.ParseError, RecursionError) as error:
        refuse_other_kinds(path, "an annotation")
        raise InputError(f"{path} is not valid {path.suffix[1:].upper()}: {error}") from None
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, cv2.error) as error:
        raise InputError(f"{path} has a missing or malformed field ({type(error).__name__}: {error})") from None


def report_skipped(path: Path, shapes: list[str], others_remain: bool) -> None:
    if shapes and not others_remain:
        raise InputError(f"{path} has no area, line or point to follow, only {', '.join(shapes)}")
    if shapes:
        log.warning("Skipped in %s, as no area, line or point: %s", path, ", ".join(shapes))


def filled(polygons: list[list[float]], size: Size) -> Rle:
    """Fills polygons as COCO does: a pixel is inside if its centre is."""
    flat, most = [np.array(polygon, float).ravel() for polygon in polygons], 4 * max(size)
    if any(len(polygon) < 6 or not np.isfinite(polygon).all() for polygon in flat):
        raise ValueError("a polygon needs three points or more, each of two finite numbers")
    packed = coco.merge(coco.frPyObjects([polygon.clip(-most, most).tolist() for polygon in flat], *size))
    return Rle(size, packed["counts"].decode())


def box(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([first, (second[0], first[1]), second, (first[0], second[1])])


def ellipse(centre: np.ndarray, radii: np.ndarray | float) -> np.ndarray:
    turns = np.linspace(0, 2 * math.pi, 180, endpoint=False)
    return centre + radii * np.c_[np.cos(turns), np.sin(turns)]
