"""The source's thread: paces a file, reconnects a live feed, and keeps the newest frame for the fast lane."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from segcast.errors import InputError
from segcast.stream.sources import EndedEarly, Frame, Source

log = logging.getLogger(__name__)

RETRY_S = (0.1, 0.2, 0.5, 1.0)
"""Waits between attempts to reconnect. The last repeats."""
READ_AHEAD = 4
"""A key frame can take longer than a frame's period to decode, and should not make the frames after it late."""
SILENCE_S = 2.0
"""A live source that is silent for this long counts as disconnected, even if its driver never says so."""


@dataclass(frozen=True)
class Captured:
    index: int
    frame: Frame
    at: float
    """Unix seconds."""
    cuts: int
    """Counts the reconnections and jumps so far. Flow does not bridge one."""


class Feed:
    """Reads the first frame at once, so that bad input is refused before anything slow, and the rest after `start`."""

    def __init__(self, source: Source, every_frame: bool = False, loop: bool = False) -> None:
        self.source, self._every_frame, self._loop = source, every_frame, loop
        self.captured = 0
        self.ended_early = False
        self._frames = source.frames(0)
        first = next(self._frames, None)
        if first is None:
            raise InputError(f"{source.label} holds no frame that can be decoded")
        self.first = first
        self._changed = threading.Condition()
        self._slot: Captured | None = None
        self._cuts = 0
        self._started = self._closed = self._done = False
        self._heard_at: float | None = time.monotonic()
        self._error: BaseException | None = None
        threading.Thread(target=self._run, name="source", daemon=True).start()

    def start(self) -> None:
        with self._changed:
            self._started = True
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def take(self, timeout_s: float) -> Captured | None:
        with self._changed:
            self._changed.wait_for(lambda: self._slot or self._done, timeout_s)
            captured, self._slot = self._slot, None
            self._changed.notify_all()
        if captured is None and self._error:
            raise self._error
        return captured

    @property
    def ended(self) -> bool:
        return self._done and self._slot is None and self._error is None

    @property
    def connected(self) -> bool:
        heard_at = self._heard_at
        return not self.source.live or (heard_at is not None and time.monotonic() - heard_at < SILENCE_S)

    def _run(self) -> None:
        try:
            self._listen() if self.source.live else self._play()
        except BaseException as error:
            self._error = error
        with self._changed:
            self._done = True
            self._changed.notify_all()

    def _offer(self, frame: Frame, at: float | None = None) -> None:
        """Replaces the frame that is waiting, unless that one must not be dropped."""
        with self._changed:
            if self._every_frame or self.captured == 1:
                self._changed.wait_for(lambda: self._slot is None or self._closed)
            if not self._closed:
                self._slot = Captured(self.captured, frame, at or time.time(), self._cuts)
                self.captured += 1
                self._changed.notify_all()

    def _sleep(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._closed, seconds)

    def _listen(self) -> None:
        attempts = 0
        while not self._closed:
            try:
                for frame in self._frames:
                    if attempts:
                        log.warning("%s is back", self.source.label)
                    attempts, self._heard_at = 0, time.monotonic()
                    if self._closed:
                        return
                    if self._started:
                        self._offer(frame)
            except InputError as error:
                log.debug("%s", error)
            if not attempts:
                log.warning("%s is disconnected; trying again", self.source.label)
                self._cuts += 1
            self._heard_at = None
            self._sleep(RETRY_S[min(attempts, len(RETRY_S) - 1)])
            attempts, self._frames = attempts + 1, self.source.frames(0)

    def _play(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._started or self._closed)
        due, previous = time.monotonic(), None
        for frame in _ahead(self._recorded()):
            due += 0 if previous is None else self._gap_s(previous, frame)
            previous = frame
            if not self._every_frame:
                self._sleep(due - time.monotonic())
            self._offer(frame, None if self._every_frame else time.time() - (time.monotonic() - due))
            if self._closed:
                return

    def _recorded(self) -> Iterator[Frame]:
        yield self.first
        while True:
            try:
                yield from self._frames
            except EndedEarly as early:
                if not self.ended_early:
                    log.warning("%s", early)
                self.ended_early = True
            if not self._loop:
                return
            self._frames = self.source.frames(0)

    def _gap_s(self, before: Frame, after: Frame) -> float:
        if before.time is None or after.time is None or after.time <= before.time:
            return 1 / self.source.fps
        return after.time - before.time


def _ahead(frames: Iterator[Frame]) -> Iterator[Frame]:
    with ThreadPoolExecutor(1, "decoder") as decoder:
        coming = deque(decoder.submit(next, frames, None) for _ in range(READ_AHEAD))
        while frame := coming.popleft().result():
            coming.append(decoder.submit(next, frames, None))
            yield frame
