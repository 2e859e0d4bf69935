"""Reads an annotation file, whichever tool saved it."""

import json
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np

from segcast import labels, limits
from segcast.errors import InputError
from segcast.formats import coco, cvat, labelme, segmentations
from segcast.formats.images import read_picture
from segcast.formats.label_images import Colour, read_labels, read_names
from segcast.formats.sketch import Sketch
from segcast.formats.volumes import is_volume
from segcast.labels import LabelledPicture
from segcast.marking.drawings import Drawings
from segcast.marking.roster import Roster

MAX_JSON_BYTES = 200_000_000


def read_drawings(path: Path, colours: dict[Colour, int] | None = None) -> Drawings:
    """At least one object. If the file is a colour image, `colours` learns which id each colour got."""
    if is_volume(path):
        drawings = segmentations.read(path)
    elif path.suffix.lower() in (".json", ".xml"):
        drawings = read_document(path)
    else:
        image = labels.normalised(read_labels(path, {} if colours is None else colours), str(path))
        drawings = Drawings.of([(0, image)], read_names(path))
    if not drawings.roster.serials:
        raise InputError(f"{path} marks no object")
    return drawings


def read_references(pictures: list[Path], annotations: list[Path]) -> tuple[list[LabelledPicture], Roster]:
    """Labelled pictures, in which one name or one colour is one class throughout, and those classes."""
    if len(pictures) != len(annotations):
        raise InputError("each --reference needs one --annotation, of one picture")
    references: list[LabelledPicture] = []
    names: dict[int, str] = {}
    curves: set[int] = set()
    ids: dict[str | Colour, int] = {}
    for picture, annotation in zip(pictures, annotations, strict=True):
        colours: dict[Colour, int] = {}
        drawings, rgb = read_drawings(annotation, colours), read_picture(picture)
        given = {label: name for label, name in drawings.roster.names.items() if name != f"object {label}"}
        table = np.arange(256, dtype=np.uint8)
        for label, meaning in ({label: colour for colour, label in colours.items()} | given).items():
            table[label] = ids.setdefault(meaning, max(ids.values()) + 1 if label in ids.values() else label)
        image = table[labels.padded(drawings.image(), rgb.shape) if drawings.cropped else drawings.image()]
        labels.check_fit(image, rgb.shape)
        references.append(LabelledPicture(rgb, image))
        curves |= {int(table[label]) for label in drawings.roster.curves}
        names |= {int(table[label]): name for label, name in given.items()}
    classes = sorted({label for _, image in references for label in labels.ids(image)})
    limits.check_count(len(classes))
    return references, Roster().including({label: names.get(label) for label in classes}, curves)


def read_document(path: Path) -> Drawings:
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise InputError(f"{path} is larger than {MAX_JSON_BYTES // 10**6} MB")
        if path.suffix.lower() == ".xml":
            return cvat.read(ElementTree.parse(path).getroot(), path)
        document = json.loads(path.read_bytes())
        if "shapes" in document:
            labelme.add(sketch := Sketch(path), 0, document, path)
            return sketch.drawings()
        if "annotations" in document:
            return coco.read(document, path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}") from None
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, cv2.error) as error:
        raise InputError(f"{path} has a missing or malformed field ({type(error).__name__}: {error})") from None
    raise InputError(f"{path} is neither LabelMe JSON (`shapes`) nor COCO JSON (`annotations`)")
