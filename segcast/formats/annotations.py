"""Reads an annotation, whichever tool saved it, from a file or from a folder of them."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from segcast import labels, limits
from segcast.errors import InputError
from segcast.formats import coco, cvat, labelme, mask_files, segmentations
from segcast.formats.images import read_picture
from segcast.formats.label_images import Colour
from segcast.formats.naming import Locate, PictureName, by_number
from segcast.formats.sketch import Sketch, reading
from segcast.formats.volumes import is_volume
from segcast.labels import LabelledPicture
from segcast.project.drawings import Drawings
from segcast.project.registry import Registry
from segcast.wire import Kind

EXPORTS = ("annotations.xml", "annotations/instances_*.json", "masks.json")
"""In a folder that CVAT or segcast wrote, one of these files holds the whole annotation."""


def read_drawings(
    path: Path, locate: Locate = by_number, colours: dict[Colour, int] | None = None, clip: str | None = None
) -> Drawings:
    """Reads an annotation, which must have a mask. If it is in colour, `colours` is filled with each colour's id.

    A label volume is placed on the `clip` that it is for.
    """
    colours = {} if colours is None else colours
    if path.is_dir():
        drawings = _read_folder(path, locate, colours)
    elif is_volume(path):
        drawings = segmentations.read(path, clip)
    elif path.suffix.lower() in (".json", ".xml"):
        drawings = read_document(path, locate)
    else:
        drawings = mask_files.read([path], locate, colours)
    if _first_marked(drawings) is None:
        raise InputError(f"{path} marks no object")
    return drawings


def _first_marked(drawings: Drawings) -> int | None:
    return next((at for at in drawings.frames if any(drawn.mask.area() for drawn in drawings.on(at).values())), None)


def read_references(
    pictures: list[Path],
    annotations: list[Path],
    classes: bool = True,
    names: Mapping[int, str] = {},
    known: Mapping[int, str] = {},
) -> tuple[list[LabelledPicture], Registry]:
    """Returns the labelled pictures and their objects. One name or one colour is one object in all of them.

    Several of one name on one picture stay apart, unless they are `classes`. `names` replace the annotations' own.
    Objects that are `known` already keep their ids.
    """
    if len(pictures) != len(annotations):
        raise InputError("each --reference needs one --annotation, of one picture")
    references, ids = list[LabelledPicture](), SharedIds(classes)
    ids.add(Registry().including(known), {})
    for picture, annotation in zip(pictures, annotations, strict=True):
        colours: dict[Colour, int] = {}
        drawings, rgb = read_drawings(annotation, colours=colours), read_picture(picture)
        if known and {*colours.values()} - drawings.registry.given.keys():
            raise InputError(f"{annotation} tells its classes by colour, which a profile does not keep; use values")
        table, shared = np.arange(256, dtype=np.uint8), ids.add(drawings.registry, colours)
        table[[*shared]] = [*shared.values()]
        image = drawings.image(picture_position(picture, drawings))
        image = table[labels.padded(image, rgb.shape) if drawings.cropped else image]
        labels.check_fit(image, rgb.shape)
        references.append(LabelledPicture(rgb, image))
    return references, ids.registry({label for _, image in references for label in labels.ids(image)}, names)


def picture_position(picture: Path, drawings: Drawings) -> int:
    """Which of an annotation's frames a picture shows: the one that it is named after, or else the first."""
    number = by_number(PictureName(picture.name)) if PictureName(picture.name).is_frame else None
    return number if number is not None and number in drawings.frames else _first_marked(drawings) or 0


class SharedIds:
    """Gives the objects of several annotations one set of ids. One name, or else one colour or value, is one object.

    Several of one name in one annotation stay apart, unless they are `classes`.
    """

    def __init__(self, classes: bool) -> None:
        self._classes = classes
        self._ids: dict[tuple[str | Colour, int], int] = {}
        self._names: dict[int, str] = {}
        self._kinds: dict[int, Kind] = {}

    def add(self, registry: Registry, colours: Mapping[Colour, int]) -> dict[int, int]:
        """The shared id of each of an annotation's objects."""
        names = {label: name for label, serial in registry.serials.items() if (name := registry.given.get(serial))}
        meanings: dict[int, str | Colour] = {label: colour for colour, label in colours.items()}
        meanings |= {label: name.casefold() for label, name in names.items()}
        ids, shared = self._ids, {label: label for label in registry.serials}
        for label, meaning in meanings.items():
            instance = 0 if self._classes else sum(k < label and meanings[k] == meaning for k in meanings)
            shared[label] = ids.setdefault(
                (meaning, instance), max(ids.values()) + 1 if label in ids.values() else label
            )
        self._names = {shared[label]: name for label, name in names.items()} | self._names
        self._kinds = {shared[label]: registry.kind(label) for label in registry.serials} | self._kinds
        return shared

    def registry(self, used: Collection[int], names: Mapping[int, str] = {}) -> Registry:
        """Of these ids. `names` replace those of the annotations."""
        limits.check_count(len(used))
        named = {label: names.get(label) or self._names.get(label) for label in sorted(used)}
        return Registry().including(named, self._kinds)


def read_document(path: Path, locate: Locate = by_number) -> Drawings:
    with reading(path):
        if path.suffix.lower() == ".xml":
            return cvat.read(ElementTree.parse(path).getroot(), path, locate)
        document = json.loads(path.read_bytes())
        if "shapes" in document:
            labelme.add(sketch := Sketch(path), document, path, locate, several=False)
            return sketch.drawings()
        if "annotations" in document:
            return coco.read(document, path, locate)
    raise InputError(f"{path} is neither LabelMe JSON (`shapes`) nor COCO JSON (`annotations`)")


def _read_folder(folder: Path, locate: Locate, colours: dict[Colour, int]) -> Drawings:
    if whole := [file for pattern in EXPORTS for file in folder.glob(pattern)]:
        return read_document(whole[0], locate)
    inner = next((folder / name for name in ("SegmentationClass", "masks") if (folder / name).is_dir()), folder)
    files = sorted(file for file in inner.iterdir() if not file.name.startswith("."))
    if documents := [file for file in files if file.suffix.lower() == ".json"]:
        sketch = Sketch(folder)
        for file in documents:
            with reading(file):
                labelme.add(sketch, json.loads(file.read_bytes()), file, locate, several=len(documents) > 1)
        with reading(folder):
            return sketch.drawings()
    if masks := [file for file in files if file.suffix.lower() == ".png"]:
        return mask_files.read(masks, locate, colours)
    raise InputError(f"{folder} holds no LabelMe files, mask PNGs or CVAT export")
