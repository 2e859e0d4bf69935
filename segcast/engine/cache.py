"""Compiled stages on disk. An entry is named after all that it depends on, and carries its own checksum."""

import hashlib
import inspect
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs
import torch

from segcast.engine.stage import Stage

log = logging.getLogger(__name__)


def folder() -> Path:
    return platformdirs.user_cache_path("segcast")


def cached(stage: Stage, objects: int, platform: str, suffix: str, build: Callable[[Path], None]) -> Path:
    """The file that `build` writes for this stage, built now if it is missing, stale or damaged.

    `platform` names whatever else the file is tied to: precision, hardware, library versions.
    """
    key = hashlib.sha256(f"{stage.frame_shapes}{stage.object_shapes}{objects}{platform}{torch.__version__}".encode())
    key.update(inspect.getsource(inspect.getmodule(stage.module) or type(stage.module)).encode())
    for tensor in (*stage.module.parameters(), *stage.module.buffers()):
        key.update(tensor.detach().cpu().contiguous().numpy().data)
    stem = f"{stage.name}-{key.hexdigest()[:20]}"
    for file in folder().glob(f"{stem}-*"):
        if file.name == f"{stem}-{_checksum(file)}{suffix}":
            return file
        file.unlink(missing_ok=True)

    log.info("Compiling the %s stage for this machine (once)", stage.name)
    folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder()) as scratch:
        draft = Path(scratch) / f"draft{suffix}"
        build(draft)
        file = folder() / f"{stem}-{_checksum(draft)}{suffix}"
        draft.replace(file)
    return file


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:20]
