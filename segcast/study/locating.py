"""Puts an annotation on the frames of a source that it was drawn on."""

import logging
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from segcast.errors import InputError
from segcast.formats.annotations import read_drawings
from segcast.formats.label_images import Colour
from segcast.formats.naming import PictureName
from segcast.formats.recorded_run import filmed_by_run
from segcast.project.drawings import Drawings
from segcast.prompters.geometry import resize
from segcast.stream.sources import Source
from segcast.study.manifest import Clip

log = logging.getLogger(__name__)

SAME_FRAME_LEVELS = 6.0
"""The most that thumbnails of one frame differ by on average, of 255 levels. It allows for lossy compression."""


def drawings_of(clip: Clip, source: Source, colours: dict[Colour, int] | None = None) -> Drawings:
    """A clip's annotation, on the frame that a manifest gives if it gives one."""
    assert clip.annotation is not None
    if not clip.frame:
        return drawings_for(clip.annotation, source, colours)
    drawings = read_drawings(clip.annotation, colours=colours, clip=source.label)
    if not (number := re.fullmatch(r"(\d+)([.,]0{0,2})?", clip.frame)):
        raise InputError(f"frame {clip.frame!r} should be a whole number, counted from 0")
    if len(drawings.frames) > 1:
        raise InputError(f"{clip.annotation} annotates several frames, so the frame column must be empty")
    return drawings.moved(min(drawings.frames), int(number[1]))


def drawings_for(annotation: Path, source: Source, colours: dict[Colour, int] | None = None) -> Drawings:
    """Reads an annotation for the frames that are played. A run's is renumbered for its video, which may skip some."""
    drawings = read_drawings(annotation, partial(position_in, source, annotation), colours, source.label)
    filmed = filmed_by_run(annotation, Path(source.label))

    def played(number: int) -> list[int]:
        return list(filter(source.plays, [number] if filmed is None else filmed.get(number, [])))

    frames = {at: drawn for number, drawn in drawings.frames.items() for at in played(number)}
    if not frames:
        raise InputError(f"{annotation} marks none of the frames that are played")
    unused = {drawings.registry.name(label) for at in drawings.frames if not played(at) for label in drawings.on(at)}
    if unused:
        log.warning("The drawings of %s on frames that are not played are not used", ", ".join(sorted(unused)))
    calipers = {key: replace(old, position=at) for key, old in drawings.calipers.items() for at in played(old.position)}
    return replace(drawings, frames=frames, calipers=calipers)


def position_in(source: Source, annotation: Path, named: PictureName) -> int:
    stem = named.stem.casefold()
    if source.live or not stem:
        return source.start
    if source.names:
        return _among_pictures(source, annotation, named)
    if named.number is None or stem == Path(source.label).stem.casefold():
        return source.start
    if (rgb := named.rgb()) is not None:
        return _by_content(source, annotation, named, rgb)
    if named.is_frame or named.several:
        return named.number
    if named.is_mask or not re.search(r"[-_ ]\d{3,}$", stem) or not named.number:
        return source.start
    raise InputError(f"{annotation} was drawn on {named.name}, which may be any frame; give it as --reference")


def _among_pictures(source: Source, annotation: Path, named: PictureName) -> int:
    stem = named.stem.casefold()
    for wanted in (stem, re.sub(r"[-_](mask|gt|seg|labels?)$", "", stem)):
        if wanted in source.names:
            return source.names[wanted]
    if named.is_frame and named.number is not None and not any(name.isdecimal() for name in source.names):
        return named.number
    numbered = [position for name, position in source.names.items() if PictureName(name).number == named.number]
    if (named.several or named.is_frame) and len(numbered) == 1:
        return numbered[0]
    if named.is_mask and not (named.several or named.is_frame):
        return source.start
    raise InputError(f"{annotation} was drawn on {named.name}, which is not in {source.label}")


def _by_content(source: Source, annotation: Path, named: PictureName, rgb: np.ndarray) -> int:
    """Finds the frame that matches the picture, since a name's number may count from 0 or 1, or mean nothing."""
    small, differences, number = resize(rgb, (96, 96)).astype(np.float32), {}, named.number or 0
    for position in dict.fromkeys((number, max(0, number - 1), source.start)):
        with suppress(InputError):
            differences[position] = float(abs(resize(source.frame_at(position).rgb, (96, 96)) - small).mean())
    if differences and min(differences.values()) < SAME_FRAME_LEVELS:
        return min(differences, key=differences.__getitem__)
    drawn_on = f"{annotation} was drawn on {named.name}"
    if named.is_frame or named.several:
        raise InputError(f"{drawn_on}, which is not frame {number} of {source.label}")
    if differences and rgb.shape != source.frame_at(min(differences)).rgb.shape:  # The picture may be a crop.
        return source.start
    raise InputError(f"{drawn_on}, which is not the first frame; give it as --reference")
