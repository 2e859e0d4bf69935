"""Writes files atomically, and checks that an output does not overwrite anything."""

import hashlib
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

import filelock

from segcast.errors import InputError

log = logging.getLogger(__name__)

SAMPLED_BYTES = 2**20
"""Enough to tell two recordings apart, and quick for one of any length."""
ATTEMPTS, RETRY_S = 8, 0.04
"""How often, and how far apart, replacing a file that is open elsewhere is tried. The writer is blocked meanwhile."""


def check_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"the output folder {folder} is not empty" if folder.is_dir() else f"{folder} is not a folder")


def timed(folder: Path) -> Path:
    """With the local time in place of `{time}`, and a number after it if that folder is taken."""
    if "{time}" not in str(folder):
        return folder
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    names = (str(folder).replace("{time}", f"{stamp}_{number}" if number > 1 else stamp) for number in count(1))
    return next(path for path in map(Path, names) if not path.exists())


def check_new(file: Path) -> None:
    if file.exists() or not file.parent.is_dir():
        raise InputError(f"{file} already exists" if file.exists() else f"there is no folder {file.parent}")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps any other run on this machine out of a folder."""
    name = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:20]
    lock = filelock.FileLock(Path(tempfile.gettempdir()) / f"segcast-{name}.lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another run is writing to {folder}") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows deletes it itself.
            Path(lock.lock_file).unlink()
        lock.release()


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yields a draft of a new or empty folder. What it holds moves there only if the block succeeds."""
    draft = folder / ".part"
    if draft.is_dir() and [*folder.iterdir()] == [draft]:  # An earlier try was killed.
        shutil.rmtree(draft)
    check_empty(folder)
    created = not folder.exists()
    draft.mkdir(parents=True)
    try:
        yield draft
        for path in [*draft.iterdir()]:
            path.rename(folder / path.name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if created and not any(folder.iterdir()):
            folder.rmdir()


def fingerprint(path: Path, is_picture: Callable[[Path], bool]) -> str:
    """A hash of a file's size and of its two ends, or of the names and sizes of a folder's pictures."""
    if path.is_dir():
        pictures = sorted((file.name, file.stat().st_size) for file in path.iterdir() if is_picture(file))
        return hashlib.sha256(repr(pictures).encode()).hexdigest()[:20]
    with path.open("rb") as stream:
        start, size = stream.read(SAMPLED_BYTES), stream.seek(0, os.SEEK_END)
        stream.seek(max(0, size - SAMPLED_BYTES))
        return hashlib.sha256(b"%d%b%b" % (size, start, stream.read())).hexdigest()[:20]


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields the name of a draft that replaces the file if the block succeeds."""
    draft = path.with_name(f".{path.name}.part")
    try:
        yield draft
        _replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """Yields such a draft, opened. A `durable` one is synced to disk first."""
    with drafting(path) as draft, draft.open("wb") as stream:
        yield stream
        if durable:
            stream.flush()
            os.fsync(stream.fileno())


def _replace(draft: Path, path: Path) -> None:
    """Windows does not replace a file that another program has open. Until it is closed, the new one goes beside it."""
    beside = path.with_suffix(f".new{path.suffix}")
    for _ in range(1 if beside.exists() else ATTEMPTS):
        try:
            draft.replace(path)
            return beside.unlink(missing_ok=True)
        except PermissionError:
            time.sleep(RETRY_S)
    if not beside.exists():
        log.warning("%s is open in another program, so see %s", path, beside.name)
    draft.replace(beside)
    return None


def write_whole(path: Path, data: bytes) -> None:
    with replacing(path) as stream:
        stream.write(data)


class Log:
    """An append-only file that never keeps half an entry."""

    def __init__(self, path: Path) -> None:
        self._stream = path.open("ab", buffering=0)

    @contextmanager
    def adding(self, entry: bytes) -> Iterator[int]:
        """Yields where the entry starts. It is taken back if it cannot be written, or if the block fails."""
        start = self._stream.seek(0, os.SEEK_END)
        try:
            while entry:
                entry = entry[self._stream.write(entry) :]
            yield start
        except Exception:
            self._stream.truncate(start)
            raise

    def close(self) -> None:
        self._stream.close()
