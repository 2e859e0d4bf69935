"""The fast lane's loop, and the steps that both of its drivers take."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from segcast.errors import InputError
from segcast.measures.beats import Hearts
from segcast.project.drawings import Drawings
from segcast.project.marking import Canvas
from segcast.project.results import overdrawn, rescaled
from segcast.project.session import TrackingSession
from segcast.reviewing.passes import resume
from segcast.reviewing.reel import Reel
from segcast.reviewing.sightings import laid
from segcast.stream.feed import Captured, Feed
from segcast.stream.history import CachedFrame
from segcast.stream.lanes import Lanes
from segcast.stream.sink import Sink
from segcast.stream.sources import Frame
from segcast.tracking.picture import Picture
from segcast.tracking.tracker import Tracker
from segcast.wire import FeedState, Result, Spacing

if TYPE_CHECKING:
    from segcast.stream.editing import Editor

FROZEN_S = 0.5
"""A picture must repeat for this long to be frozen, since grabbers repeat the frames of a slower scanner."""
IDLE_S = 0.01


class Pipeline(ABC):
    editor: "Editor"

    def __init__(self, feed: Feed, follower: TrackingSession, drawings: Drawings, sink: Sink) -> None:
        self.feed, self.follower, self.drawings, self.sink = feed, follower, drawings, sink
        self.stop, self.scene_mode = threading.Event(), follower.models.settings.mode == "scene"
        self.lanes = Lanes(follower, self.stop)
        self.on_tick: list[Callable[[], None]] = []
        """Called on the fast lane between frames, and while it waits."""
        self.on_first: Callable[[Frame], None] | None = None
        self._latest: Captured | None = None
        self._changed_s = 0.0
        self.reel: Reel | None = None
        """For a file that plays."""
        self.hearts = Hearts() if follower.models.settings.beats else None
        feed.keeps = lambda position: position == feed.source.start or position in self.drawings.frames

    @abstractmethod
    def _work(self, taken: list[Captured]) -> None:
        """Takes frames from the source to the sink. With none, there was nothing new for a moment."""

    def run(self, duration_s: float | None = None) -> None:
        """Until the source ends, `stop` is set, or the time is up."""
        deadline = time.monotonic() + (duration_s or float("inf"))
        self.feed.start()
        try:
            while not (self.stop.is_set() or self.feed.ended or time.monotonic() > deadline):
                self._work(self.feed.take(IDLE_S))
                self._tick()
            if self.feed.ended and not self.feed.ended_early and (length := self.feed.length) is not None:
                self._check_unmarked(range(length, max(self.drawings.frames, default=0) + 1), f"has {length} frames")
        finally:
            self.stop.set()
            self.feed.close()
            self.lanes.close()

    def adopt(self, drawings: Drawings) -> None:
        self.drawings = drawings
        self.follower.keep(drawings.registry)
        if self.reel:
            self.reel.edited(drawings)

    def adopt_hearts(self, counted: Hearts) -> None:
        if self.hearts:
            self.hearts.pulses |= counted.pulses
            self.republish()

    def held(self, frame: int | None) -> CachedFrame:
        """Pins a frame, or the newest."""
        if frame is None:
            if self.sink.current is None or self.sink.last.feed == "disconnected":
                raise InputError("the feed is disconnected" if self.sink.current else "no frame has come yet")
            frame = self.sink.current.captured.index
        moment = self.sink.history.pin(frame)
        moment.revise(self.amended(moment.result, moment.captured))
        return moment

    def canvas(self, moment: CachedFrame) -> Canvas:
        moment.canvas = moment.canvas or Canvas(self.follower.models.sam, Picture(moment.captured.frame.rgb))
        return moment.canvas

    def republish(self) -> None:
        """Sends the newest frame again, if its objects have changed."""
        if (moment := self.sink.current) and moment.captured is self._latest:
            result = self._result(moment.captured)
            self.sink.revise(moment, self.hearts.shown(result) if self.hearts else result)

    def revise(self, moment: CachedFrame, result: Result) -> None:
        """Gives a frame that the tracker has left another result. On the present one, the tracker has the word."""
        if moment.captured is not self._latest:
            self.sink.revise(moment, self.amended(result, moment.captured))
        self.republish()

    def amended(self, result: Result, captured: Captured) -> Result:
        """A frame's result under the objects, names, spacing and drawings as they are now."""
        registry = self.drawings.registry
        present = (found for found in result.objects if registry.serials.get(found.id) == found.serial)
        result = replace(result, objects=tuple(replace(found, name=registry.name(found.id)) for found in present))
        tracked = self.reel.tracked(captured.position) if self.reel else {}
        return self._overdrawn(laid(rescaled(result, self._spacing(captured)), tracked, registry), captured)

    def summary(self) -> dict[str, Any]:
        feed, stats = self.feed, self.sink.stats
        return {
            "source": feed.source.label,
            "ended_early": feed.ended_early,
            "damaged": len(feed.damaged),
            "captured": feed.captured,
            "published": stats.published,
            "dropped": feed.dropped,
            "interpolated": stats.interpolated,
            "model_frames": self.lanes.answers,
            "latency_ms": stats.latency_ms(),
            "spacing": msgspec.to_builtins(self.sink.last.spacing),
            **(self.hearts.summary() if self.hearts else {}),
            "crop": self.follower.crop,
            **self.follower.models.describe(),
        }

    def _advance(self, captured: Captured) -> None:
        """Moves the masks onto a frame, and puts those that were drawn on it in their place."""
        follower, picture = self.follower, Picture(captured.frame.rgb, captured.clock_s)
        self._check_unmarked(range(captured.position - captured.frame.skipped, captured.position), "is damaged there")
        unrelated = self.feed.source.stills and self.scene_mode
        cut = unrelated or not captured.continues(self._latest) if self._latest else self.feed.source.pushed
        if not self._latest and self.on_first:
            self.on_first(captured.frame)
        follower.advance(picture, captured.index, cut)
        if not self.scene_mode:
            if cut:
                self._catch_up(captured.position)
            follower.annotate(self.drawings.masks(captured.position), picture, self.drawings.registry)
        if self.reel:
            self.reel.arrive(captured.position, captured.sought, cut)
            resume(follower, self.reel.standing(captured.position) if captured.sought else {})
        if self._latest is None or not follower.tracker.still:
            self._changed_s = captured.clock_s
        self._latest = captured

    def _deliver(self, captured: Captured, result: Result) -> None:
        if self.hearts:
            before = self.sink.current.captured if self.sink.current else None
            onward = before is not None and captured.continues(before) and captured.number > before.number
            result = self.hearts.noted(result, captured.number, captured.clock_s, cut=not onward)
        self.sink.deliver(captured, result)

    def _catch_up(self, position: int) -> None:
        """Starts on the objects whose first drawing a seek has jumped over."""
        for label in self.drawings.registry.serials.keys() - self.follower.tracker.tracks.keys():
            passed = [
                at for at in self.drawings.positions(label) if at < position and self.drawings.on(at)[label].mask.area()
            ]
            if passed:
                picture = Picture(self.feed.source.frame_at(passed[-1]).rgb)
                self.follower.annotate({label: self.drawings.masks(passed[-1])[label]}, picture, self.drawings.registry)

    def _check_unmarked(self, positions: range, cause: str) -> None:
        if positions and (marked := [position for position in self.drawings.frames if position in positions]):
            raise InputError(f"frame {marked[0]} is annotated, but {self.feed.source.label} {cause}")

    def _result(self, captured: Captured) -> Result:
        return self._overdrawn(self._tracked(captured), captured)

    def _tracked(self, captured: Captured, passed: Tracker | None = None) -> Result:
        result = self.follower.result(
            self.drawings.registry,
            self._spacing(captured),
            passed,
            run=self.sink.last.run,
            position=None if self.feed.source.live else captured.position,
            source_time=captured.frame.time,
            source_id=captured.frame.id,
            captured_at=captured.at,
            feed=self._state(),
        )
        return self.reel.play(result, captured.position) if self.reel else result

    def _overdrawn(self, result: Result, captured: Captured) -> Result:
        return overdrawn(result, self.drawings.masks(captured.position), self.drawings.registry)

    def _spacing(self, captured: Captured) -> Spacing | None:
        return self.drawings.spacing(captured.frame.rgb.shape, captured.frame.spacing)

    def _tick(self) -> None:
        self.sink.beat(state := self._state())
        if state == "disconnected":
            self.sink.history.forget_unpinned()
        for callback in self.on_tick:
            callback()

    def _state(self) -> FeedState:
        if not self.feed.connected:
            return "disconnected"
        repeats = self._latest and self._latest.clock_s - self._changed_s >= FROZEN_S
        return "frozen" if self.feed.paused or repeats else "live"
