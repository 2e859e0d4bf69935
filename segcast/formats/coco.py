"""Reads and writes COCO files, with the extra keys of docs/output.md. Masks stay run-length encoded throughout."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec
import numpy as np
from pycocotools import mask as coco

from segcast import labels, limits
from segcast.errors import InputError
from segcast.formats.files import replacing
from segcast.formats.naming import Locate, PictureName, by_number
from segcast.formats.sketch import Size, filled, reading, report_skipped
from segcast.project.drawings import Calibration, Drawing, Drawings, PlacedCaliper
from segcast.project.registry import Registry
from segcast.wire import Kind, Object, Origin, Result, Rle

DESCRIPTION = "Masks by segcast"
UNKNOWN_SCORE = 1.0
"""The confidence of a model's mask whose file gives none. It is full, so that no threshold discards the mask."""


class Info(msgspec.Struct, omit_defaults=True):
    description: Any = None
    calibration: Calibration | None = None
    calipers: dict[int, PlacedCaliper] = {}
    found: bool = False
    approved: bool = False


class Category(msgspec.Struct, omit_defaults=True):
    """An object as segcast saves it: `id` is its serial, and `label` its value in label images."""

    id: Annotated[int, msgspec.Meta(gt=0)]
    name: str
    label: Annotated[int, msgspec.Meta(gt=0)]
    curve: bool
    ended: bool = False
    landmark: bool = False

    @classmethod
    def of(cls, serial: int, name: str, label: int, kind: Kind, ended: bool = False) -> "Category":
        return cls(serial, name, label, kind == "curve", ended, kind == "landmark")


def read(document: dict, path: Path, locate: Locate) -> Drawings:
    """Reads any tool's file as an annotation. Each category that has a mask becomes an object."""
    categories = {category["id"]: category for category in document.get("categories", [])}
    names = {key: str(category["name"] or "").strip() for key, category in categories.items()}
    masked = {shape["category_id"] for shape in document["annotations"] if shape.get("segmentation")}
    boxed = {shape["category_id"] for shape in document["annotations"] if not shape.get("segmentation")}
    report_skipped(path, sorted({f"{names.get(key)!r} (box)" for key in boxed}), bool(masked))
    ids, info = ids_for(sorted(masked)), _info(document)
    kinds = {ids[key]: kind for key, kind in _kinds(document).items() if key in ids}
    drawings = Drawings.named(_frames(document, ids, path, locate), {ids[k]: names.get(k, "") for k in ids}, kinds)
    calipers = {ids[key]: caliper for key, caliper in info.calipers.items() if key in ids}
    return _with_info(drawings, msgspec.structs.replace(info, calipers=calipers), document)


def read_saved(file: Path) -> Drawings:
    """Reads a file of `write_drawings` exactly: with its own serials and ids, and its ended and undrawn objects."""
    with reading(file):
        document = json.loads(file.read_bytes())
        categories = sorted(msgspec.convert(document["categories"], list[Category]), key=lambda category: category.id)
        names, info = {category.id: category.name for category in categories}, _info(document)
        if unknown := {serial for image in document["images"] for serial in image["absent"]} - names.keys():
            raise KeyError(unknown.pop())
        # Earlier releases wrote no `ended`. There the later serial has the id, and a label that is no id has ended.
        serials = {kind.label: kind.id for kind in categories if not kind.ended and kind.label <= limits.MAX_ID}
        registry = Registry(names, serials, _kinds(document))
        frames = _frames(document, {serial: serial for serial in names}, file, by_number)
        return _with_info(Drawings(registry, frames), info, document)


def _with_info(drawings: Drawings, info: Info, document: dict) -> Drawings:
    drawings = replace(drawings, calibration=info.calibration, calipers=info.calipers, zooms=_zooms(document))
    return replace(drawings, found=info.found, approved=info.approved)


def ids_for(categories: list[Any]) -> dict[Any, int]:
    """Gives each category an id: its own number if that fits. If any is 0 or is text, all are renumbered from 1."""
    if len(categories) > limits.MAX_ID:
        raise InputError(f"there are {len(categories)} objects, and one label image holds {limits.MAX_ID}")
    if not all(isinstance(category, int) and category > 0 for category in categories):
        return {category: row for row, category in enumerate(categories, 1)}
    free = (label for label in range(1, limits.MAX_ID + 1) if label not in categories)
    return {category: category if category <= limits.MAX_ID else next(free) for category in categories}


