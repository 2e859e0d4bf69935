"""Writes a training set: pictures with their masks, in DAVIS's folders and in one COCO file."""

import dataclasses
import json
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from PIL import Image

from segcast.errors import InputError
from segcast.formats import coco
from segcast.formats.files import filling
from segcast.formats.label_images import png_of
from segcast.study.batch_folder import is_corrected, is_outdated
from segcast.study.exchange import label_image
from segcast.study.manifest import Clip, make_names_unique, read_folder, read_manifest, stem_of
from segcast.study.margins import scan_areas
from segcast.study.masks import Masks, frame_headers, numbered_frames
from segcast.study.splits import validation_clips
from segcast.wire import Result

log = logging.getLogger(__name__)

JPEG = {"quality": 95, "subsampling": 0}
"""Quality is of 100. It is high, and colour is at full resolution, so that speckle and thin edges survive."""


def export_set(source: str, masks: Path, out: Path, validation: float = 0.2, margins: bool = False) -> dict[str, int]:
    """Exports one clip, or the clips of a batch. Returns how many frames are drawn, and how many tracked."""
    with filling(out) as draft:
        usable = [
            (clip, _usable(str(clip.source), Masks(path, str(clip.source)))) for clip, path in _clips(source, masks)
        ]
        if not (usable := [pair for pair in usable if pair[1]]):
            raise InputError(f"{masks} has no mask to train on")
        clips = make_names_unique([dataclasses.replace(clip, name=_plain(clip.name)) for clip, _ in usable], masks)
        apart = validation_clips(clips, validation)
        images: list[dict[str, Any]] = []
        shapes: list[dict[str, Any]] = []
        classes: dict[str, int] = {}
        for clip, (_, results) in zip(clips, usable, strict=True):
            for position, result in _write_frames(clip.name, str(clip.source), results, draft, margins):
                split = "val" if clip.name in apart else "train"
                images.append(_image(len(images) + 1, clip.name, position, result) | {"split": split})
                for found in (found for found in result.objects if found.state == "tracked"):
                    category = classes.setdefault(found.name, len(classes) + 1)
                    links = {"id": len(shapes) + 1, "image_id": len(images), "category_id": category}
                    shapes.append(links | {"track_id": found.serial} | coco.shape_of(found))
        categories = [{"id": category, "name": name} for name, category in classes.items()]
        document = {"info": {}, "images": images, "annotations": shapes, "categories": categories}
        (draft / "coco.json").write_text(json.dumps(document))
        return _write_lists(images, draft)


def _plain(name: str) -> str:
    """SAM 2's loader strips each name that is listed, and cuts it at its last dot."""
    return re.sub(r"[.\s]", "_", name)


def _write_lists(images: list[dict[str, Any]], out: Path) -> dict[str, int]:
    lists: dict[str, list[str]] = {name: [] for name in ("drawn", "tracked", "2017/train", "2017/val", "2017/trainval")}
    for image in images:
        lists["drawn" if image["drawn"] else "tracked"].append(f"{image['video']}/{image['frame']:05d}")
        for split in (image["split"], "trainval"):
            lists[f"2017/{split}"].append(image["video"])
    (out / "ImageSets/2017").mkdir(parents=True)
    for name, lines in lists.items():
        (out / f"ImageSets/{name}.txt").write_text("".join(f"{line}\n" for line in dict.fromkeys(lines)), "utf-8")
    return {kind: len(lists[kind]) for kind in ("drawn", "tracked")}


def _clips(source: str, masks: Path) -> Iterator[tuple[Clip, Path]]:
    if not (masks / "clips").is_dir():
        if "://" in source:
            raise InputError("a training set is made from files; record a feed with --record-feed first")
        yield Clip(stem_of(Path(source).resolve()), Path(source), None), masks
        return
    for clip in read_folder(Path(source)) if Path(source).is_dir() else read_manifest(Path(source)):
        if not (done := masks / "clips" / clip.name).is_dir():
            log.warning("Left out %s: %s has no masks of it", clip.name, masks)
        elif is_outdated(done, clip):
            log.warning(
                "Left out %s: it or its manifest row is not as when %s was made; run batch again", clip.name, done
            )
        elif is_corrected(done):
            log.warning("Left out %s: it was corrected, and has not been tracked since; run batch again", clip.name)
        else:
            yield clip, done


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


def _write_frames(
    name: str, clip: str, results: dict[int, Result], out: Path, margins: bool
) -> Iterator[tuple[int, Result]]:
    """DAVIS's loader takes a clip's ids to run from 1 with no gaps, so an object that is never seen gets none."""
    seen = {found.serial: found for result in results.values() for found in result.objects if found.measures}
    coco.ids_for([*seen])  # It refuses more than a label image holds.
    ids = {serial: label for label, serial in enumerate(sorted(seen), 1)}
    names, kinds = {ids[s]: found.name for s, found in seen.items()}, {ids[s]: found.kind for s, found in seen.items()}
    scans = {} if margins else scan_areas((frame.rgb for _, frame in numbered_frames(clip)), results.values())
    pictures, masks = out / "JPEGImages/480p" / name, out / "Annotations/480p" / name
    for folder in (pictures, masks):
        folder.mkdir(parents=True)
    for position, frame in numbered_frames(clip):
        if result := results.get(position):
            shown = frame.rgb if margins else frame.rgb * scans[result.size][..., None]
            Image.fromarray(shown).save(pictures / f"{position:05d}.jpg", "JPEG", **JPEG)
            image = label_image(replace(result, objects=tuple(o for o in result.objects if o.measures)), ids)
            (masks / f"{position:05d}.png").write_bytes(png_of(image, names, kinds))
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
