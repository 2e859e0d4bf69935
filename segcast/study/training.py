"""Writes a training set: pictures with their masks, in DAVIS's folders and in one COCO file."""

import json
import logging
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from PIL import Image

from segcast.errors import InputError
from segcast.formats import coco
from segcast.formats.files import check_empty
from segcast.formats.label_images import png_of
from segcast.study.batch import is_outdated
from segcast.study.exchange import label_image
from segcast.study.manifest import read_folder, read_manifest, stem_of
from segcast.study.masks import Masks, frame_headers, numbered_frames
from segcast.wire import Result

log = logging.getLogger(__name__)

JPEG = {"quality": 95, "subsampling": 0}
"""Quality is of 100. It is high, and colour is at full resolution, so that speckle and thin edges survive."""


def export_set(source: str, masks: Path, out: Path) -> dict[str, int]:
    """Exports one clip, or the clips of a batch. Returns how many frames are drawn, and how many tracked."""
    check_empty(out)
    clips = {name: (clip, _usable(clip, Masks(path, clip))) for name, clip, path in _clips(source, masks)}
    if not any(results for _, results in clips.values()):
        raise InputError(f"{masks} has no mask to train on")
    images: list[dict[str, Any]] = []
    shapes: list[dict[str, Any]] = []
    classes: dict[str, int] = {}
    for name, (clip, results) in clips.items():
        for position, result in _write_frames(name, clip, results, out):
            images.append(_image(len(images) + 1, name, position, result))
            for found in (found for found in result.objects if found.state == "tracked"):
                category = classes.setdefault(found.name, len(classes) + 1)
                links = {"id": len(shapes) + 1, "image_id": len(images), "category_id": category}
                shapes.append(links | {"track_id": found.serial} | coco.shape_of(found))
    categories = [{"id": category, "name": name} for name, category in classes.items()]
    document = {"info": {}, "images": images, "annotations": shapes, "categories": categories}
    (out / "coco.json").write_text(json.dumps(document))
    lists: dict[str, list[str]] = {"drawn": [], "tracked": []}
    for image in images:
        lists["drawn" if image["drawn"] else "tracked"].append(f"{image['video']}/{image['frame']:05d}")
    (out / "ImageSets/2017").mkdir(parents=True)
    for name, lines in {"2017/train": dict.fromkeys(image["video"] for image in images), **lists}.items():
        (out / f"ImageSets/{name}.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return {kind: len(frames) for kind, frames in lists.items()}


def _clips(source: str, masks: Path) -> Iterator[tuple[str, str, Path]]:
    if not (masks / "clips").is_dir():
        yield stem_of(Path(source).resolve()), source, masks
        return
    for clip in read_folder(Path(source)) if Path(source).is_dir() else read_manifest(Path(source)):
        if not (done := masks / "clips" / clip.name).is_dir():
            log.warning("Left out %s: %s has no masks of it", clip.name, masks)
        elif is_outdated(done, clip):
            log.warning("Left out %s: it has changed since %s was made; run batch again", clip.name, done)
        else:
            yield clip.name, str(clip.source), done


def _usable(clip: str, masks: Masks) -> dict[int, Result]:
    """Returns, by position, the frames on which no object would be taught as background.

    That leaves out a frame on which the model lost every object, since they may still be in view. It also leaves out
    one that says nothing of an object which is elsewhere followed together with one of the frame's own.
    """
    results = {}
    for at, result in masks.placed(clip, frame_headers(clip)):
        kept = tuple(found for found in result.objects if found.serial not in masks.removed)
        if any(found.measures or found.drawn for found in kept):
            results[at] = replace(result, objects=kept)
    _merge_classes(results.values(), masks.mode)
    present = {at: frozenset(found.serial for found in result.objects) for at, result in results.items()}
    sets = {*present.values()}
    partial = {serials for serials in sets for other in sets if serials & other and other - serials}
    whole = {at: result for at, result in results.items() if present[at] not in partial}
    if len(whole) < len(results):
        log.warning("Left out %d frames of %s: not every object is tracked on them", len(results) - len(whole), clip)
    return whole


def _merge_classes(results: Collection[Result], mode: str | None) -> None:
    """Gives the objects of each scene-mode class its lowest serial, since the model finds them all as one mask.

    An annotation does not record the mode. There, a name is a class if the model followed just one of its objects.
    """
    objects = sorted({(found.serial, found.name, found.drawn) for result in results for found in result.objects})
    followed = Counter(name for _, name, drawn in objects if not drawn)
    lowest = {name: serial for serial, name, _ in objects[::-1] if (mode == "scene" if mode else followed[name] == 1)}
    for result in results:
        result.objects = tuple(replace(found, serial=lowest.get(found.name, found.serial)) for found in result.objects)


def _write_frames(name: str, clip: str, results: dict[int, Result], out: Path) -> Iterator[tuple[int, Result]]:
    names = {found.serial: found.name for result in results.values() for found in result.objects}
    ids, pictures, masks = coco.ids_for(sorted(names)), out / "JPEGImages/480p" / name, out / "Annotations/480p" / name
    kinds = {ids[found.serial]: found.kind for result in results.values() for found in result.objects}
    for position, frame in numbered_frames(clip):
        if result := results.get(position):
            for folder in (pictures, masks):
                folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(frame.rgb).save(pictures / f"{position:05d}.jpg", "JPEG", **JPEG)
            image = png_of(label_image(result, ids), {ids[serial]: called for serial, called in names.items()}, kinds)
            (masks / f"{position:05d}.png").write_bytes(image)
            yield position, result


def _image(number: int, clip: str, position: int, result: Result) -> dict[str, Any]:
    return {
        "id": number,
        "file_name": f"JPEGImages/480p/{clip}/{position:05d}.jpg",
        "height": result.size[0],
        "width": result.size[1],
        "video": clip,
        "frame": position,
        "drawn": all(found.drawn for found in result.objects),
        "lost": [found.name for found in result.objects if found.state == "lost" and not found.drawn],
    }
