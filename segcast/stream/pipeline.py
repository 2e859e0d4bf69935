"""The fast lane: takes each frame from the source to the subscribers."""

import threading
import time
from collections.abc import Callable
from typing import Any

import msgspec

from segcast.formats.recorder import Entry, Recorder
from segcast.segmenter import Segmenter
from segcast.stream.feed import Captured, Feed
from segcast.stream.history import History
from segcast.stream.keyframes import KeyFrames
from segcast.stream.lanes import Lanes
from segcast.stream.pacing import KEEPS_UP, Looks
from segcast.stream.publisher import Publisher
from segcast.stream.sources import Frame
from segcast.stream.stats import Stats
from segcast.tracking.picture import Picture
from segcast.wire import FeedState, Result

HEARTBEAT_S = 0.5
FROZEN_S = 0.5
"""A picture must repeat for this long to be frozen, since grabbers repeat the frames of a slower scanner."""
IDLE_S = 0.01
USERS_SPACINGS = ("user", "calibration")


class Pipeline:
    def __init__(
        self, feed: Feed, segmenter: Segmenter, keys: KeyFrames, publisher: Publisher | None, recorder: Recorder | None
    ) -> None:
        self.feed, self.segmenter, self.keys, self.publisher, self.recorder = feed, segmenter, keys, publisher, recorder
        self.every_frame, self.stop = feed.every_frame, threading.Event()
        self.lanes, self.stats, self.history = Lanes(segmenter, self.stop), Stats(), History()
        self._looks = Looks(feed.source.fps)
        self.on_tick: list[Callable[[], None]] = []
        """Called on the fast lane between frames, and while it waits."""
        self.on_result: list[Callable[[Result, Frame], None]] = []
        self.current: Captured | None = None
        self.last = Result(run=segmenter.run, frame=None, size=feed.first.rgb.shape[:2], captured_at=time.time())
        self._sent_at = self._changed_s = 0.0

    def run(self, duration_s: float | None = None) -> None:
        """Until the source ends, `stop` is set, or the time is up."""
        deadline = time.monotonic() + (duration_s or float("inf"))
        self._sent_at = time.monotonic()
        self.feed.start()
        try:
            while not (self.stop.is_set() or self.feed.ended or time.monotonic() > deadline):
                if taken := self.feed.take(IDLE_S):
                    self._work_off(taken)
                else:
                    self._idle()
                self._tick()
        finally:
            self.stop.set()
            self.feed.close()
            self.lanes.close()
            self._send(msgspec.structs.replace(self.last, feed="ended"))

    def _work_off(self, taken: list[Captured]) -> None:
        """Catches up by measuring the motion once across all the waiting frames, if they are one stretch of film."""
        *passed, newest = taken
        if (
            self.current
            and taken[0].follows(self.current)
            and not (self.feed.source.stills or newest.index in self.keys.at)
        ):
            self._process(newest, passed)
        else:
            for captured in taken:
                self._process(captured, [])

    def _process(self, captured: Captured, passed: list[Captured]) -> None:
        """One frame, from the source to the subscribers. Those that were passed over get their share of its motion."""
        self._advance(captured)
        for number, own in enumerate(passed, 1):
            tracker = self.segmenter.tracker.on_the_way(own.index, number / (len(passed) + 1))
            self._deliver(own, self.segmenter.result(own.at, own.frame.time, self._state(own), tracker))
            self.stats.interpolated += 1
        if not self.every_frame:
            self._improve(captured)
        elif not {captured.index, captured.index + 1} <= self.keys.at.keys():
            self.lanes.settle(self._tick)
            if self.stop.is_set():
                return
        self._deliver(captured, self.keys.revised(self._result(captured), captured.index))
        if not self.every_frame:
            self._looks.after_publishing(self.segmenter.tracker, captured.at)
            self.lanes.dispatch()

    def _deliver(self, captured: Captured, result: Result) -> None:
        self._publish(captured, result)
        self.stats.count(time.time() - captured.at)
        if self.recorder:
            self.recorder.add(Entry(result, captured.frame.rgb, captured.frame.name, captured.clock_s, self.summary))

    def _improve(self, captured: Captured) -> None:
        """All that a live frame can wait for: an answer that is ready, the student, and a model that keeps up."""
        self.lanes.collect()
        self._looks.before_publishing(self.segmenter.tracker, captured.at)
        if self.lanes.infer_s < (patience_s := KEEPS_UP / self.feed.source.fps):
            self.lanes.dispatch()
            self.lanes.await_answer(patience_s)

    def _advance(self, captured: Captured) -> None:
        segmenter, picture = self.segmenter, Picture(captured.frame.rgb, captured.clock_s)
        unrelated = self.feed.source.stills and segmenter.settings.mode == "scene"
        segmenter.advance(
            picture, captured.index, self.current is not None and (unrelated or self.current.cuts != captured.cuts)
        )
        if not (segmenter.spacing and segmenter.spacing.origin in USERS_SPACINGS):
            segmenter.spacing = captured.frame.spacing
        if captured.index == captured.position != 0:
            self.keys.mark(segmenter, picture, captured.index)
        if self.current is None or not segmenter.tracker.still:
            self._changed_s = captured.clock_s

    def _idle(self) -> None:
        """With no new frame to carry them, answers go out on the last one."""
        if self.current and not self.every_frame and (self.feed.paused or time.time() - self.current.at > HEARTBEAT_S):
            changed = self.lanes.collect()
            self.lanes.dispatch()
            if changed:
                self.republish()

    def _tick(self) -> None:
        if self.publisher:
            self.publisher.greet()
        if time.monotonic() - self._sent_at > HEARTBEAT_S or (self.last.feed == "disconnected") == self.feed.connected:
            self._send(msgspec.structs.replace(self.last, feed=self._state(self.current)))
        for callback in self.on_tick:
            callback()

    def republish(self) -> None:
        """Sends the newest frame again, after its objects have changed."""
        if self.current and not self.every_frame:
            self._publish(self.current, self._result(self.current))

    def _result(self, captured: Captured) -> Result:
        return self.segmenter.result(captured.at, captured.frame.time, self._state(captured))

    def _state(self, captured: Captured | None) -> FeedState:
        if not self.feed.connected:
            return "disconnected"
        return "frozen" if self.feed.paused or (captured and captured.clock_s - self._changed_s >= FROZEN_S) else "live"

    def _publish(self, captured: Captured, result: Result) -> None:
        self.current = captured
        self._send(result)
        if self.publisher:
            self.history.note(captured, result)
        for callback in self.on_result:
            callback(result, captured.frame)

    def _send(self, result: Result) -> None:
        self.last, self._sent_at = result, time.monotonic()
        if self.publisher:
            self.publisher.publish(result, self.current.frame.rgb if self.current else None)

    def summary(self) -> dict[str, Any]:
        published, captured = self.stats.published, self.feed.captured
        return {
            "source": self.feed.source.label,
            "ended_early": self.feed.ended_early,
            "captured": captured,
            "published": published,
            "dropped": captured - published,
            "interpolated": self.stats.interpolated,
            "model_frames": self.lanes.answers,
            "latency_ms": self.stats.latency_ms(),
            **self.segmenter.describe(),
        }
