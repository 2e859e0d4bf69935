"""Reads and writes COCO files. Masks stay run-length encoded throughout.

docs/output.md lists the keys that segcast adds to the format.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, get_args

import msgspec
from pycocotools import mask as coco

from segcast import labels, limits
from segcast.errors import InputError
from segcast.formats.files import replacing
from segcast.formats.naming import Locate, Named
from segcast.formats.sketch import Size, filled, report_skipped
from segcast.project.drawings import Calibration, Drawing, Drawings
from segcast.wire import Object, Origin, Result, Rle

DESCRIPTION = "Masks by segcast"
UNKNOWN_SCORE = 1.0
"""The confidence of a model's mask whose file gives none. It is full, so that no threshold discards the mask."""


class Info(msgspec.Struct, omit_defaults=True):
    description: Any = None
    calibration: Calibration | None = None


def read(document: dict, path: Path, locate: Locate) -> Drawings:
    """Reads any tool's file as an annotation. Each category that has a mask becomes an object."""
    categories = {category["id"]: category for category in document.get("categories", [])}
    names = {key: str(category["name"] or "").strip() for key, category in categories.items()}
    masked = {shape["category_id"] for shape in document["annotations"] if shape.get("segmentation")}
    boxed = {shape["category_id"] for shape in document["annotations"] if not shape.get("segmentation")}
    report_skipped(path, sorted({f"{names.get(key)!r} (box)" for key in boxed}), bool(masked))
    ids, info = ids_for(sorted(masked)), _info(document)
    drawings = Drawings.named(
        _frames(document, ids, path, locate),
        {label: names.get(key, "") for key, label in ids.items()},
        (label for key, label in ids.items() if categories.get(key, {}).get("curve")),
    )
    return replace(drawings, calibration=info.calibration)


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
    used, frames = [image for image in images if image["id"] in by_image or image.get("absent")], {}
    for image in used:
        named = Named(str(image.get("file_name", "")), len(images) > 1)
        if (position := int(image["frame"]) if "frame" in image else locate(named)) in frames or position < 0:
            raise InputError(f"{path} annotates {len(used)} images and does not say which frame each is")
        limits.check_size(*(size := (int(image["height"]), int(image["width"]))), str(path))
        frames[position] = _frame(image, by_image.get(image["id"], []), ids, size, all_lost)
    return frames


def _frame(image: dict, shapes: list[dict], ids: dict[Any, int], size: Size, all_lost: bool) -> dict[int, Drawing]:
    drawn = {
        ids[key]: Drawing(Rle.empty(size), 0.0 if all_lost or key in image.get("lost", []) else None)
        for key in image.get("absent", [])
        if key in ids
    }
    if counts := image.get("unlabelled"):
        drawn[labels.UNLABELLED] = Drawing(Rle.of_runs(Rle(size, counts).runs(), size))
    for key in dict.fromkeys(shape["category_id"] for shape in shapes):
        parts = [shape for shape in shapes if shape["category_id"] == key]
        mask = reduce(lambda a, b: Rle.of(a.decode() | b.decode()), (_mask(p["segmentation"], size) for p in parts))
        if mask.area():
            drawn[ids[key]] = Drawing(mask, _score(parts))
    return drawn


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
    """Each result with the name of its picture. A category is an object's serial.

    If they are of `drawings`, the calibration and what is unlabelled go in too.
    """
    calibration, drawn = (drawings.calibration, drawings.frames) if drawings else (None, {})
    kinds: dict[int, dict[str, Any]] = {}
    images, count = [], 0
    info = Info(DESCRIPTION, calibration)
    with replacing(file, durable=True) as stream:
        stream.write(b'{"info": %b, "annotations": [' % msgspec.json.encode(info))
        for name, result in frames:
            kinds |= {
                found.serial: {"name": found.name, "label": found.id, "curve": found.curve} for found in result.objects
            }
            absent = [found for found in result.objects if found.state == "lost"]
            place = {"id": result.frame, "frame": result.frame, "file_name": f"{name}.png"}
            if left_open := drawn.get(result.frame or 0, {}).get(labels.UNLABELLED):
                place["unlabelled"] = left_open.mask.counts
            place |= {"height": result.size[0], "width": result.size[1], "absent": [found.serial for found in absent]}
            images.append(json.dumps(place | {"lost": [found.serial for found in absent if not found.drawn]}))
            for found in (found for found in result.objects if found.state == "tracked"):
                links = {"id": (count := count + 1), "image_id": result.frame, "category_id": found.serial}
                stream.write(f"{',' * (count > 1)}\n{json.dumps(links | shape_of(found))}".encode())
        categories = [{"id": serial, **kind} for serial, kind in sorted(kinds.items())]
        stream.write(f'], "categories": {json.dumps(categories)}, "images": [\n'.encode())
        stream.write(",\n".join(images).encode() + b"]}\n")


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
    """With nothing drawn or calibrated, there is no file, unless there must `always` be one."""
    if drawings.frames or drawings.calibration or always:
        write(file, ((f"{result.frame:06d}", result) for result in results_of(drawings)), drawings)
    else:
        file.unlink(missing_ok=True)


def results_of(drawings: Drawings) -> Iterator[Result]:
    """Each drawn frame with the objects that it speaks of, not measured."""
    names, ids = drawings.registry.names, {serial: label for label, serial in drawings.registry.serials.items()}
    for position, drawn in sorted(drawings.frames.items()):
        objects = tuple(
            Object(
                ids.get(serial, serial),
                names[serial],
                "tracked" if mask.area() else "lost",
                1.0 if score is None else score,
                mask,
                serial=serial,
                drawn=score is None,
                curve=serial in drawings.registry.curves,
                origin="drawn" if score is None else "imported",
            )
            for serial, (mask, score, _) in sorted(drawn.items())
            if serial != labels.UNLABELLED
        )
        size = next(iter(drawn.values())).mask.size
        yield Result(run="", frame=position, position=position, size=size, captured_at=0, objects=objects)
