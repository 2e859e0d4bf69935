"""Files that appear whole or not at all, and are never written over by surprise."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from segcast.errors import InputError


def check_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"the output folder {folder} is not empty" if folder.is_dir() else f"{folder} is not a folder")


def check_new(file: Path) -> None:
    if file.exists() or not file.parent.is_dir():
        raise InputError(f"{file} already exists" if file.exists() else f"there is no folder {file.parent}")


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """A draft that takes the file's place if the block ends well. If `durable`, it would outlast a power cut."""
    draft = path.with_name(f".{path.name}.part")
    try:
        with draft.open("wb") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, data: bytes) -> None:
    with replacing(path) as stream:
        stream.write(data)


class Log:
    """A file that grows by whole entries."""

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
