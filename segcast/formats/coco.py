"""COCO files, in and out. Masks stay run-length encoded throughout.

segcast adds `frame`, `absent` and `unlabelled` to an image, `drawn` to an annotation, `label` and `curve` to a
category, and `calibration` to the info.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from pycocotools import mask as coco

from segcast import labels, limits
from segcast.errors import InputError
from segcast.formats.files import replacing
from segcast.formats.naming import Locate, Named
from segcast.formats.sketch import filled, report_skipped
from segcast.project.drawings import Calibration, Drawing, Drawings
from segcast.wire import Object, Result, Rle

DESCRIPTION = "Masks by segcast"


def read(document: dict, path: Path, locate: Locate) -> Drawings:
    """An image's `frame` says which it is, or else its file's name."""
    kinds = {kind["id"]: str(kind["name"] or "").strip() for kind in document.get("categories", [])}
    shapes = [shape for shape in document["annotations"] if shape.get("segmentation")]
    boxes = {
        f"{kinds.get(shape['category_id'])!r} (box)"
        for shape in document["annotations"]
        if not shape.get("segmentation")
    }
    report_skipped(path, sorted(boxes), bool(shapes))
    ids = ids_for(sorted({shape["category_id"] for shape in shapes}))
    by_image: dict[Any, list[dict]] = {}
    for shape in shapes:
        by_image.setdefault(shape["image_id"], []).append(shape)
    if unknown := by_image.keys() - {image["id"] for image in document["images"]}:
        raise InputError(f"{path} has an annotation of image {unknown.pop()!r}, which it does not list")
    images, frames = [image for image in document["images"] if image["id"] in by_image or image.get("absent")], {}
    for image in images:
        named = Named(str(image.get("file_name", "")), len(document["images"]) > 1)
        if (position := int(image["frame"]) if "frame" in image else locate(named)) in frames or position < 0:
            raise InputError(f"{path} annotates {len(images)} images and does not say which frame each is")
        frames[position] = _drawn(image, by_image.get(image["id"], []), ids, path)
    names = {ids[category]: name for category, name in kinds.items() if category in ids}
    info = document.get("info")
    calibration = msgspec.convert(info.get("calibration") if isinstance(info, dict) else None, Calibration | None)
    curves = (ids[kind["id"]] for kind in document.get("categories", []) if kind.get("curve") and kind["id"] in ids)
    return replace(Drawings.named(frames, names, curves), calibration=calibration)


def ids_for(categories: list[Any]) -> dict[Any, int]:
    """Categories keep their numbers where those can be ids. If some count from 0, or are text, all are renumbered."""
    if len(categories) > limits.MAX_ID:
        raise InputError(f"there are {len(categories)} objects, and one label image holds {limits.MAX_ID}")
    if not all(isinstance(category, int) and category > 0 for category in categories):
        return {category: row for row, category in enumerate(categories, 1)}
    free = (label for label in range(1, limits.MAX_ID + 1) if label not in categories)
    return {category: category if category <= limits.MAX_ID else next(free) for category in categories}


def _drawn(image: dict, shapes: list[dict], ids: dict[Any, int], path: Path) -> dict[int, Drawing]:
    size = int(image["height"]), int(image["width"])
    limits.check_size(*size, str(path))
    absent = Drawing(Rle.empty(size))
    drawn = {ids[category]: absent for category in image.get("absent", []) if category in ids}
    if counts := image.get("unlabelled"):
        drawn[labels.UNLABELLED] = Drawing(Rle.of_runs(Rle(size, counts).runs(), size))
    for shape in shapes:
        outline, label = shape["segmentation"], ids[shape["category_id"]]
        if isinstance(outline, list):
            mask = filled(outline, size)
        else:
            counts = outline["counts"]
            mask = Rle(size, counts) if isinstance(counts, str) else Rle.of_runs(counts, size)
        if mask.area():
            mask = Rle.of(mask.decode() | drawn[label].mask.decode()) if label in drawn else mask
            drawn[label] = Drawing(
                mask, None if shape.get("drawn") or not shape.get("score") else float(shape["score"])
            )
    return drawn


def write(file: Path, frames: Iterable[tuple[str, Result]], drawings: Drawings | None = None) -> None:
    """Each result with the name of its picture. A category is an object's serial.

    If they are of `drawings`, the calibration and what is unlabelled go in too.
    """
    calibration, drawn = (drawings.calibration, drawings.frames) if drawings else (None, {})
    kinds: dict[int, dict[str, Any]] = {}
    images, count = [], 0
    info = {"description": DESCRIPTION, **({"calibration": calibration} if calibration else {})}
    with replacing(file, durable=True) as stream:
        stream.write(b'{"info": %b, "annotations": [' % msgspec.json.encode(info))
        for name, result in frames:
            kinds |= {
                found.serial: {"name": found.name, "label": found.id, "curve": found.curve} for found in result.objects
            }
            absent = [found.serial for found in result.objects if found.state == "lost"]
            place = {"id": result.frame, "frame": result.frame, "file_name": f"{name}.png"}
            if left_open := drawn.get(result.frame or 0, {}).get(labels.UNLABELLED):
                place["unlabelled"] = left_open.mask.counts
            images.append(json.dumps({**place, "height": result.size[0], "width": result.size[1], "absent": absent}))
            for found in (found for found in result.objects if found.state == "tracked"):
                links = {"id": (count := count + 1), "image_id": result.frame, "category_id": found.serial}
                stream.write(f"{',' * (count > 1)}\n{json.dumps(links | shape_of(found))}".encode())
        categories = [{"id": serial, **kind} for serial, kind in sorted(kinds.items())]
        stream.write(f'], "categories": {json.dumps(categories)}, "images": [\n'.encode())
        stream.write(",\n".join(images).encode() + b"]}\n")


def shape_of(found: Object) -> dict[str, Any]:
    mask = {"size": list(found.mask.size), "counts": found.mask.counts}
    shape = {"segmentation": mask, "area": int(coco.area(mask)), "bbox": coco.toBbox(mask).tolist(), "iscrowd": 0}
    return shape | {"score": found.confidence, "drawn": found.drawn}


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
