"""The source's thread: paces a file, reconnects a live feed, and keeps the newest frames for the loop."""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from segcast.errors import InputError
from segcast.stream.sources import EndedEarly, Frame, Source

log = logging.getLogger(__name__)

RETRY_S = (0.1, 0.2, 0.4, 0.6)
"""Waits between attempts to reconnect. The last repeats, so a source that is back is found within a second."""
READ_AHEAD = 8
"""Frames that are decoded ahead, since a codec's key frame can take longer than a period, and delay the next."""
GRACE_S = 0.12
"""Frames wait this long for a loop that has been held up. After that, it skips to the newest."""
SILENCE_S = 2.0
"""A live source that is silent for this long counts as disconnected, even if its driver never says so."""
OVERDUE_PERIODS, CADENCE_FRAMES = 2.2, 30
"""A frame is overdue this many periods after the last. The period is measured over this many frames."""


@dataclass(frozen=True)
class Captured:
    index: int
    """Counts captured frames, through loops, seeks and reconnections. It is `frame` on the wire."""
    position: int
    """Its place in a file, or the index for a live source."""
    number: int
    """Its name in the output folder: the position, plus the file's length for each finished loop."""
    frame: Frame
    at: float
    """Unix seconds."""
    clock_s: float
    """The feed's own running time, which for a run on every frame is not the wall's."""
    cuts: int
    """Counts the reconnections, loops and seeks so far. Flow does not bridge one."""
    sought: bool = False

    def continues(self, other: "Captured") -> bool:
        return self.cuts == other.cuts

    def follows(self, other: "Captured") -> bool:
        same_feed = self.continues(other) and self.frame.size == other.frame.size
        return same_feed and self.position == other.position + 1


class Numbered(NamedTuple):
    position: int
    number: int
    frame: Frame


class Clock:
    """A live feed's running time. It goes by the sender's own times, while they go on in steps that can be seconds."""

    def __init__(self) -> None:
        self._clock_s = self._read_at = time.monotonic()
        self._told: float | None = None

    def at(self, told: float | None) -> float:
        now, step_s = time.monotonic(), 0 if told is None or self._told is None else told - self._told
        self._clock_s += step_s if 0 < step_s <= SILENCE_S else now - self._read_at
        self._read_at, self._told = now, told
        return self._clock_s


class Cadence:
    """When frames have lately come. A source's own word for its rate cannot be trusted."""

    def __init__(self, fps: float) -> None:
        self._gaps, self._came_at, self._usual_s = deque([1 / fps] * 2, CADENCE_FRAMES), time.monotonic(), 1 / fps
        self.fps = fps

    def note(self) -> None:
        self._gaps.append(self.age_s)
        self._came_at = time.monotonic()
        *others, _ = sorted(self._gaps)  # One pause is no part of the cadence, and frames that come in bursts are.
        self.fps = len(others) / (sum(others) + 1e-9)
        self._usual_s = max(1 / self.fps, 1.25 * others[-1] / OVERDUE_PERIODS)

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._came_at

    @property
    def is_overdue(self) -> bool:
        return self.age_s > OVERDUE_PERIODS * self._usual_s


