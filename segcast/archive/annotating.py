"""`segcast annotate`: each clip's drawings are kept in a file beside it."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from segcast.archive.manifest import Clip
from segcast.configs import Settings
from segcast.errors import InputError
from segcast.formats import coco
from segcast.formats.annotations import read_document
from segcast.marking.drawings import Drawings
from segcast.stream.plan import Plan
from segcast.stream.sources import open_source
from segcast.wire.address import Address


def file_of(clip: Clip) -> Path:
    return clip.source.with_name(f"{clip.source.name}.json")


def awaits_marking(clip: Clip) -> bool:
    """It has no annotation, or only a calibration."""
    try:
        return clip.annotation is None or (
            clip.annotation == file_of(clip) and _only_calibrated(read_document(file_of(clip)))
        )
    except InputError:
        return False


def _only_calibrated(drawings: Drawings) -> bool:
    return bool(drawings.calibration and not drawings.frames)


def check_writable(folder: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot save annotations in {folder}: {error.strerror}") from None


def plan_for(clip: Clip, settings: Settings, address: Address, on_next: Callable[[], None]) -> Plan:
    file, disk = file_of(clip), ThreadPoolExecutor(1, "drawings")

    def write(drawings: Drawings) -> None:
        try:
            coco.write_drawings(file, drawings)
        except OSError as error:
            raise InputError(f"cannot save {file}: {error.strerror}. Nothing was changed") from None

    return Plan(
        open_source(str(clip.source)),
        settings,
        read_document(file) if clip.annotation else Drawings(),
        loop=True,
        address=address,
        save=lambda drawings: disk.submit(write, drawings),
        on_next=on_next,
    )
