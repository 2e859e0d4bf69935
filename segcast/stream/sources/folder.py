"""A folder of images, in the order that people count: 1, 2, 10."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from segcast.errors import InputError
from segcast.formats.images import BitDepth, read_picture
from segcast.formats.kinds import is_dicom
from segcast.stream.sources.source import CaptureMode, Frame, Source, indexed

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"}


def is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def open_folder(folder: Path, mode: CaptureMode) -> Source:
    files = sorted(
        (file for file in folder.iterdir() if is_image(file) and not file.name.startswith(".")),
        key=lambda file: (
            [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", file.stem.lower()))],
            file.name,
        ),
    )
    if not files and (series := [*filter(is_dicom, folder.iterdir())]):
        from segcast.stream.sources.dicom import open_series

        return open_series(folder, series, mode)
    if not files:
        raise InputError(f"{folder} holds no images ({', '.join(sorted(SUFFIXES))})")
    stem, count = Counter(file.stem.casefold() for file in files).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} images in {folder} are named {stem}, and their masks would overwrite one another")
    depth = BitDepth()
    source = indexed(
        str(folder), len(files), lambda i: Frame(read_picture(files[i], depth), None, files[i].stem), None, mode.fps
    )
    return replace(source, names={file.stem.casefold(): position for position, file in enumerate(files)})
