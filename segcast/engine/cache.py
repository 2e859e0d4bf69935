"""Compiled stages on disk. An entry is named after all that it depends on, and carries its own checksum."""

import hashlib
import inspect
import logging
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import platformdirs

from segcast.engine import half
from segcast.engine.stage import Stage

log = logging.getLogger(__name__)

LIBRARIES = ("torch", "transformers")
UNUSED_DAYS = 30
"""An entry that has not been used for this long is removed when another is built."""


def folder() -> Path:
    return platformdirs.user_cache_path("segcast")


def key(stage: Stage, objects: int, platform: str) -> str:
    """A hash of all that an engine depends on. `platform` names the precision, hardware and compiler."""
    digest = hashlib.sha256(f"{stage.frame_shapes}{stage.object_shapes}{objects}{platform}".encode())
    digest.update(f"{[metadata.version(library) for library in LIBRARIES]}{stage.module}".encode())
    for home in sorted({type(layer).__module__ for layer in stage.module.modules()} | {half.__name__}):
        digest.update(inspect.getsource(sys.modules[home]).encode())
    for tensor in (*stage.module.parameters(), *stage.module.buffers()):
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:20]


def cached(stage: Stage, objects: int, platform: str, suffix: str, build: Callable[[Path], None]) -> Path:
    """The file that `build` writes for this stage, built now if it is missing, stale or damaged."""
    stem = f"{stage.name}-{key(stage, objects, platform)}"
    for file in folder().glob(f"{stem}-*"):
        if file.name == f"{stem}-{_checksum(file)}{suffix}":
            with suppress(OSError):  # The cache may be read-only.
                file.touch()
            return file
        file.unlink(missing_ok=True)

    log.info("Compiling the %s stage for this machine (once)", stage.name)
    folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder()) as scratch:
        draft = Path(scratch) / f"draft{suffix}"
        build(draft)
        file = folder() / f"{stem}-{_checksum(draft)}{suffix}"
        draft.replace(file)
    _remove_unused()
    return file


def verdict(fingerprint: str, probe: Callable[[], float]) -> float:
    """What `probe` returned when it passed the engines with this fingerprint. It is run only if it has not yet."""
    digest = hashlib.sha256(fingerprint.encode()).hexdigest()
    file = folder() / f"verdict-{digest[:20]}-{digest[20:40]}.txt"
    with suppress(OSError, ValueError):
        return float(file.read_text())
    value = probe()
    with suppress(OSError):  # The cache may be read-only.
        file.write_text(str(value))
    return value


def _remove_unused() -> None:
    for file in folder().glob(f"*-{'?' * 20}-{'?' * 20}.*"):
        with suppress(OSError):  # Another process may have removed it, or hold it open.
            if time.time() - file.stat().st_mtime > UNUSED_DAYS * 24 * 3600:
                file.unlink()


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:20]
