"""Reads mask images as drawings: one file, a folder of them, a stack of pages, or CVAT's with its labelmap.txt."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from segcast import labels
from segcast.errors import InputError
from segcast.formats.images import count_pages
from segcast.formats.label_images import Colour, read_labels, read_names_and_kinds
from segcast.formats.naming import Locate, PictureName
from segcast.formats.sketch import Sketch
from segcast.project.drawings import Drawings
from segcast.wire import Rle

LABEL_STUDIO = re.compile(r"(task-\d+-annotation-\d+)-by-(?:\d+-[^-]+|.*)-(.+)-(\d+)")
"""The name of a brush region's PNG: its task and annotation, who drew it with which tool, its label and its index."""


def read(files: list[Path], locate: Locate, colours: dict[Colour, int]) -> Drawings:
    if regions := {file: match for file in files if (match := LABEL_STUDIO.fullmatch(file.stem))}:
        return _read_regions(regions, locate)
    names, kinds = read_names_and_kinds(files[0])
    if listed := _label_map(files[0]):
        colours |= {colour: label for label, colour in enumerate(listed, 1)}
        names |= dict(enumerate(listed.values(), 1))

    def images() -> Iterator[tuple[int, np.ndarray]]:
        seen: dict[int, Path] = {}
        for file in files:
            if len(files) == 1 and (pages := count_pages(file)) > 1:
                yield from ((page, read_labels(file, colours, page)) for page in range(pages))
            elif (image := read_labels(file, colours, by_colour=bool(listed))).any() or len(files) == 1:
                at = locate(PictureName(file.name, len(files) > 1, is_mask=True))
                if seen.setdefault(at, file) != file:
                    raise InputError(f"{seen[at]} and {file.name} are both for frame {at}; number them by frame")
                yield (
                    at,
                    image if image.any() else labels.validate_labels(image, str(file)),
                )  # That refuses an empty one.

    return Drawings.named(Drawings.of(images()).frames, names, kinds)


def _read_regions(regions: dict[Path, re.Match[str]], locate: Locate) -> Drawings:
    """Each of Label Studio's regions is an object. Their names do not say which frame they were drawn on."""
    folder = next(iter(regions)).parent
    if len({match[1] for match in regions.values()}) > 1:
        raise InputError(f"{folder} holds Label Studio's masks of several tasks or annotations; keep those of one")
    sketch, position = Sketch(folder), locate(PictureName(""))
    for file, match in regions.items():
        sketch.paint(position, match[2], Rle.of(read_labels(file, {}) > 0), match[3])
    return sketch.drawings()


def _label_map(mask: Path) -> dict[Colour, str]:
    """Returns the names by colour from the labelmap.txt of a CVAT export, without the background."""
    file = mask.resolve().parent.parent / "labelmap.txt"
    if mask.resolve().parent.name != "SegmentationClass" or not file.is_file():
        return {}
    try:
        rows = re.findall(r"(?m)^([^#\n][^\n]*?):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)", file.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text") from None
    return {tuple(map(int, rgb)): name.strip() for name, *rgb in rows if name.strip() != "background"}