def _info(document: dict) -> Info:
    return msgspec.convert(info if isinstance(info := document.get("info"), dict) else {}, Info, str_keys=True)


def _kinds(document: dict) -> dict[Any, Kind]:
    kinds = get_args(Kind)[1:]
    return {listed["id"]: kind for listed in document.get("categories", []) for kind in kinds if listed.get(kind)}


def _zooms(document: dict) -> dict[int, float]:
    images = document["images"] if _info(document).description == DESCRIPTION else ()
    return {int(image["frame"]): float(image["zoom"]) for image in images if "zoom" in image}


def _frames(document: dict, ids: dict[Any, int], path: Path, locate: Locate) -> dict[int, dict[int, Drawing]]:
    """Returns the drawings by position. An image's position is its `frame`, or else comes from its file's name."""
    images, shapes = document["images"], [shape for shape in document["annotations"] if shape.get("segmentation")]
    by_image: dict[Any, list[dict]] = {}
    for shape in shapes:
        by_image.setdefault(shape["image_id"], []).append(shape)
    if unknown := by_image.keys() - {image["id"] for image in images}:
        raise InputError(f"{path} has an annotation of image {unknown.pop()!r}, which it does not list")
    # Earlier releases wrote no `lost`. In their files of tracked masks, every absence is taken to be the model's.
    older = _info(document).description == DESCRIPTION and not any("lost" in image for image in images)
    all_lost = older and (path.name == "masks.json" or _score(shapes) is not None)
    used = [image for image in images if image["id"] in by_image or image.get("absent") or image.get("unlabelled")]
    frames = {}
    for image in used:
        named = PictureName(str(image.get("file_name", "")), len(images) > 1)
        if (position := int(image["frame"]) if "frame" in image else locate(named)) in frames or position < 0:
            raise InputError(f"{path} annotates {len(used)} images and does not say which frame each is")
        frames[position] = _frame(image, by_image.get(image["id"], []), ids, all_lost, path)
    return frames


def _frame(image: dict, shapes: list[dict], ids: dict[Any, int], all_lost: bool, path: Path) -> dict[int, Drawing]:
    size, absent = (int(image["height"]), int(image["width"])), ids.keys() & image.get("absent", [])
    limits.check_size(*size, str(path))
    lost = absent if all_lost else image.get("lost", [])
    drawn = {ids[key]: Drawing(Rle.empty(size), 0.0 if key in lost else None) for key in absent}
    if counts := image.get("unlabelled"):
        drawn[labels.UNLABELLED] = Drawing(Rle.of_runs(Rle(size, counts).runs(), size))
    for key in dict.fromkeys(shape["category_id"] for shape in shapes):
        parts = [shape for shape in shapes if shape["category_id"] == key]
        masks = [_mask(part["segmentation"], size) for part in parts]
        if (mask := Rle.of(np.any([part.decode() for part in masks], 0)) if len(masks) > 1 else masks[0]).area():
            drawn[ids[key]] = Drawing(mask, _score(parts))
    groups = {ids.get(int(key)): int(group) for key, group in image.get("groups", {}).items()}
    return {label: drawing._replace(group=groups.get(label, 0)) for label, drawing in drawn.items()}


def _mask(segmentation: list | dict, size: Size) -> Rle:
    if isinstance(segmentation, list):
        return filled(segmentation, size)
    return Rle(size, counts) if isinstance(counts := segmentation["counts"], str) else Rle.of_runs(counts, size)


def _score(shapes: list[dict]) -> float | None:
    """Returns the lowest score among the annotations that a model made, or None if a person made them all."""
    scores = []
    for shape in shapes:
        origin, score = shape.get("origin"), shape.get("score")
        if not (origin == "drawn" if origin in get_args(Origin) else shape.get("drawn", score is None)):
            scores.append(UNKNOWN_SCORE if score is None else float(score))
    return min(scores, default=None)


