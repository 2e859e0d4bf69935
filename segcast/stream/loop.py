"""The one loop that takes frames from a source to the subscribers. `Loop._process` is a frame's whole way."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from segcast.errors import InputError
from segcast.project.drawings import Drawings
from segcast.project.results import amended
from segcast.project.session import Changes, TrackingSession, removals
from segcast.project.zooms import Zooms
from segcast.stream.executor import BUSY_FPS, POLL_S, Executor
from segcast.stream.feed import Captured, Feed
from segcast.stream.history import CachedFrame
from segcast.stream.pacing import Pacing
from segcast.stream.review import Review
from segcast.stream.seeding import Seeding
from segcast.stream.sink import HEARTBEAT_S, Sink
from segcast.stream.sources import Frame
from segcast.tracking.picture import Picture
from segcast.tracking.tracker import Budget, Need, NewFrame
from segcast.wire import FeedState, Health, Result

if TYPE_CHECKING:
    from segcast.stream.editing import Editor
    from segcast.stream.scout import Scout

log = logging.getLogger(__name__)

FROZEN_S = 0.5
"""A picture must repeat for this long to be frozen, since grabbers repeat the frames of a slower scanner."""
IDLE_S = 0.005
"""With no new frame, the loop serves requests this often."""
ANSWERS_BEFORE_FITTING = 4
"""A fit waits for this many measurements, so as to have a few real frames to learn from."""
BEATS_EVERY_S = 0.5
"""While past masks keep changing, the beats are found again no more often than this, since that takes all frames."""


class Loop:
    editor: "Editor"
    scout: "Scout | None" = None
    finished = False
    """Whether it has come to the end of its source."""

    def __init__(
        self,
        feed: Feed,
        session: TrackingSession,
        drawings: Drawings,
        sink: Sink,
        review: Review | None,
        executor: Executor,
        pacing: Pacing,
        stop: threading.Event,
    ) -> None:
        self.feed, self.session, self.drawings, self.sink, self.review = feed, session, drawings, sink, review
        self.executor, self._pacing, self.stop = executor, pacing, stop
        self.scene_mode, self.seeding = session.models.settings.mode == "scene", Seeding(feed.source, session)
        self.waits = bool(review and review.every_frame)
        """Whether each frame waits for its propagated masks. The loop's own tracker then has no objects."""
        self._is_slow = feed.source.fps <= BUSY_FPS and not feed.source.pushed
        """A frame of a slow feed waits for any answer that is due in time, and not only for its own."""
        self.on_tick: list[Callable[[], None]] = []
        """Called between frames, and while the loop waits."""
        self.on_first: Callable[[Frame], None] | None = None
        self._answered_at: float | None = None
        self.answers = 0
        """How often the model's measurements have been taken in."""
        self.zooms = review.store.zooms if review else Zooms()
        self._latest: Captured | None = None
        self._changed_s = self._beats_at = 0.0
        feed.keeps = lambda position: position == feed.source.start or position in self.drawings.frames

    def run(self, duration_s: float | None = None) -> None:
        """Until the source ends, `stop` is set, or the time is up."""
        deadline = time.monotonic() + (duration_s or float("inf"))
        self.feed.start()
        try:
            while not (self.stop.is_set() or self.feed.ended or time.monotonic() > deadline):
                self._work(self.feed.take(IDLE_S))
                self._tick()
            self.finished = self.feed.ended
            if self.feed.ended and not self.feed.ended_early and (length := self.feed.length) is not None:
                self._check_undrawn(range(length, max(self.drawings.frames, default=0) + 1), f"has {length} frames")
        except CancelledError:  # It was stopped while a frame waited for a long pass or a fit.
            self.feed.dropped += 1
        finally:
            self.stop.set()
            self.feed.close()
            self.executor.close()

    def _process(self, captured: Captured, skipped: Sequence[Captured] = ()) -> None:
        """A frame's whole way. The `skipped` frames lie just before it, and get a share of its motion."""
        before, frame = self._latest, self._new_frame(captured)
        if self.review:
            self.review.arrive(captured, frame.cut)
        if self.review and self.waits:
            self._step(frame)
            while self.review.is_behind():
                self._tick()
        else:
            edits = [] if self.scene_mode else self.seeding.on_frame(self.drawings, captured.position, frame)
            edits += self.review.resumed(captured) if self.review and captured.sought else []
            may_wait = self._is_slow or self.executor.delay_s < self._pacing.longest_wait_s
            with self._pacing.student(captured.at, published=False) as student:
                self._step(frame, edits, student, collect_s=0, ask=may_wait)
            if may_wait and self.executor.is_due(captured.clock_s, patience_s := self._pacing.patience_s(captured.at)):
                self._step(collect_s=patience_s)
        if before and self.session.view.zoom:
            self._note_zoom(captured, captured.position - before.position, self.session.view.zoom)
        for number, earlier in enumerate(skipped, 1):
            self.sink.deliver(earlier, self._result(earlier, number / (len(skipped) + 1)), interpolated=True)
        self.sink.deliver(captured, self._result(captured))
        with self._pacing.student(captured.at, published=True) as student:
            self._step(student=student, ask=True)

    def adopt(self, drawings: Drawings, changes: Changes | None = None) -> None:
        """Goes on under new drawings, with the edits that they mean for the tracker."""
        gone, self.drawings = removals(self.drawings.registry, drawings.registry), drawings
        self._step(changes=gone + (changes if changes and not self.waits else []))
        self.session.keep_calipers(drawings)
        if self.review:
            self.review.edit(drawings)
        if self.sink.hearts:
            self.sink.hearts.removed, self.sink.hearts.untraced = drawings.registry.removed, drawings.untraced

    def held(self, frame: int | None) -> CachedFrame:
        """Pins a frame, or the newest, and brings its result up to date."""
        if frame is None:
            if self.sink.current is None or self.sink.last.feed == "disconnected":
                raise InputError("the feed is disconnected" if self.sink.current else "no frame has come yet")
            frame = self.sink.current.captured.index
        cached = self.sink.history.pin(frame)
        cached.revise(self.sink.completed(self._amended(cached)))
        return cached

    def republish(self, edited: CachedFrame | None = None) -> None:
        """After a change: sends the newest frame again, and records an older one that was edited."""
        if edited and edited.captured is not self._latest:
            self.sink.revise(edited, self._amended(edited))
        if (current := self.sink.current) and current.captured is self._latest:
            result = self._result(current.captured)
            current.keep_tracked(result)
            self.sink.revise(current, result)

    def await_model(self, timeout_s: float) -> None:
        self._step(ask=True)
        self._step(collect_s=timeout_s)

    def health(self) -> Health:
        feed, now = self.feed, time.monotonic()
        return Health(
            fps=0
            if feed.stalled or feed.paused or self.stop.is_set() or not feed.captured
            else round(feed.cadence.fps, 1),
            latency_ms=round(self.sink.stats.last_latency_ms, 1),
            dropped=feed.dropped,
            answer_age_s=self._answered_at and round(now - self._answered_at, 3),
            frame_age_s=round(feed.cadence.age_s, 3),
            stalled=feed.stalled,
        )

    def summary(self) -> dict[str, Any]:
        feed, stats, hearts = self.feed, self.sink.stats, self.sink.hearts
        return {
            "source": feed.source.label,
            "ended_early": feed.ended_early,
            "damaged": len(feed.damaged),
            "captured": feed.captured,
            "published": stats.published,
            "dropped": feed.dropped,
            "interpolated": stats.interpolated,
            "model_frames": self.review.answers if self.review and self.waits else self.answers,
            "latency_ms": stats.latency_ms(),
            "spacing": msgspec.to_builtins(self.sink.last.spacing),
            **(hearts.summary() if hearts else {}),
            "crop": self.session.crop,
            **self.session.models.describe(),
        }

    def _work(self, taken: list[Captured]) -> None:
        """Catches up by measuring the motion once across the waiting frames, if they are one unbroken run."""
        for at, captured in enumerate(taken):
            drawn = any(later.position in self.drawings.frames for later in taken[at:])
            if self._latest and captured.follows(self._latest) and not (drawn or self.feed.source.stills):
                return self._process(taken[-1], taken[at:-1])
            self._process(captured)
        if not taken and self._latest and (self.feed.paused or time.time() - self._latest.at > HEARTBEAT_S):
            answers = self.answers  # With no new frame to carry them, the model's corrections go out on the last one.
            self._step(collect_s=0, ask=True)
            if self.answers > answers:
                self.republish()

    def _new_frame(self, captured: Captured) -> NewFrame:
        self._check_undrawn(range(captured.position - captured.frame.skipped, captured.position), "is damaged there")
        source, latest, self._latest = self.feed.source, self._latest, captured
        if not latest:
            self._changed_s = captured.clock_s
            if self.on_first:
                self.on_first(captured.frame)
        cut = (source.stills and self.scene_mode) or not captured.continues(latest) if latest else source.pushed
        return NewFrame(Picture(captured.frame.pixels, captured.clock_s), captured.index, cut)

    def _step(
        self,
        frame: NewFrame | None = None,
        changes: Changes | None = None,
        student: Callable[[Need, bool], bool] = lambda *_: False,
        collect_s: float | None = None,
        ask: bool = False,
    ) -> None:
        """Steps the tracker, with any measurements that come within `collect_s`, and may `ask` a free model anew."""
        before, clock_s = self.session.present, self._latest.clock_s if self._latest else 0
        measurements = None if collect_s is None else self.executor.collect(clock_s, collect_s)
        asks = ask and self.executor.is_free(crowded=self.feed.lags)
        budget = Budget(student, int(asks), self.session.models.settings.model.objects)
        if request := self.session.step(frame, changes or (), measurements, budget):
            self.executor.submit(request)
        if self.session.present.picture is not before.picture:
            self._changed_s = clock_s
        if answered := self.session.present.answers - before.answers:
            self.answers, self._answered_at = self.answers + answered, time.monotonic()
        if self.answers >= ANSWERS_BEFORE_FITTING:
            self.executor.fit(self.session.tracker)

    def _note_zoom(self, captured: Captured, moved: int, factor: float) -> None:
        """The picture is this many times as large as `moved` positions before. A longer seek may have passed motion."""
        frame, after = captured.frame, captured.position + 1
        add = self.review.store.put_zoom if self.review else self.zooms.add
        if moved == -1:
            add(range(after, after + 1), 1 / factor)
        elif moved == 1 or (moved > 1 and not captured.sought):
            add(range(after - self.session.view.frames, after), factor)
        zoom = self.zooms.at(captured.position, frame.spacing)
        if self.sink.last.spacing and not self.drawings.spacing(frame.size, frame.spacing, zoom):
            log.warning("The scale has changed on frame %d, so measures are in pixels from there", captured.number)

    def _result(self, captured: Captured, share: float = 1) -> Result:
        """The tracker's masks, with the drawings and a file's stored masks laid over them."""
        frame, size = captured.frame, captured.frame.size
        zoom = self.zooms.at(captured.position, frame.spacing)
        blank = Result(
            run=self.sink.last.run,
            frame=captured.index,
            position=None if self.feed.source.live else captured.position,
            size=size,
            source_time=frame.time,
            source_id=frame.id,
            captured_at=captured.at,
            feed=self._state(),
            spacing=self.drawings.spacing(size, frame.spacing, zoom),
            zoom=zoom,
        )
        result = self.session.result(blank, self.drawings.registry, share)
        if self.review:
            result = self.review.play(captured, result)
        else:
            result = amended(result, self.drawings, captured.position, frame.spacing)
        self.session.lay_calipers(self.drawings, captured.position, result)
        return result

    def _amended(self, cached: CachedFrame) -> Result:
        """The result of a frame that has gone out, under the drawings as they are now."""
        captured, base = cached.captured, replace(cached.result, objects=cached.tracked, spacing=cached.spacing)
        if self.review and captured.position in self.review.store.frames:
            return self.review.store.result(captured.position, base)
        return amended(base, self.drawings, captured.position, captured.frame.spacing)

    def _tick(self) -> None:
        state = self._state()
        self.sink.beat("frozen" if state == "live" and self.feed.stalled else state)
        if state == "disconnected":
            self.sink.history.forget_unpinned()
        if self.review and not self.executor.user_waits:
            self.review.work(POLL_S)
            if self._latest and self.review.write_changes(self._latest.position):
                self._step(changes=self.review.resumed(self._latest))
                self.republish()
        if self.sink.hearts and time.monotonic() - self._beats_at > BEATS_EVERY_S and self.sink.hearts.refresh():
            self._beats_at = time.monotonic()
            self.republish()
        for callback in self.on_tick:
            callback()

    def _state(self) -> FeedState:
        if not self.feed.connected:
            return "disconnected"
        repeats = self._latest and self._latest.clock_s - self._changed_s >= FROZEN_S
        return "frozen" if self.feed.paused or repeats else "live"

    def _check_undrawn(self, positions: range, cause: str) -> None:
        if positions and (drawn := [position for position in self.drawings.frames if position in positions]):
            raise InputError(f"frame {drawn[0]} is annotated, but {self.feed.source.label} {cause}")
