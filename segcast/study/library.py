"""Reads a library from folders of annotated clips and pictures, and from the checked clips of a batch."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segcast import limits
from segcast.configs import Settings, values
from segcast.errors import InputError
from segcast.formats import coco
from segcast.formats.annotations import SharedIds, picture_position, read_drawings
from segcast.formats.images import read_picture
from segcast.formats.label_images import Colour
from segcast.modes.library.references import Reference
from segcast.project.drawings import Drawings
from segcast.project.library import Library
from segcast.stream.plan import Plan
from segcast.stream.sources import Frame, Source, open_source
from segcast.study import batch_folder
from segcast.study.locating import drawings_of
from segcast.study.manifest import Clip, clips_in, pictures_in
from segcast.tracking.framing import Framing
from segcast.wire import Rle

log = logging.getLogger(__name__)

MOST_PICTURES = 64
"""Each takes a sixth of a second at the start, and its memory. Few objects gain from more."""


class Annotated(NamedTuple):
    """A clip, or a picture as a clip of one frame."""

    source: Source
    drawings: Drawings
    colours: dict[Colour, int]
    crop: str = ""

    @property
    def positions(self) -> list[int]:
        return [at for at in self.drawings.frames if self.drawings.checked(at)]


def read_library(
    folders: Sequence[Path], joining: Iterable[Annotated] = (), names: Mapping[int, str] = {}, classes: bool = False
) -> Library:
    """What is `joining` teaches only the objects that the folders have. With `classes`, one name is one object."""
    own = []
    for folder in folders:
        if not (found := [annotated for annotated in _read(folder) if annotated.positions]):
            raise InputError(f"the library {folder} holds no clip or picture that has been annotated or approved")
        own += found
    return _library(own, [annotated for annotated in joining if annotated.positions], names, classes)


def library_of(picture: Path, annotation: Path, names: Mapping[int, str], classes: bool) -> Library:
    """Its annotation counts, whoever made it."""
    source, drawings, colours, _ = _picture(picture, annotation)
    return _library([Annotated(source, replace(drawings, approved=True), colours)], [], names, classes)


def checked_in(clips: Iterable[Clip], out: Path | None = None) -> Iterator[Annotated]:
    """Each clip with its drawings in the batch `out`, or else with its annotation. The batch tells of a bad one."""
    for clip in clips:
        with suppress(InputError):
            kept = batch_folder.drawings_in(out / "clips" / clip.name) if out else Drawings()
            if (
                out
                and any(map(kept.checked, kept.frames))
                and not batch_folder.is_outdated(out / "clips" / clip.name, clip)
            ):
                yield Annotated(open_source(str(clip.source)), kept, {}, clip.crop)
            elif clip.is_annotated:
                yield _clip(clip)


def _read(folder: Path) -> list[Annotated]:
    if batch_folder.is_batch(folder):
        return list(checked_in(batch_folder.read_list(folder).clips, folder))
    if (folder / "summary.json").is_file() and (folder / "masks").is_dir():
        raise InputError(
            f"{folder} is one run's output, and no library; give a whole batch, or put its drawings.json beside the "
            "clip, as CLIP.json"
        )
    pictures = pictures_in(folder)
    clips = [clip for clip in clips_in(folder) if clip.annotation and not (pictures and clip.name == "images")]
    marked = (clip for clip in clips if clip.annotation and not _is_blank(clip.annotation))
    return [*map(_clip, marked), *(_picture(*pair) for pair in pictures)]


def _is_blank(annotation: Path) -> bool:
    """`annotate` leaves such a file for a clip that has only a calibration or an approval."""
    return coco.is_segcasts(annotation) and not coco.read_saved(annotation).frames


def _clip(clip: Clip) -> Annotated:
    source, colours = open_source(str(clip.source)), dict[Colour, int]()
    return Annotated(source, drawings_of(clip, source, colours), colours, clip.crop)


def _picture(picture: Path, annotation: Path) -> Annotated:
    colours: dict[Colour, int] = {}
    drawings = read_drawings(annotation, colours=colours)
    drawings = drawings.moved(picture_position(picture, drawings), 0)
    return Annotated(Source(str(picture), lambda _: iter([Frame(read_picture(picture), None)])), drawings, colours)


def _library(own: list[Annotated], joining: list[Annotated], names: Mapping[int, str], classes: bool) -> Library:
    """Of too many pictures, each clip first gives one, and the folders and what joins them take turns."""
    ids = SharedIds(classes)
    tables = [ids.add(annotated.drawings.registry, annotated.colours) for annotated in own]
    used = {
        table[k]
        for (one, table) in zip(own, tables, strict=True)
        for at in one.positions
        for k in one.drawings.checked(at)
    }
    registry = ids.registry(used, names)
    files = {annotated.source.fingerprint: annotated.drawings.frames for annotated in own}
    joining = [one for one in joining if files.get(one.source.fingerprint) != one.drawings.frames]
    known = [
        {k: same for k in one.drawings.registry.serials if (same := registry.id_of(one.drawings.registry.name(k)))}
        for one in joining
    ]
    clips = _in_turn([zip(own, tables, strict=True), zip(joining, known, strict=True)])
    pictures = list(
        _in_turn(
            [partial(_reference, one, at, table) for at in one.positions if table.keys() & one.drawings.checked(at)]
            for one, table in clips
        )
    )
    most = limits.MAX_REFERENCES if classes else MOST_PICTURES
    if len(pictures) > most:
        log.info("The library has %d pictures, and %d of them are used", len(pictures), most)
    references = tuple(read() for read in islice(pictures, most))
    return Library(references, ids.registry({label for one in references for label in one.masks}, names))


def _in_turn[T](groups: Iterable[Iterable[T]]) -> Iterator[T]:
    return (one for one in chain.from_iterable(zip_longest(*groups)) if one is not None)


def _reference(annotated: Annotated, position: int, ids: Mapping[int, int]) -> Reference:
    source, crop = annotated.source, values.crop(annotated.crop) if annotated.crop else None
    frame = source.frame_at(position)
    try:
        drawings = Plan(source, Settings(), annotated.drawings, crop=crop).fitted(frame).drawings
    except InputError as error:
        raise InputError(f"{source.label}: {error}") from None
    part, masks = Framing.of(frame.size, crop).window.slices, dict[int, np.ndarray]()
    for label, mask in drawings.checked(position).items():
        if label in ids and (inside := mask.decode()[part]).any():
            masks[ids[label]] = inside | masks.get(ids[label], False)
    left_open = drawings.frames[position].get(limits.UNLABELLED)
    unlabelled = Rle.of(left_open.mask.decode()[part]) if left_open else None
    return Reference(frame.rgb[part].copy(), {label: Rle.of(mask) for label, mask in masks.items()}, unlabelled)
