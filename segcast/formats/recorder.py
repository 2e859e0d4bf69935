"""Writes a run's output folder from its own thread, so that a slow disk never holds up the masks."""

import csv
import json
import logging
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from segcast.errors import InputError
from segcast.formats import table
from segcast.formats.images import png_of, write_whole
from segcast.wire import Result

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
QUEUED_FRAMES = 24
"""Under a second of ordinary video, which is all that a crash can cost."""
SUMMARY_EVERY_S = 0.5
CLOSE_S = 1.2
"""How long a live run waits for a slow disk once it is told to stop."""

Summary = Callable[[], dict[str, Any]]


@dataclass(frozen=True)
class Entry:
    result: Result
    rgb: np.ndarray
    name: str | None
    summary: Summary


def check_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"the output folder {folder} is not empty" if folder.is_dir() else f"{folder} is not a folder")


class Recorder:
    """With `lossless`, adding a frame waits for the disk. Without, frames that the disk cannot take are counted."""

    def __init__(self, folder: Path, lossless: bool) -> None:
        check_empty(folder)
        try:
            (folder / "masks").mkdir(parents=True)
            self._file = (folder / "measurements.csv").open("w", newline="", encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from None
        self.folder, self._lossless = folder, lossless
        self._table = csv.writer(self._file)
        self._table.writerow(table.COLUMNS)
        self.offered = self.recorded = 0
        self.failure: OSError | None = None
        self._too_slow = False
        self._queue: queue.Queue[Entry | Summary] = queue.Queue()
        self._room = threading.Semaphore(QUEUED_FRAMES)
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def add(self, result: Result, rgb: np.ndarray, name: str | None, summary: Summary) -> None:
        self.offered += 1
        if self._lossless and self.failure:
            raise self.failure
        if self._room.acquire(blocking=self._lossless):
            self._queue.put(Entry(result, rgb, name, summary))
        elif not self._too_slow:
            self._too_slow = True
            log.warning("The disk is too slow for %s: frames are missing from it, and counted", self.folder)

    def close(self, summary: Summary) -> None:
        """Raises OSError if the disk failed at any time."""
        self._queue.put(summary)
        self._thread.join(None if self._lossless else CLOSE_S)
        if self._thread.is_alive():
            raise OSError(f"the disk did not take the last frames of {self.folder} in time")
        if self.failure:
            raise self.failure

    def _run(self) -> None:
        summarised_at = 0.0
        while isinstance(entry := self._queue.get(), Entry):
            self._attempt(self._write, entry)
            self._room.release()
            if time.monotonic() - summarised_at > SUMMARY_EVERY_S:
                self._attempt(self._summarise, entry.summary, False)
                summarised_at = time.monotonic()
        self._attempt(self._file.close)
        self._attempt(self._summarise, entry, True)

    def _attempt(self, write: Callable[..., None], *arguments: Any) -> None:
        try:
            write(*arguments)
        except OSError as error:
            if not self.failure and not self._lossless:
                log.warning("Cannot write to %s: %s. Masks are still published", self.folder, error.strerror)
            self.failure = self.failure or OSError(f"cannot write to {self.folder}: {error.strerror}")

    def _write(self, entry: Entry) -> None:
        name = entry.name or f"{entry.result.frame:06d}"
        write_whole(self.folder / "masks" / f"{name}.png", png_of(entry.result.labels))
        self._table.writerows(table.rows_of(entry.result))
        self._file.flush()
        self.recorded += 1

    def _summarise(self, summary: Summary, complete: bool) -> None:
        own = {
            "complete": complete,
            "recorded": self.recorded,
            "unrecorded": self.offered - self.recorded - self._queue.qsize(),
        }
        text = json.dumps({"format_version": FORMAT_VERSION, **own, **summary()}, indent=2)
        write_whole(self.folder / "summary.json", text.encode())
