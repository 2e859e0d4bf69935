"""Where results go: to subscribers, to the output folder, to the beats, and to the history that requests refer to."""

import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from segcast.errors import InputError
from segcast.formats.journal import Record
from segcast.measures.hearts import Hearts
from segcast.measures.sections import with_sections
from segcast.measures.velocities import Velocities
from segcast.project.store import MaskStore
from segcast.stream.feed import Captured
from segcast.stream.history import CachedFrame, History
from segcast.stream.publisher import Publisher
from segcast.stream.recorder import Recorder
from segcast.stream.sources import Frame
from segcast.stream.stats import Stats
from segcast.wire import FeedState, Health, Result

HEARTBEAT_S = 0.5
"""With no new frame, the last message is repeated this often, so that subscribers can tell a pause from a crash."""


class Sink:
    def __init__(
        self, waiting: Result, publisher: Publisher | None, hearts: Hearts | None, fps: float, at: Sequence[float]
    ) -> None:
        """`waiting` is what subscribers hear until the first frame. Layers are measured `at` these distances."""
        self._at = at
        self.last, self.publisher, self.hearts, self._fps = waiting, publisher, hearts, fps
        self.history, self.stats, self._sent_at = History(), Stats(), time.monotonic()
        self.recorder: Recorder | None = None
        self.health: Callable[[], Health | None] = lambda: None
        self._velocities = Velocities()
        self._published: Captured | None = None
        self.store: MaskStore | None = None
        self.current: CachedFrame | None = None
        self.on_result: list[Callable[[Result, Frame], None]] = []

    def recording(self) -> Recorder:
        if self.recorder is None:
            raise InputError("takes and recordings need `segcast run` with --out DIR")
        return self.recorder

    @property
    def is_writing(self) -> bool:
        return self.recorder is not None and self.recorder.is_busy

    def deliver(self, captured: Captured, result: Result, interpolated: bool = False) -> None:
        """A new frame."""
        self.count_beats(result, captured.number, captured.clock_s)
        self.current = self.history.add(captured, result := self.completed(result))
        self.stats.count(time.time() - captured.at)
        self._publish(self.current, result)
        self.stats.interpolated += interpolated
        if self.recorder:
            self.recorder.add(self.record_of(result, captured.number, captured.frame.name), result.labels, captured)

    def revise(self, cached: CachedFrame, result: Result) -> None:
        """Another result for a frame that has gone out."""
        captured = cached.captured
        if cached is self.current:
            self.count_beats(result, captured.number, captured.clock_s)
        cached.revise(result := self.completed(result))
        if cached.recorded != (now := (result.objects, result.spacing)):
            cached.recorded = now
            if cached is self.current:
                self._publish(cached, result)
            if self.recorder:
                self.recorder.revise(self.record_of(result, captured.number, captured.frame.name))

    def rewrite(self, result: Result, name: str | None) -> None:
        """A result that was derived from a file's mask store. Its `frame` is its number in the output folder."""
        self.count_beats(result, result.frame or 0)
        self.write_ahead(result, name)

    def write_ahead(self, result: Result, name: str | None) -> None:
        """Such a result, of a frame that the loop may have yet to come to."""
        if self.recorder:
            self.recorder.revise(self.record_of(with_sections(result, self._at), result.frame or 0, name))

    def count_beats(self, result: Result, number: int, clock_s: float = 0) -> None:
        """A file's beats go by its own times, in whatever order it is played."""
        if self.hearts and self.store and (at := result.position) is not None:
            settled = [found.serial for found in result.objects if self.store.is_settled(found.serial, at)]
            self.hearts.note(
                result, number, at / self._fps if result.source_time is None else result.source_time, settled
            )
        elif self.hearts:
            self.hearts.note(result, number, clock_s)

    def completed(self, result: Result) -> Result:
        """With what depends on other objects or frames: the thickness from a landmark, and the beats."""
        result = with_sections(result, self._at)
        return self.hearts.shown(result) if self.hearts else result

    def record_of(self, result: Result, number: int, name: str | None) -> Record:
        """A picture's mask has its name, and on a later loop its number too."""
        stem = f"{number:06d}" if not name else name if number == result.position else f"{name}.{number:06d}"
        return Record.of(stem, replace(result, frame=number), self.store)

    def beat(self, state: FeedState) -> None:
        """Repeats the last result when nothing has gone out for a while, or the feed's state has changed."""
        if self.publisher:
            self.publisher.send_latest()
        if self.recorder:
            self.recorder.tick()
        if time.monotonic() - self._sent_at > HEARTBEAT_S or state != self.last.feed:
            self._send(replace(self.last, feed=state))

    def close(self, error: str | None) -> None:
        """Completes the output folder, and only then says that the run has ended."""
        try:
            if self.hearts:
                self.hearts.refresh()
            if self.recorder:
                self.recorder.close(error)
        except OSError as failure:
            error = error or str(failure)
            raise
        finally:
            self._send(replace(self.last, feed="ended", error=error))

    def _publish(self, cached: CachedFrame, result: Result) -> None:
        captured, before = cached.captured, self._published
        result = self._velocities.added(result, captured.clock_s, cut=not (before and captured.continues(before)))
        self._published = captured
        self._send(result)
        for callback in self.on_result:
            callback(result, cached.captured.frame)

    def _send(self, result: Result) -> None:
        self.last, self._sent_at = result, time.monotonic()
        if self.publisher:
            sent = replace(result, health=self.health())
            self.publisher.publish(sent, self.current.captured.frame.pixels if self.current else None)
