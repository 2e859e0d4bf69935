"""Writes a run's output folder from its own thread, so that a slow disk never holds up the masks."""

import csv
import json
import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from segcast.errors import InputError
from segcast.formats import table
from segcast.formats.coco import CocoWriter
from segcast.formats.images import png_of, write_whole
from segcast.formats.videos import VideoWriter, overlay
from segcast.wire import Result

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
QUEUED_FRAMES = 16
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
    clock_s: float
    summary: Summary


def check_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"the output folder {folder} is not empty" if folder.is_dir() else f"{folder} is not a folder")


def check_new(file: Path) -> None:
    if file.exists() or not file.parent.is_dir():
        raise InputError(f"{file} already exists" if file.exists() else f"there is no folder {file.parent}")


class Recorder:
    """With `lossless`, adding a frame waits for the disk. Without, frames that the disk cannot take are counted."""

    def __init__(self, folder: Path, lossless: bool, filming: Iterable[str] = ()) -> None:
        check_empty(folder)
        try:
            (folder / "masks").mkdir(parents=True)
            self._file = (folder / "measurements.csv").open("w", newline="", encoding="utf-8")
            self._coco = CocoWriter(folder / "masks.json")
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from None
        self.folder, self._lossless = folder, lossless
        self.filming = set(filming)
        """Which of "overlay" and "feed" are being recorded."""
        self._videos = {kind: VideoWriter(folder / f"{kind}.mkv", kind == "feed") for kind in ("overlay", "feed")}
        self._table = csv.writer(self._file)
        self._table.writerow(table.COLUMNS)
        self.recorded = self._refused = self._failed = 0
        self._summarised_at = 0.0
        self._failure: OSError | None = None
        self._disk, self._room = ThreadPoolExecutor(1, "recorder"), threading.Semaphore(QUEUED_FRAMES)

    def add(self, entry: Entry) -> None:
        if self._lossless and self._failure:
            raise self._failure
        if self._room.acquire(blocking=self._lossless):
            self._disk.submit(self._record, entry, set(self.filming))
            return
        if not self._refused:
            log.warning("The disk is too slow for %s: frames are missing from it, and counted", self.folder)
        self._refused += 1

    def take(self, name: str, result: Result) -> Future:
        """Adds a take's accepted frame to takes.csv."""
        rows = [[table.as_text(name), *row] for row in table.rows_of(result)]
        return self._disk.submit(table.append, self.folder / "takes.csv", ("take", *table.COLUMNS), rows)

    def close(self, summary: Summary, in_order: bool) -> None:
        """Raises OSError if the disk failed at any time."""
        for close in (self._file.close, self._coco.close, *(video.close for video in self._videos.values())):
            self._disk.submit(self._attempt, close)
        last = self._disk.submit(self._attempt, self._summarise, summary, in_order)
        self._disk.shutdown(wait=False)
        if not wait([last], None if self._lossless else CLOSE_S).done:
            raise OSError(f"the disk did not take the last frames of {self.folder} in time")
        if self._failure:
            raise self._failure

    def _record(self, entry: Entry, filming: set[str]) -> None:
        if not self._attempt(self._write, entry, filming):
            self._failed += 1
        self._room.release()
        if time.monotonic() - self._summarised_at > SUMMARY_EVERY_S:
            self._attempt(self._summarise, entry.summary, False)
            self._summarised_at = time.monotonic()

    def _attempt(self, write: Callable[..., None], *arguments: Any) -> bool:
        try:
            write(*arguments)
        except Exception as error:  # Whatever goes wrong on this thread must be heard of on the other.
            cause = f"cannot write to {self.folder}: {getattr(error, 'strerror', None) or repr(error)}"
            if not self._failure and not self._lossless:
                log.warning("Masks are still published, but segcast %s", cause)
            self._failure = self._failure or OSError(cause)
            return False
        return True

    def _write(self, entry: Entry, filming: set[str]) -> None:
        result, name = entry.result, entry.name or f"{entry.result.frame:06d}"
        if entry.name and (self.folder / "masks" / f"{name}.png").exists():  # A folder that loops.
            name += f".{result.frame:06d}"
        write_whole(self.folder / "masks" / f"{name}.png", png_of(result.labels))
        self._table.writerows(table.rows_of(result))
        self._file.flush()
        self._coco.add(result, name)
        for kind in filming:
            self._videos[kind].add(overlay(entry.rgb, result) if kind == "overlay" else entry.rgb, entry.clock_s)
        self.recorded += 1

    def _summarise(self, summary: Summary, closed: bool) -> None:
        own = {
            "complete": closed and not self._failure,
            "recorded": self.recorded,
            "unrecorded": self._refused + self._failed,
        }
        text = json.dumps({"format_version": FORMAT_VERSION, **own, "objects": self._coco.names, **summary()}, indent=2)
        write_whole(self.folder / "summary.json", text.encode())
