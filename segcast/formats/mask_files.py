"""Mask images as drawings: one file, a folder of them, a stack of pages, or CVAT's with its labelmap.txt."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from segcast import labels
from segcast.errors import InputError
from segcast.formats.images import count_pages
from segcast.formats.label_images import Colour, read_labels, read_names
from segcast.formats.naming import Locate, Named
from segcast.project.drawings import Drawing, Drawings


def read(files: list[Path], locate: Locate, colours: dict[Colour, int]) -> Drawings:
    names = read_names(files[0])
    if listed := _label_map(files[0]):
        colours |= {colour: label for label, colour in enumerate(listed, 1)}
        names |= dict(enumerate(listed.values(), 1))

    def images() -> Iterator[tuple[int, np.ndarray]]:
        seen: dict[int, Path] = {}
        for file in files:
            if len(files) == 1 and (pages := count_pages(file)) > 1:
                yield from ((page, read_labels(file, colours, page)) for page in range(pages))
            elif (image := read_labels(file, colours, by_colour=bool(listed))).any() or len(files) == 1:
                position = locate(Named(file.name, len(files) > 1, is_mask=True))
                if seen.setdefault(position, file) != file:
                    raise InputError(
                        f"{seen[position]} and {file.name} are both for frame {position}; number them by frame"
                    )
                yield position, labels.normalised(image, str(file)) if not image.any() else image

    return Drawings.of(images(), names)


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