class Feed:
    """Reads the first frame at once, so that bad input is refused before anything slow, and the rest after `start`."""

    def __init__(
        self, source: Source, every_frame: bool = False, loop: bool = False, holds: bool = False, looped: int = 0
    ) -> None:
        """A file that `holds` pauses on its last frame. `looped` counts the frames of an earlier run's loops."""
        self.source, self.every_frame, self._loop, self._holds, self.looped = source, every_frame, loop, holds, looped
        self.keeps: Callable[[int], bool] = lambda position: position == source.start
        """Whether the frame at a position must never be dropped."""
        self.captured = self.dropped = self._farthest = 0
        self.damaged: set[int] = set()
        self.cadence = Cadence(source.fps)
        self.length: int | None = None
        """Of a file, once it has been played to its end."""
        self.ended_early = self.paused = False
        self._frames = source.frames(source.start)
        first = Frame(np.zeros((0, 0, 3), np.uint8), None) if source.pushed else next(self._frames, None)
        if first is None:
            raise InputError(f"{source.label} holds no frame that can be decoded")
        self.first = first
        """It has no pixels if the source is `pushed`."""
        self._changed = threading.Condition()
        self._waiting: deque[Captured] = deque()
        self._taken_at = 0.0
        self._cuts, self._seek = 0, None if source.live else source.start
        self._started = self._closed = self._done = False
        self._heard_at: float | None = time.monotonic()
        self._error: BaseException | None = None
        self._reserve: Future | None = None
        self._thread = threading.Thread(target=self._run, name="source", daemon=True)
        self._thread.start()

    def start(self) -> None:
        with self._changing():
            self._started = True

    def close(self) -> None:
        """Frames that were read ahead and never taken do not count."""
        with self._changing():
            self._closed, self.captured = True, self.captured - len(self._waiting)
            self._waiting.clear()
        if self.source.close:
            self.source.close()
            self._thread.join()

    def pause(self, on: bool) -> None:
        self._check_playing()
        with self._changing():
            self.paused = on

    def seek(self, position: int) -> None:
        self._check_playing()
        if (count := self.length or self.source.count) and position >= count:
            raise InputError(f"frame {position} is past the last, which is {count - 1}")
        if not self.source.plays(position):
            raise InputError(f"frame {position} is outside --frames")
        with self._changing():
            self._seek = position

    def take(self, timeout_s: float) -> list[Captured]:
        """The frames that are waiting, oldest first, for as long as each follows straight on the one before."""
        with self._changing():
            self._changed.wait_for(lambda: self._waiting or self._done, timeout_s)
            taken: list[Captured] = []
            self._taken_at = time.time()
            while self._waiting and (not taken or self._waiting[0].follows(taken[-1])):
                taken.append(self._waiting.popleft())
        if not taken and self._error:
            raise self._error
        return taken

    @property
    def ended(self) -> bool:
        return self._done and not self._waiting and self._error is None

    @property
    def lags(self) -> bool:
        """Whether a playing file is using up the frames that were decoded ahead."""
        return self._reserve is not None and not self._reserve.done()

    @property
    def stalled(self) -> bool:
        """Whether frames that should be coming have stopped."""
        expected = self.captured and not (self.every_frame or self.paused or self._waiting or self._done)
        return bool(expected) and self.cadence.is_overdue

    @property
    def connected(self) -> bool:
        heard_at = self._heard_at
        return not self.source.live or (heard_at is not None and time.monotonic() - heard_at < SILENCE_S)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._changed:
            yield
            self._changed.notify_all()

    def _check_playing(self) -> None:
        if self.source.live or self.every_frame:
            raise InputError("only a file that plays at its own rate can be paused or scrubbed")

    def _run(self) -> None:
        try:
            self._listen() if self.source.live else self._play()
        except BaseException as error:
            self._error = error
        with self._changing():
            self._done = True

    def _offer(self, position: int, number: int, frame: Frame, at: float, clock_s: float, sought: bool = False) -> None:
        """Drops the frames that have waited too long for the loop, but for one that must be kept."""
        with self._changing():
            if self.every_frame or (self._waiting and self.keeps(self._waiting[-1].position)):
                self._changed.wait_for(lambda: not self._waiting or self._closed)
            if self._waiting and not 0 <= time.time() - max(self._waiting[0].at, self._taken_at) <= GRACE_S:
                self.dropped += len(self._waiting)
                self._waiting.clear()
            if not self._closed:
                at = time.time() if self.every_frame else at
                self._waiting.append(Captured(self.captured, position, number, frame, at, clock_s, self._cuts, sought))
                self.captured += 1
                self.cadence.note()

    def _sleep(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._closed, seconds)

    def _listen(self) -> None:
        attempts, clock = 0, Clock()
        with self._changed:
            self._changed.wait_for(lambda: self._started or self._closed or not self.source.pushed)
        while not self._closed:
            cause = ""
            try:
                for frame in self._frames:
                    if attempts:
                        log.warning("%s is back", self.source.label)
                    attempts, self._heard_at = 0, time.monotonic()
                    if self._closed:
                        return
                    if self._started:
                        clock_s = clock.at(frame.time if self.source.pushed else None)
                        self._offer(self.captured, self.captured, replace(frame, skipped=0), time.time(), clock_s)
            except InputError as error:
                cause = f" ({error})"
            if not (attempts or self._closed):
                log.warning("%s is disconnected%s; trying again", self.source.label, cause)
                self._cuts += 1
            self._heard_at = None
            self._sleep(RETRY_S[min(attempts, len(RETRY_S) - 1)])
            attempts, self._frames = attempts + 1, self.source.frames(0)

    def _play(self) -> None:
        frames: Iterator[Numbered] = iter(())
        clock_s, origin = 0.0, 0.0
        last: Numbered | None = None
        while True:
            with self._changed:
                was_paused = self.paused
                self._changed.wait_for(
                    lambda: self._closed or (self._started and (self._seek is not None or not self.paused))
                )
                seek, self._seek = self._seek, None
            if seek is not None:
                frames = self._ahead(self._recorded(seek, last.number - last.position if last else self.looped))
            if self._closed:
                return
            if (now := next(frames, None)) is None:
                if not (self.paused or self._holds):
                    return
                self._hold(played_from_end=was_paused and seek is None)
                continue
            if last:
                self._cuts += _jumps(last, now, sought=seek is not None)
                clock_s += self._gap_s(last.frame, now.frame, jumped=seek is not None)
            if seek is not None or was_paused:
                origin = time.monotonic() - clock_s
            elif now.position == self.source.start:  # It is never dropped, so what one pass is behind would add up.
                origin = max(origin, time.monotonic() - clock_s - GRACE_S)
            if not self.every_frame:
                self._sleep(origin + clock_s - time.monotonic())
            self._note_damage(last := now)
            self._offer(*now, time.time() - (time.monotonic() - origin - clock_s), clock_s, seek is not None)

    def _ahead(self, frames: Iterator[Numbered]) -> Iterator[Numbered]:
        with ThreadPoolExecutor(1, "decoder") as decoder:
            coming = deque(decoder.submit(next, frames, None) for _ in range(READ_AHEAD))
            while numbered := coming.popleft().result():
                self._reserve = coming[-2]
                coming.append(decoder.submit(next, frames, None))
                yield numbered

    def _hold(self, played_from_end: bool) -> None:
        with self._changing():
            if played_from_end and self._seek is None and not self.paused:
                self._seek = self.source.start
            else:
                self.paused = True

    def _recorded(self, start: int, looped: int) -> Iterator[Numbered]:
        """`looped` is the number of frames in the loops that have been finished."""
        frames = None if self.captured or start != self.source.start else itertools.chain([self.first], self._frames)
        while True:
            try:
                for position, frame in self.source.numbered(start, frames):
                    self._farthest = max(self._farthest, position)
                    yield Numbered(position, looped + position, frame)
            except EndedEarly as early:
                if not self.ended_early:
                    log.warning("%s", early)
                self.ended_early = True
            self.length = max(self._farthest + 1, start, self.source.count or 0 if self.source.stop else 0)
            if not self._loop:
                return
            start, frames, looped = self.source.start, None, looped + self.length

    def _note_damage(self, now: Numbered) -> None:
        if lost := sorted(set(range(now.position - now.frame.skipped, now.position)) - self.damaged):
            log.warning("%s is damaged: frames %d to %d are left out", self.source.label, lost[0], lost[-1])
            self.damaged.update(lost)

    def _gap_s(self, before: Frame, after: Frame, jumped: bool) -> float:
        if jumped or before.time is None or after.time is None or after.time <= before.time:
            return 1 / self.source.fps
        return after.time - before.time


def _jumps(before: Numbered, after: Numbered, sought: bool) -> bool:
    """A step to either side is no jump, and nor is a gap that damage left."""
    looped = after.number - after.position != before.number - before.position
    return looped or (sought and abs(after.position - before.position) > 1)
