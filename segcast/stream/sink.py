"""Where results go: to subscribers, to the output folder, and to the history that requests refer to."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from segcast.errors import InputError
from segcast.stream.feed import Captured
from segcast.stream.history import CachedFrame, History
from segcast.stream.publisher import Publisher
from segcast.stream.recorder import Recorder
from segcast.stream.sources import Frame
from segcast.stream.stats import Stats
from segcast.wire import FeedState, Result

HEARTBEAT_S = 0.5


class Sink:
    def __init__(self, waiting: Result, publisher: Publisher | None) -> None:
        """`waiting` is what subscribers hear until the first frame."""
        self.publisher, self.history, self.stats = publisher, History(), Stats()
        self.recorder: Recorder | None = None
        self.on_result: list[Callable[[Result, Frame], None]] = []
        self.last = waiting
        self.current: CachedFrame | None = None
        self._sent_at = time.monotonic()

    def recording(self) -> Recorder:
        if self.recorder is None:
            raise InputError("takes and recordings need `segcast run` with --out DIR")
        return self.recorder

    def deliver(self, captured: Captured, result: Result) -> None:
        """A new frame."""
        self.current = self.history.add(captured, result)
        self._publish(self.current, result)
        self.stats.count(time.time() - captured.at)
        if self.recorder:
            self.recorder.add(captured, result)

    def revise(self, moment: CachedFrame, result: Result) -> None:
        """Another result for a frame that has gone out."""
        if not moment.revise(result):
            return
        if moment is self.current:
            self._publish(moment, result)
        if self.recorder:
            self.recorder.revise(moment.captured, result)

    def beat(self, state: FeedState) -> None:
        """Repeats the last result when nothing has gone out for a while, or the feed's state has changed."""
        if self.publisher:
            self.publisher.greet()
        if self.recorder:
            self.recorder.tick()
        if time.monotonic() - self._sent_at > HEARTBEAT_S or state != self.last.feed:
            self._send(replace(self.last, feed=state))

    def close(self, error: str | None) -> None:
        """Completes the output folder, and only then says that the run has ended."""
        try:
            if self.recorder:
                self.recorder.close(error)
        except OSError as failure:
            error = error or str(failure)
            raise
        finally:
            self._send(replace(self.last, feed="ended", error=error))

    def _publish(self, moment: CachedFrame, result: Result) -> None:
        self._send(result)
        for callback in self.on_result:
            callback(result, moment.captured.frame)

    def _send(self, result: Result) -> None:
        self.last, self._sent_at = result, time.monotonic()
        if self.publisher:
            self.publisher.publish(result, self.current.captured.frame.rgb if self.current else None)
