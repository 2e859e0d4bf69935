"""A training set: pictures with their masks, in DAVIS's folders and in one COCO file."""

import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from segcast.errors import InputError
from segcast.formats import coco
from segcast.formats.files import check_empty
from segcast.formats.label_images import png_of
from segcast.study.batch import is_outdated
from segcast.study.exchange import label_image
from segcast.study.manifest import read_folder, read_manifest, stem_of
from segcast.study.masks import Masks, numbered_frames, places_of
from segcast.wire import Result

log = logging.getLogger(__name__)

JPEG = {"quality": 95, "subsampling": 0}


def export_set(source: str, masks: Path, out: Path) -> dict[str, int]:
    """From one clip, or from the clips of a batch. Returns how many frames are drawn, and how many tracked."""
    check_empty(out)
    clips = {name: (clip, _standing(clip, path)) for name, clip, path in _clips(source, masks)}
    if not any(results for _, results in clips.values()):
        raise InputError(f"{masks} has no mask to train on")
    images: list[dict[str, Any]] = []
    shapes: list[dict[str, Any]] = []
    classes: dict[str, int] = {}
    for name, (clip, results) in clips.items():
        for position, result in _written(name, clip, results, out):
            images.append(_image(len(images) + 1, name, position, result))
            for found in (found for found in result.objects if found.state == "tracked"):
                category = classes.setdefault(found.name, len(classes) + 1)
                links = {
                    "id": len(shapes) + 1,
                    "image_id": len(images),
                    "category_id": category,
                    "track_id": found.serial,
                }
                shapes.append(links | coco.shape_of(found))
    categories = [{"id": category, "name": name} for name, category in classes.items()]
    (out / "coco.json").write_text(
        json.dumps({"info": {}, "images": images, "annotations": shapes, "categories": categories})
    )
    lists = {
        kind: [f"{image['video']}/{image['frame']:05d}" for image in images if image["drawn"] == (kind == "drawn")]
        for kind in ("drawn", "tracked")
    }
    _write_lines(out / "ImageSets/2017/train.txt", dict.fromkeys(image["video"] for image in images))
    for kind, frames in lists.items():
        _write_lines(out / f"ImageSets/{kind}.txt", frames)
    return {kind: len(frames) for kind, frames in lists.items()}


def _clips(source: str, masks: Path) -> Iterator[tuple[str, str, Path]]:
    if not (masks / "clips").is_dir():
        yield stem_of(Path(source).resolve()), source, masks
        return
    for clip in read_folder(Path(source)) if Path(source).is_dir() else read_manifest(Path(source)):
        if not (done := masks / "clips" / clip.name).is_dir():
            log.warning("Left out %s: %s has no masks of it", clip.name, masks)
        elif is_outdated(done, clip):
            log.warning("Left out %s: it has changed since %s was made; move that away, and run batch", clip.name, done)
        else:
            yield clip.name, str(clip.source), done


def _standing(clip: str, path: Path) -> dict[int, Result]:
    """A frame on which all was lost says nothing, unless a person said so.

    Nor is one of use that says nothing of an object which is elsewhere followed beside its own. That would be taught
    as background.
    """
    placed = Masks(path, clip).placed(clip, places_of(clip))
    results = {at: result for at, result in placed if any(found.measures or found.drawn for found in result.objects)}
    casts = {at: frozenset(found.serial for found in result.objects) for at, result in results.items()}
    partial = {cast for cast in {*casts.values()} for other in {*casts.values()} if cast < other}
    whole = {at: result for at, result in results.items() if casts[at] not in partial}
    if len(whole) < len(results):
        log.warning("Left out %d frames of %s: not every object is tracked on them", len(results) - len(whole), clip)
    return whole


def _written(name: str, clip: str, results: dict[int, Result], out: Path) -> Iterator[tuple[int, Result]]:
    names = {found.serial: found.name for result in results.values() for found in result.objects}
    ids, pictures, masks = coco.ids_for(sorted(names)), out / "JPEGImages/480p" / name, out / "Annotations/480p" / name
    for position, frame in numbered_frames(clip):
        if result := results.get(position):
            for folder in (pictures, masks):
                folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(frame.rgb).save(pictures / f"{position:05d}.jpg", "JPEG", **JPEG)
            image = png_of(label_image(result, ids), {ids[serial]: called for serial, called in names.items()})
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


def _write_lines(file: Path, lines: Iterable[str]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines), "utf-8")
