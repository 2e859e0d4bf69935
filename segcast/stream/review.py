"""Tracks a playing file from its drawings, with no frame left out, and writes what it finds."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from segcast.errors import InputError
from segcast.measures.beats import Hearts
from segcast.project.drawings import Drawings
from segcast.project.results import overdrawn
from segcast.project.session import TrackingSession
from segcast.reviewing.passes import END, Errand, followed, resume
from segcast.reviewing.reel import Reel
from segcast.reviewing.sightings import Sighting, laid
from segcast.stream.feed import Captured
from segcast.stream.lanes import background
from segcast.stream.pipeline import Pipeline
from segcast.stream.sources import Frame
from segcast.tracking.picture import Picture
from segcast.wire import Object, Result


class Step(NamedTuple):
    position: int
    frame: Frame
    sightings: dict[int, Sighting]


class Running(NamedTuple):
    errand: Errand
    steps: Iterator[Step]
    coming: Future[Step | None]


class Review:
    """Only the fast lane calls these methods. Passes run on a thread of their own, a frame at a time."""

    def __init__(self, pipeline: Pipeline, reel: Reel) -> None:
        self.reel, self._pipeline, self._source = reel, pipeline, pipeline.feed.source
        self._thread = background("review")
        self._running: Running | None = None
        self._counting: Future[Hearts] | None = None
        self._seen: dict[int, Captured] = {}
        """The frames that passes have seen, without their pictures."""
        self._done, self._farthest = 0, self._source.start

    @property
    def frames(self) -> range:
        """The positions that are played, as far as is known."""
        self._farthest = max(self._farthest, self._pipeline.sink.last.position or 0)
        count = self._pipeline.feed.length or max(self._source.count or 0, self._farthest + 1)
        return range(self._source.start, min(count, self._source.stop or count))

    @property
    def progress(self) -> tuple[int, int] | None:
        """The frames that are done, and all that there are to do. None while nothing is being tracked."""
        if not (self.reel.errands or self.reel.outdated or self._done):
            return None
        left = sum(errand.left(self.frames[-1]) for errand in self.reel.errands)
        return self._done, self._done + max(1, left, len(self.reel.outdated))

    def track(self, position: int, back: bool) -> None:
        if self._pipeline.scene_mode:
            raise InputError("scene mode finds its classes on each frame afresh; play the file, or use --every-frame")
        if position not in self.frames:
            raise InputError(f"frame {position} is not among the frames {self.frames[0]} to {self.frames[-1]}")
        self.reel.want(position, self._source.start if back else (self._source.stop or END + 1) - 1)

    def tick(self) -> None:
        if self.reel.errands:
            self._counting = None
            self._go_on(self.reel.errands[0])
        elif self.reel.outdated:
            self._counting = None
            self._write(min(self.reel.outdated))
        elif self._done and self._pipeline.hearts and not self._counting:
            self._counting = self._thread.submit(self._beat_counter())
        elif not self._counting or self._counting.done():
            if self._counting:
                self._pipeline.adopt_hearts(self._counting.result())
            self._running, self._counting, self._done = None, None, 0

    def close(self) -> None:
        """All that is known is written first."""
        self._thread.shutdown(cancel_futures=True)
        for position in sorted(self.reel.outdated):
            self._write(position)
        if self._done and self._pipeline.hearts:
            self._pipeline.adopt_hearts(self._beat_counter()())

    def _go_on(self, errand: Errand) -> None:
        if not self._running or self._running.errand is not errand:
            self._ask(errand, self._steps(errand))
        elif self._running.coming.done() and not self._pipeline.lanes.user_waits:
            if step := self._running.coming.result():
                self._ask(errand, self._running.steps)
                errand.note(step.position, step.sightings)
                self._seen[step.position] = self._without_picture(step)
                self._farthest = max(self._farthest, step.position)
                self._write(step.position, step.sightings)
            else:
                errand.finish()
                self.reel.plan()

    def _ask(self, errand: Errand, steps: Iterator[Step]) -> None:
        self._running = Running(errand, steps, self._thread.submit(lambda: next(steps, None)))

    def _steps(self, errand: Errand) -> Iterator[Step]:
        source, live = self._source, self._pipeline.follower
        follower, registry = TrackingSession(live.models, live.crop), self.reel.drawings.registry
        frames: dict[int, Frame] = {}

        def pictures() -> Iterator[tuple[int, Picture]]:
            for position, frame in source.between(errand.start, errand.stop):
                frames[position] = frame
                yield position, Picture(frame.rgb, abs(position - errand.origin) / source.fps)

        found = followed(errand, follower, registry, lambda: Picture(source.frame_at(errand.origin).rgb), pictures())
        return (Step(*frames.popitem(), sightings) for sightings in found)

    def _without_picture(self, step: Step) -> Captured:
        current = self._pipeline.sink.current
        looped = current.captured.number - current.captured.position if current else 0
        blank = dataclasses.replace(step.frame, rgb=np.broadcast_to(np.uint8(0), step.frame.rgb.shape))
        clock_s = step.position / self._source.fps if blank.time is None else blank.time
        return Captured(0, step.position, looped + step.position, blank, 0, clock_s, 0)

    def _write(self, position: int, labels: Collection[int] = ()) -> None:
        pipeline, current = self._pipeline, self._pipeline.sink.current
        self.reel.settle(position, labels)
        self._done += 1
        if pipeline.sink.recorder:
            captured, known = self._seen[position], self.reel.known(position)
            result = self._result(captured, known, self.reel.drawings, self.reel.calipered(position))
            pipeline.sink.recorder.revise(captured, result)
        if current and current.captured.position == position:
            resume(pipeline.follower, self.reel.tracked(position))
            pipeline.republish()

    def _result(
        self, captured: Captured, sightings: dict[int, Sighting], drawings: Drawings, calipered: tuple[Object, ...] = ()
    ) -> Result:
        frame, masks = captured.frame, drawings.masks(captured.position)
        blank = Result(
            run=self._pipeline.sink.last.run,
            frame=captured.number,
            position=captured.position,
            size=frame.rgb.shape[:2],
            source_time=frame.time,
            captured_at=0,
            objects=calipered,
            spacing=drawings.spacing(frame.rgb.shape, frame.spacing),
        )
        return overdrawn(laid(blank, sightings, drawings.registry), masks, drawings.registry)

    def _beat_counter(self) -> Callable[[], Hearts]:
        """Finds the beats in the frames as they are tracked now, and may do so on another thread."""
        drawings, tracked = self.reel.drawings, {at: self.reel.tracked(at) for at in sorted(self._seen)}

        def count() -> Hearts:
            hearts = Hearts()
            for position, sightings in tracked.items():
                captured, cut = self._seen[position], position - 1 not in tracked
                hearts.noted(self._result(captured, sightings, drawings), captured.number, captured.clock_s, cut)
            return hearts

        return count
