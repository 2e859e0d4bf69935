"""The fast lane: takes each frame from the source to the subscribers."""

import threading
import time
from collections.abc import Callable
from typing import Any

import msgspec

from segcast.formats.recorder import Recorder
from segcast.modes.segmenter import Segmenter
from segcast.modes.state import Picture
from segcast.stream.feed import Captured, Feed
from segcast.stream.lanes import Lanes
from segcast.stream.publisher import Publisher
from segcast.stream.stats import Stats
from segcast.wire import Feed as FeedState
from segcast.wire import Result

HEARTBEAT_S = 0.5
FROZEN_S = 0.5
"""A picture must repeat for this long to be frozen, since grabbers repeat the frames of a slower scanner."""
IDLE_S = 0.02
KEEPS_UP = 0.5
"""A model that takes less than this share of a frame's period runs on every frame before it is published."""


class Pipeline:
    def __init__(
        self,
        feed: Feed,
        segmenter: Segmenter,
        publisher: Publisher | None = None,
        recorder: Recorder | None = None,
        every_frame: bool = False,
    ) -> None:
        self.feed, self.segmenter, self.publisher, self.recorder = feed, segmenter, publisher, recorder
        self.every_frame = every_frame
        self.stop = threading.Event()
        self.lanes = Lanes(segmenter, self.stop)
        self.stats = Stats()
        self.on_tick: list[Callable[[], None]] = []
        """Called on the fast lane between frames, and while it waits."""
        self.current: Captured | None = None
        self.last = Result(run=segmenter.run, frame=None, size=feed.first.rgb.shape[:2], captured_at=time.time())
        self._sent_at = self._still_s = 0.0

    def run(self, duration_s: float | None = None) -> None:
        """Until the source ends, `stop` is set, or the time is up."""
        deadline = time.monotonic() + (duration_s or float("inf"))
        self.feed.start()
        try:
            while not (self.stop.is_set() or self.feed.ended or time.monotonic() > deadline):
                if captured := self.feed.take(IDLE_S):
                    self._process(captured)
                else:
                    self._idle()
                self._tick()
        finally:
            self.stop.set()
            self.feed.close()
            self.lanes.close()
            self._send(msgspec.structs.replace(self.last, feed="ended"))

    def _process(self, captured: Captured) -> None:
        """One frame, from the source to the subscribers."""
        self._advance(captured)
        if self.every_frame:
            self.lanes.settle(self._tick)
        else:
            self.lanes.collect()
            self.lanes.dispatch()
            if self.lanes.infer_s < (patience_s := KEEPS_UP / self.feed.source.fps):
                self.lanes.await_answer(patience_s)
        if not (self.every_frame and self.stop.is_set()):
            self.publish()
            self.stats.count(time.time() - captured.at)
            if self.recorder:
                self.recorder.add(self.last, captured.frame.rgb, captured.frame.name, self.summary)

    def _advance(self, captured: Captured) -> None:
        before, self.current = self.current, captured
        unrelated = self.feed.source.stills and self.segmenter.settings.mode == "scene"
        cut = before is not None and (unrelated or before.cuts != captured.cuts)
        self.segmenter.advance(Picture(captured.frame.rgb), captured.index, cut)
        if before and self.segmenter.tracker.still:
            self._still_s += (
                (captured.index - before.index) / self.feed.source.fps if self.every_frame else captured.at - before.at
            )
        else:
            self._still_s = 0

    def _idle(self) -> None:
        """With no new frame to carry them, answers go out on the last one."""
        if self.current and not self.every_frame and time.time() - self.current.at > HEARTBEAT_S:
            changed = self.lanes.collect()
            self.lanes.dispatch()
            if changed:
                self.publish()

    def _tick(self) -> None:
        if self.publisher:
            self.publisher.greet()
        if time.monotonic() - self._sent_at > HEARTBEAT_S or (self.last.feed == "disconnected") == self.feed.connected:
            self.publish() if self.current and not self.every_frame else self._send(self.last)
        for callback in self.on_tick:
            callback()

    def publish(self) -> None:
        """Sends the present state of the newest frame."""
        assert self.current is not None
        self._send(self.segmenter.result(self.current.at, self.current.frame.time, self._state()))

    def _state(self) -> FeedState:
        return "disconnected" if not self.feed.connected else "frozen" if self._still_s >= FROZEN_S else "live"

    def _send(self, result: Result) -> None:
        self.last, self._sent_at = result, time.monotonic()
        if self.publisher:
            self.publisher.publish(result, self.current.frame.rgb if self.current else None)

    def summary(self) -> dict[str, Any]:
        return {
            "source": self.feed.source.label,
            "ended_early": self.feed.ended_early,
            "captured": (captured := self.feed.captured),
            "published": self.stats.published,
            "dropped": captured - self.stats.published,
            "model_frames": self.lanes.answers,
            "latency_ms": self.stats.latency_ms(),
            **self.segmenter.describe(),
        }
