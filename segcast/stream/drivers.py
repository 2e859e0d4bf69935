"""A frame's way from the source to the subscribers: live, or waiting for the model on every frame."""

import time

from segcast.project.drawings import Drawings
from segcast.project.session import TrackingSession
from segcast.reviewing.reel import Reel
from segcast.stream.backward import Backward
from segcast.stream.feed import Captured, Feed
from segcast.stream.pacing import KEEPS_UP, Looks
from segcast.stream.pipeline import Pipeline
from segcast.stream.sink import HEARTBEAT_S, Sink
from segcast.wire import Result


class LivePipeline(Pipeline):
    """No frame waits for a slow model."""

    def __init__(self, feed: Feed, follower: TrackingSession, drawings: Drawings, sink: Sink) -> None:
        super().__init__(feed, follower, drawings, sink)
        self._looks = Looks(feed.source.fps, feed.source.pushed)
        self.reel = None if feed.source.live else Reel(drawings)

    def _work(self, taken: list[Captured]) -> None:
        """Catches up by measuring the motion once across the waiting frames that are one stretch of film."""
        if not taken:
            self._idle()
        for at, captured in enumerate(taken):
            if self._is_one_stretch(taken[at:]):
                self._process(taken[-1], taken[at:-1])
                return
            self._process(captured, [])

    def _process(self, captured: Captured, passed: list[Captured]) -> None:
        tracker = self.follower.tracker
        self._advance(captured)
        for number, earlier in enumerate(passed, 1):
            self._deliver(
                earlier, self._tracked(earlier, tracker.on_the_way(earlier.index, number / (len(passed) + 1)))
            )
            self.sink.stats.interpolated += 1
        self.lanes.collect()
        self._looks.before_publishing(tracker, captured.at)
        if self.lanes.infer_s < (patience_s := KEEPS_UP / self.feed.source.fps):
            self.lanes.dispatch()
            self.lanes.await_answer(patience_s)
        self._deliver(captured, self._result(captured))
        self._looks.after_publishing(tracker, captured.at)
        self.lanes.dispatch(crowded=self.feed.lags)

    def _is_one_stretch(self, taken: list[Captured]) -> bool:
        drawn = any(captured.position in self.drawings.frames for captured in taken)
        return self._latest is not None and taken[0].follows(self._latest) and not (drawn or self.feed.source.stills)

    def _idle(self) -> None:
        """With no new frame to carry them, answers go out on the last one."""
        if self._latest and (self.feed.paused or time.time() - self._latest.at > HEARTBEAT_S):
            changed = self.lanes.collect()
            self.lanes.dispatch()
            if changed:
                self.republish()


class EveryFramePipeline(Pipeline):
    """Each frame waits for the model, and is blended with what tracking back from later drawings found."""

    def __init__(
        self, feed: Feed, follower: TrackingSession, drawings: Drawings, sink: Sink, backward: Backward
    ) -> None:
        super().__init__(feed, follower, drawings, sink)
        self._backward = backward

    def _work(self, taken: list[Captured]) -> None:
        for captured in taken:
            self._advance(captured)
            if not (self.drawings.fixes_all(captured.position) and self.drawings.fixes_all(captured.position + 1)):
                self.lanes.settle(self._tick)
            self._deliver(captured, self._result(captured))

    def _result(self, captured: Captured) -> Result:
        blended = self._backward.blended(self._tracked(captured), captured.position, self.drawings.registry)
        return self._overdrawn(blended, captured)
