"""Reads an annotation, whichever tool saved it, from a file or from a folder of them."""

import json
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
    pictures: list[Path], annotations: list[Path], classes: bool = True
) -> tuple[list[LabelledPicture], Registry]:
    """Returns the labelled pictures and their objects. One name or one colour is one object in all of them.

    Several of one name on one picture stay apart, unless they are `classes`.
    """
    if len(pictures) != len(annotations):
        raise InputError("each --reference needs one --annotation, of one picture")
    references: list[LabelledPicture] = []
    names: dict[int, str] = {}
    kinds: dict[int, Kind] = {}
    ids: dict[tuple[str | Colour, int], int] = {}
    for picture, annotation in zip(pictures, annotations, strict=True):
        colours: dict[Colour, int] = {}
        drawings, rgb = read_drawings(annotation, colours=colours), read_picture(picture)
        given = drawings.registry.given
        table = np.arange(256, dtype=np.uint8)
        meanings: dict[int, str | Colour] = {label: colour for colour, label in colours.items()} | given
        for label, meaning in meanings.items():
            instance = 0 if classes else sum(other < label and meanings[other] == meaning for other in meanings)
            table[label] = ids.setdefault(
                (meaning, instance), max(ids.values()) + 1 if label in ids.values() else label
            )
        number = by_number(PictureName(picture.name)) if PictureName(picture.name).is_frame else None
        image = drawings.image(number if number in drawings.frames else _first_marked(drawings))
        image = table[labels.padded(image, rgb.shape) if drawings.cropped else image]
        labels.check_fit(image, rgb.shape)
        references.append(LabelledPicture(rgb, image))
        kinds |= {int(table[label]): kind for label, kind in drawings.registry.kinds.items()}
        names |= {int(table[label]): name for label, name in given.items()}
    used = sorted({label for _, image in references for label in labels.ids(image)})
    limits.check_count(len(used))
    return references, Registry().including({label: names.get(label) for label in used}, kinds)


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
