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
from segcast.formats.naming import Named
from segcast.formats.recorded_run import filmed_by_run
from segcast.project.drawings import Drawings
from segcast.prompters.geometry import resize
from segcast.stream.sources import Source

log = logging.getLogger(__name__)

SAME_LEVELS = 6.0
"""The most that two copies of a frame differ by on average, once both are small."""


def drawings_for(annotation: Path, source: Source) -> Drawings:
    """Reads an annotation for the frames that are played. A run's is renumbered for its video, which may skip some."""
    drawings = read_drawings(annotation, partial(position_in, source, annotation))
    filmed = filmed_by_run(annotation, Path(source.label))

    def played(number: int) -> list[int]:
        return list(filter(source.plays, [number] if filmed is None else filmed.get(number, [])))

    frames = {at: drawn for number, drawn in drawings.frames.items() for at in played(number)}
    if not frames:
        raise InputError(f"{annotation} marks none of the frames that are played")
    if unused := {
        drawings.registry.name(label) for at in drawings.frames if not played(at) for label in drawings.on(at)
    }:
        log.warning("The drawings of %s on frames that are not played are not used", ", ".join(sorted(unused)))
    calipers = {
        key: replace(line, position=at) for key, line in drawings.calipers.items() for at in played(line.position)
    }
    return replace(drawings, frames=frames, calipers=calipers)


def position_in(source: Source, annotation: Path, named: Named) -> int:
    stem = named.stem.casefold()
    if source.live or not stem:
        return source.start
    if source.names:
        return _among_pictures(source, annotation, named)
    if named.number is None or stem == Path(source.label).stem.casefold():
        return source.start
    if (rgb := named.rgb()) is not None:
        return _showing(source, annotation, named, rgb)
    if named.is_frame or named.several:
        return named.number
    if named.is_mask or not re.search(r"[-_ ]\d{3,}$", stem) or not named.number:
        return source.start
    raise InputError(
        f"{annotation} was drawn on {named.name}, which may be any frame; give that picture as --reference"
    )


def _among_pictures(source: Source, annotation: Path, named: Named) -> int:
    stem = named.stem.casefold()
    for wanted in (stem, re.sub(r"[-_](mask|gt|seg|labels?)$", "", stem)):
        if wanted in source.names:
            return source.names[wanted]
    if named.is_frame and named.number is not None and not any(name.isdecimal() for name in source.names):
        return named.number
    numbered = [position for name, position in source.names.items() if Named(name).number == named.number]
    if (named.several or named.is_frame) and len(numbered) == 1:
        return numbered[0]
    if named.is_mask and not (named.several or named.is_frame):
        return source.start
    raise InputError(f"{annotation} was drawn on {named.name}, which is not in {source.label}")


def _showing(source: Source, annotation: Path, named: Named, rgb: np.ndarray) -> int:
    """Tools count a video's frames from 0 or from 1, and a name's number may be no frame's. The picture settles it."""
    small, apart, number = resize(rgb, (96, 96)).astype(np.float32), {}, named.number or 0
    for position in dict.fromkeys((number, max(0, number - 1), source.start)):
        with suppress(InputError):
            apart[position] = float(abs(resize(source.frame_at(position).rgb, (96, 96)) - small).mean())
    if apart and min(apart.values()) < SAME_LEVELS:
        return min(apart, key=apart.__getitem__)
    if not (named.is_frame or named.several):
        if apart and rgb.shape != source.frame_at(min(apart)).rgb.shape:  # It may be of a crop.
            return source.start
        raise InputError(
            f"{annotation} was drawn on {named.name}, which is not the first frame; give it as --reference"
        )
    raise InputError(f"{annotation} was drawn on {named.name}, which is not frame {number} of {source.label}")
