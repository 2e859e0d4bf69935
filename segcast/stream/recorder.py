"""Writes a run's output folder from its own thread, so that a slow disk never holds up the masks."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from segcast.errors import InputError
from segcast.formats.journal import Record
from segcast.formats.output_folder import OutputFolder
from segcast.measures import ejection
from segcast.measures.hearts import Hearts
from segcast.project.drawings import Drawings
from segcast.stream.feed import Captured

log = logging.getLogger(__name__)

QUEUED_FRAMES = 16
"""Under a second of ordinary video, which is all that a crash can cost."""
SUMMARY_EVERY_S = 0.5
"""Often enough for a program that watches summary.json to see the run's health."""


class Recorder:
    """With `lossless`, adding a frame waits for the disk. Without, frames that the disk cannot take are counted."""

    def __init__(
        self,
        folder: OutputFolder,
        lossless: bool,
        filming: Iterable[str],
        summary: Callable[[], dict[str, Any]],
        hearts: Hearts | None,
        reviewed: bool,
    ) -> None:
        """The frames of a file that is `reviewed` wait for a disk that fails, as all edits do."""
        self._reviewed = reviewed
        self._owed: dict[int | None, Callable[[], None]] = {}
        """What the disk has refused and is offered again: the drawings, and results by their frame's number."""
        self._folder, self._lossless, self._summary, self._hearts = folder, lossless, summary, hearts
        self.filming = set(filming)
        """Which of "overlay" and "feed" are being recorded."""
        self._recorded = self._refused = self._failed = 0
        self._summarised_at = 0.0
        self._summarising: Future | None = None
        self._revising: Future | None = None
        self.failure: OSError | None = None
        """It is forgotten once the disk has taken all that it refused."""
        self._disk, self._room = ThreadPoolExecutor(1, "recorder"), threading.Semaphore(QUEUED_FRAMES)

    @property
    def is_busy(self) -> bool:
        """Whether a later result for some frame has yet to be written."""
        return self._revising is not None and not self._revising.done()

    def add(self, record: Record, labels: np.ndarray, captured: Captured) -> None:
        """A frame's first result."""
        if self._lossless and self.failure:
            raise self.failure
        if self._room.acquire(blocking=self._lossless):
            self._disk.submit(self._record, record, labels, captured, set(self.filming))
            return
        if not self._refused:
            log.warning("The disk is too slow for %s: frames are missing from it, and counted", self._folder.path)
        self._refused += 1

    def revise(self, record: Record) -> None:
        """A later result for a frame. It is never turned away."""
        self._revising = self._disk.submit(self._persist, record.number, partial(self._folder.add, record))

    def take(self, name: str, record: Record, serials: Collection[int]) -> Future:
        """Adds a take's accepted frame to takes.csv. From then on, nothing replaces the masks of these objects."""

        def write() -> None:
            self._catch_up()
            try:
                self._folder.check()
                self._folder.take(name, record, serials)
            except OSError as error:
                raise InputError(f"{self._cause(error)}. The take has not ended") from None

        return self._disk.submit(write)

    def save(self, drawings: Drawings) -> Future:
        """A disk that fails is reported, and does not stop the user from marking."""
        return self._disk.submit(self._persist, None, partial(self._folder.save, drawings))

    def tick(self) -> None:
        """Keeps summary.json up to date, and tries again what the disk has refused."""
        due = time.monotonic() - self._summarised_at > SUMMARY_EVERY_S
        if due and (self._summarising is None or self._summarising.done()):
            self._summarised_at = time.monotonic()
            self._summarising = self._disk.submit(self._keep_up)

    def close(self, error: str | None) -> None:
        """Waits for the disk, and raises OSError if anything is missing from it."""
        self._disk.shutdown()
        self._keep_up()
        self._attempt(self._folder.withdraw)
        self._folder.stop()
        self._attempt(self._summarise, False, error)
        for step in (*(video.close for video in self._folder.videos.values()), self._folder.compile):
            self._attempt(step)
        self._attempt(self._summarise, True, error)
        self._folder.close()
        if self.failure:
            raise self.failure

    def _record(self, record: Record, labels: np.ndarray, captured: Captured, filming: set[str]) -> None:
        def write() -> None:
            filmed = self._folder.film(filming, captured.frame.rgb, record.result, captured.clock_s) if filming else {}
            self._folder.add(replace(record, filmed=filmed), labels)

        if written := self._attempt(write):
            self._owed.pop(record.number, None)
        elif self._reviewed and not self._lossless:
            self._owed[record.number], written = partial(self._folder.add, record), not filming
        self._recorded, self._failed = self._recorded + written, self._failed + (not written)
        self._room.release()

    def _persist(self, key: int | None, write: Callable[[], None]) -> None:
        self._owed.pop(key, None)
        if not self._attempt(write):
            self._owed[key] = write

    def _catch_up(self) -> None:
        for key in sorted(self._owed, key=lambda key: key is not None):
            if not self._attempt(self._owed[key]):
                return
            del self._owed[key]

    def _keep_up(self) -> None:
        self._catch_up()
        earlier, self.failure = self.failure, self.failure if self._owed or self._failed else None
        if self._attempt(self._summarise, False, None, quietly=bool(earlier)) and earlier and not self.failure:
            log.warning("%s can be written to again, and nothing is missing from it", self._folder.path)

    def _cause(self, error: Exception) -> str:
        return f"cannot write to {self._folder.path}: {getattr(error, 'strerror', None) or repr(error)}"

    def _attempt(self, write: Callable[..., None], *arguments: Any, quietly: bool = False) -> bool:
        try:
            self._folder.check()
            write(*arguments)
        except Exception as error:  # Whatever goes wrong on this thread must be heard of on the other.
            if not (self.failure or self._lossless or quietly):
                log.warning("Masks are still published, but segcast %s", self._cause(error))
            self.failure = self.failure or OSError(self._cause(error))
            return False
        return True

    def _summarise(self, closed: bool, error: str | None) -> None:
        if self._hearts:
            self._folder.tabulate("beats.csv", [ejection.COLUMNS, *self._hearts.rows()])
        error = error or (str(self.failure) if self.failure else None)
        missing = self._refused + self._failed + len(self._owed.keys() - {None}) * self._reviewed
        counts = {"recorded": self._recorded, "unrecorded": missing}
        self._folder.summarise({"complete": closed and not error, "error": error, **counts, **self._summary()})
