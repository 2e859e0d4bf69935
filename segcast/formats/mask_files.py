"""Mask images as drawings: one file, a folder of them, a stack of pages, or CVAT's with its labelmap.txt."""

import re
from pathlib import Path

import numpy as np

from segcast import labels
from segcast.errors import InputError
from segcast.formats.images import count_pages
from segcast.formats.label_images import Colour, read_labels, read_names_and_curves
from segcast.formats.naming import Locate, Named
from segcast.project.drawings import Drawing, Drawings


def read(files: list[Path], locate: Locate, colours: dict[Colour, int]) -> Drawings:
    """The first file gives the names and curves of all."""
    names, curves = read_names_and_curves(files[0])
    if listed := _label_map(files[0]):
        colours |= {colour: label for label, colour in enumerate(listed, 1)}
        names |= dict(enumerate(listed.values(), 1))
    if len(files) == 1 and (pages := count_pages(files[0])) > 1:
        return Drawings.of(((page, read_labels(files[0], colours, page)) for page in range(pages)), names)
    frames, seen = {}, dict[int, Path]()
    for file in files:
        if (image := read_labels(file, colours, by_colour=bool(listed))).any():
            position = locate(Named(file.name, len(files) > 1, is_mask=True))
            if seen.setdefault(position, file) != file:
                raise InputError(
                    f"{seen[position]} and {file.name} are both for frame {position}; number them by frame"
                )
            frames[position] = drawings_of(image)
        elif len(files) == 1:
            raise InputError(f"{file} marks no object: every pixel is 0")
    return Drawings.named(frames, names, curves)


def drawings_of(image: np.ndarray) -> dict[int, Drawing]:
    return {label: Drawing(mask) for label, mask in labels.encoded(image).items()}


def _label_map(mask: Path) -> dict[Colour, str]:
    """CVAT's names by colour, but for the background."""
    file = mask.resolve().parent.parent / "labelmap.txt"
    if mask.resolve().parent.name != "SegmentationClass" or not file.is_file():
        return {}
    try:
        rows = re.findall(
            r"^([^#\n][^\n]*?):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)", file.read_text("utf-8-sig"), re.MULTILINE
        )
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text") from None
    return {tuple(map(int, rgb)): name.strip() for name, *rgb in rows if name.strip() != "background"}
