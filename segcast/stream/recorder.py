"""Writes a run's output folder from its own thread, so that a slow disk never holds up the masks."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from segcast.formats import coco
from segcast.formats.journal import Record
from segcast.formats.output_folder import OutputFolder
from segcast.measures import beats
from segcast.measures.beats import Hearts
from segcast.project.drawings import Drawings
from segcast.stream.feed import Captured
from segcast.wire import Result

log = logging.getLogger(__name__)

QUEUED_FRAMES = 16
"""Under a second of ordinary video, which is all that a crash can cost."""
SUMMARY_EVERY_S = 0.5

Summary = Callable[[], dict[str, Any]]


class Recorder:
    """With `lossless`, adding a frame waits for the disk. Without, frames that the disk cannot take are counted."""

    def __init__(self, path: Path, lossless: bool, filming: Iterable[str] = ()) -> None:
        self._folder, self._lossless = OutputFolder(path), lossless
        self.filming = set(filming)
        """Which of "overlay" and "feed" are being recorded."""
        self.summary: Summary = dict
        self.hearts: Hearts | None = None
        self._recorded = self._refused = self._failed = 0
        self._summarised_at = 0.0
        self._summarising: Future | None = None
        self._failure: OSError | None = None
        self._disk, self._room = ThreadPoolExecutor(1, "recorder"), threading.Semaphore(QUEUED_FRAMES)

    def add(self, captured: Captured, result: Result) -> None:
        """A frame's first result."""
        if self._lossless and self._failure:
            raise self._failure
        if self._room.acquire(blocking=self._lossless):
            self._disk.submit(self._record, captured, result, set(self.filming))
            return
        if not self._refused:
            log.warning("The disk is too slow for %s: frames are missing from it, and counted", self._folder.path)
        self._refused += 1

    def revise(self, captured: Captured, result: Result) -> None:
        """A later result for a frame. It is never turned away."""
        self._disk.submit(self._attempt, lambda: self._folder.add(_record(captured, result), result.labels))

    def take(self, name: str, captured: Captured, result: Result, serials: Collection[int]) -> Future:
        """Adds a take's accepted frame to takes.csv. From then on, nothing replaces the masks of these objects."""
        return self._disk.submit(self._folder.take, name, _record(captured, result), serials)

    def save(self, drawings: Drawings) -> Future:
        """A disk that fails is reported, and does not stop the user from marking."""
        self._disk.submit(self._folder.rename, drawings.registry.names)
        return self._disk.submit(self._attempt, coco.write_drawings, self._folder.path / "drawings.json", drawings)

    def tick(self) -> None:
        """Keeps summary.json up to date."""
        due = time.monotonic() - self._summarised_at > SUMMARY_EVERY_S
        if due and (self._summarising is None or self._summarising.done()):
            self._summarised_at = time.monotonic()
            self._summarising = self._disk.submit(self._attempt, self._summarise, False, None)

    def close(self, error: str | None) -> None:
        """Waits for the disk, and raises OSError if it failed at any time."""
        self._disk.shutdown()
        self._attempt(self._folder.stop)
        self._attempt(self._summarise, False, error)
        for step in (*(video.close for video in self._folder.videos.values()), self._folder.compile):
            self._attempt(step)
        self._attempt(self._summarise, True, error)
        if self._failure:
            raise self._failure

    def _record(self, captured: Captured, result: Result, filming: set[str]) -> None:
        def write() -> None:
            filmed = self._folder.film(filming, captured.frame.rgb, result, captured.clock_s)
            self._folder.add(replace(_record(captured, result), filmed=filmed), result.labels)

        written = self._attempt(write)
        self._recorded, self._failed = self._recorded + written, self._failed + (not written)
        self._room.release()

    def _attempt(self, write: Callable[..., None], *arguments: Any) -> bool:
        try:
            write(*arguments)
        except Exception as error:  # Whatever goes wrong on this thread must be heard of on the other.
            cause = f"cannot write to {self._folder.path}: {getattr(error, 'strerror', None) or repr(error)}"
            if not self._failure and not self._lossless:
                log.warning("Masks are still published, but segcast %s", cause)
            self._failure = self._failure or OSError(cause)
            return False
        return True

    def _summarise(self, closed: bool, error: str | None) -> None:
        if self.hearts:
            self._folder.tabulate("beats.csv", [beats.COLUMNS, *self.hearts.rows()])
        error = error or (str(self._failure) if self._failure else None)
        counts = {"recorded": self._recorded, "unrecorded": self._refused + self._failed}
        self._folder.summarise({"complete": closed and not error, "error": error, **counts, **self.summary()})


def _record(captured: Captured, result: Result) -> Record:
    """A picture's mask has its name, and on a later loop its number too."""
    name, number = captured.frame.name, f"{captured.number:06d}"
    stem = number if not name else name if captured.number == captured.position else f"{name}.{number}"
    return Record(stem, replace(result, frame=captured.number))
