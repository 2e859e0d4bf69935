"""Compiled stages on disk. An entry is named after all that it depends on, and carries its own checksum."""

import hashlib
import inspect
import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

if TYPE_CHECKING:
    from segcast.engine.stage import Stage

log = logging.getLogger(__name__)

LIBRARIES = ("torch", "transformers")
ALSO_TRACED = {"segcast.engine.half", "segcast.engine.afc", "segcast.engine.nearby"}
"""Modules whose code gets into engines, besides those of the layers."""
UNUSED_DAYS = 30
"""An entry that has not been used for this long is removed when another is built."""


def folder() -> Path:
    return platformdirs.user_cache_path("segcast")


def key(stage: "Stage", objects: int, platform: str) -> str:
    """A hash of all that an engine depends on. `platform` names the precision, hardware and compiler."""
    digest = hashlib.sha256(f"{stage.frame_shapes}{stage.object_shapes}{objects}{platform}".encode())
    digest.update(f"{[metadata.version(library) for library in LIBRARIES]}{stage.module}".encode())
    for home in sorted({type(layer).__module__ for layer in stage.module.modules()} | ALSO_TRACED):
        digest.update(inspect.getsource(import_module(home)).encode())
    for tensor in (*stage.module.parameters(), *stage.module.buffers()):
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:20]


def cached(stage: "Stage", objects: int, platform: str, suffix: str, build: Callable[[Path], None]) -> Path:
    """The file that `build` writes for this stage, built now if it is missing, stale or damaged."""
    stem = f"{stage.name}-{key(stage, objects, platform)}"
    if file := intact(stem, suffix):
        return file
    log.info("Compiling the %s stage for this machine (once)", stage.name)
    return add(stem, suffix, build)


def intact(stem: str, suffix: str) -> Path | None:
    for file in folder().glob(f"{stem}-*"):
        if file.name == f"{stem}-{_checksum(file)}{suffix}":
            with suppress(OSError):  # The cache may be read-only.
                file.touch()
            return file
        file.unlink(missing_ok=True)
    return None


def add(stem: str, suffix: str, build: Callable[[Path], object]) -> Path:
    folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder()) as scratch:
        build(draft := Path(scratch) / f"draft{suffix}")
        file = draft.replace(folder() / f"{stem}-{_checksum(draft)}{suffix}")
    _remove_unused()
    return file


def _remove_unused() -> None:
    for file in folder().glob(f"*-{'?' * 20}-{'?' * 20}.*"):
        with suppress(OSError):  # Another process may have removed it, or hold it open.
            if time.time() - file.stat().st_mtime > UNUSED_DAYS * 24 * 3600:
                file.unlink()


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:20]