def write(file: Path, frames: Iterable[tuple[str, Result]], drawings: Drawings | None = None) -> None:
    """Writes results, each given with the name of its picture. `drawings` adds what only they hold, such as groups."""
    drawings = drawings or Drawings()
    info = Info(DESCRIPTION, drawings.calibration, dict(drawings.calipers), drawings.found, drawings.approved)
    registry = drawings.registry
    names, present = registry.names, registry.serials
    kinds = {
        serial: Category.of(serial, names[serial], label, registry.kind(label)) for label, serial in present.items()
    }
    ended, images, count = names.keys() - present.values(), [], 0
    with replacing(file, durable=True) as stream:
        stream.write(b'{"info": %b, "annotations": [' % msgspec.json.encode(info))
        for name, result in frames:
            images.append(json.dumps(_image(name, result, drawings.frames.get(result.frame or 0, {}))))
            for found in result.objects:
                kinds[found.serial] = Category.of(found.serial, found.name, found.id, found.kind, found.serial in ended)
                if found.state == "tracked":
                    links = {"id": (count := count + 1), "image_id": result.frame, "category_id": found.serial}
                    stream.write(f"{',' * (count > 1)}\n{json.dumps(links | shape_of(found))}".encode())
        categories = json.dumps(msgspec.to_builtins([kinds[serial] for serial in sorted(kinds)]))
        stream.write(f'], "categories": {categories}, "images": [\n'.encode() + ",\n".join(images).encode() + b"]}\n")


def _image(name: str, result: Result, drawn: Mapping[int, Drawing]) -> dict[str, Any]:
    absent = [found for found in result.objects if found.state == "lost"]
    image: dict[str, Any] = {"id": result.frame, "frame": result.frame, "file_name": f"{name}.png"}
    image |= {"height": result.size[0], "width": result.size[1], "absent": [found.serial for found in absent]}
    image["lost"] = [found.serial for found in absent if not found.drawn]
    if result.zoom != 1:
        image["zoom"] = result.zoom
    if unlabelled := drawn.get(labels.UNLABELLED):
        image["unlabelled"] = unlabelled.mask.counts
    if groups := {serial: drawing.group for serial, drawing in drawn.items() if drawing.group}:
        image["groups"] = groups  # Not on the annotations, because an absent object has a group too.
    return image


def shape_of(found: Object) -> dict[str, Any]:
    mask = {"size": list(found.mask.size), "counts": found.mask.counts}
    shape = {"segmentation": mask, "area": int(coco.area(mask)), "bbox": coco.toBbox(mask).tolist(), "iscrowd": 0}
    origin = "drawn" if found.drawn else found.origin  # The journals of earlier releases have only `drawn`.
    return shape | {"score": found.confidence, "drawn": found.drawn, "origin": origin}


def is_segcasts(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        return DESCRIPTION.encode() in stream.read(100)
    return False


def write_drawings(file: Path, drawings: Drawings, always: bool = False) -> None:
    """Saves the drawings. With no object, drawing or calibration it deletes the file instead, unless `always`."""
    if drawings.frames or drawings.registry.serials or drawings.calibration or drawings.approved or always:
        write(file, ((f"{result.frame:06d}", result) for result in results_of(drawings)), drawings)
    else:
        file.unlink(missing_ok=True)


def results_of(drawings: Drawings) -> Iterator[Result]:
    """Yields a result, without measurements, for each drawn frame. An ended object's id is its serial."""
    names, kinds = drawings.registry.names, drawings.registry.kinds
    ids = {serial: label for label, serial in drawings.registry.serials.items()}

    def object_of(serial: int, drawing: Drawing) -> Object:
        mask, drawn, score = drawing.mask, drawing.score is None, 1.0 if drawing.score is None else drawing.score
        found = Object(ids.get(serial, serial), names[serial], "tracked" if mask.area() else "lost", score, mask)
        kind = {"curve": kinds.get(serial) == "curve", "landmark": kinds.get(serial) == "landmark"}
        return msgspec.structs.replace(found, serial=serial, drawn=drawn, origin=drawing.origin, **kind)

    for position, drawn in sorted(drawings.frames.items()):
        objects = tuple(object_of(serial, drawn[serial]) for serial in sorted(drawn.keys() - {labels.UNLABELLED}))
        size, zoom = next(iter(drawn.values())).mask.size, drawings.zooms.get(position, 1.0)
        yield Result(run="", frame=position, position=position, size=size, captured_at=0, zoom=zoom, objects=objects)
