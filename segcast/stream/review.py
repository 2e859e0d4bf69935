"""A file's mask store at work: it takes in played masks, runs the propagation on a thread, and writes what changes."""

import logging
import math
import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import CancelledError, Future, wait
from functools import partial
from typing import Any

from msgspec.structs import replace

from segcast.errors import InputError
from segcast.project import timeline
from segcast.project.drawings import Drawings
from segcast.project.passes import MaskPass, Pass
from segcast.project.propagation import Job, Propagation
from segcast.project.results import ScoredMask
from segcast.project.session import Changes, TrackingSession
from segcast.project.store import FrameInfo, MaskStore
from segcast.project.stretches import END, Seed, stretches_of, whole_file
from segcast.stream.executor import background
from segcast.stream.feed import Captured, Feed
from segcast.stream.sink import Sink
from segcast.stream.sources import Frame
from segcast.tracking.edits import Resume
from segcast.wire import Result

log = logging.getLogger(__name__)

PLAYED_FRAMES = 3000
"""With nobody in the viewer, only this many frames keep their played masks, so that memory stays flat."""
WRITING_S = 0.005
"""The time between two frames that may go on deriving changed ones."""


class Review:
    """Only the loop calls these methods."""

    def __init__(
        self,
        feed: Feed,
        session: TrackingSession,
        drawings: Drawings,
        first: Changes,
        sink: Sink,
        stop: threading.Event,
        every_frame: bool,
        attended: bool,
    ) -> None:
        """`first` holds the edits for the objects of reference pictures, or for scene mode's classes."""
        self._feed, self._source, self._session, self._first = feed, feed.source, session, first
        self._sink, self._stop, self._thread = sink, stop, background("propagation")
        settings, start = session.models.settings, feed.source.start
        self._scene_mode = settings.mode == "scene"
        cut = partial(stretches_of, start=start, keyframes=settings.track.drawings, referenced=dict(first))
        self.store = MaskStore(drawings, (lambda *_: whole_file(start)) if self._scene_mode else cut)
        self.propagation = Propagation(self.store, self._start_pass, session.crop)
        self.every_frame, self._attended = every_frame, attended
        self.answers = 0
        """How often its passes have run the model."""
        self.fitted: float | None = None
        self._running: tuple[Job, Future[tuple[int, Frame, Any] | None]] | None = None
        self._reading: tuple[Pass, int, Iterator[tuple[int, Frame]]] | None = None
        self._present: Captured | None = None
        self._recalled: set[int] = set()
        """The serials whose played masks stand on the present frame, because the user has come back to it."""
        self._done = self._farthest = 0
        self._model_position: int | None = None

    @property
    def frames(self) -> range:
        """The positions that are played, as far as is known."""
        count = self._feed.length or max(self._source.count or 0, self._farthest + 1)
        return range(self._source.start, min(count, self._source.stop or count))

    @property
    def _looped(self) -> int:
        """The number of frames in the loops that have been finished."""
        return self._present.number - self._present.position if self._present else self._feed.looped

    @property
    def progress(self) -> tuple[int, int] | None:
        """The frames that are done, and all that there are to do. None while nothing is being tracked or written."""
        jobs, last = self.propagation.jobs, self.frames.stop - 1
        if self.every_frame or not (jobs or self.store.changed or self._done):
            return None
        left = sum(abs(min(job.last, last) - job.runner.next) + 1 for job in jobs)
        return self._done, self._done + max(1, left, len(self.store.changed))

    @property
    def ahead(self) -> tuple[int, int] | None:
        """While a run on every frame waits for a pass that goes back: the frames that it has done, and all of them."""
        job = self._running[0] if self._running else None
        if not (job and job.runner.direction < 0):
            return None
        return job.runner.origin - job.runner.next, job.runner.origin - job.last + 1

    def track(self, position: int, back: bool) -> None:
        """Asks for every object to be tracked from a frame to the end, or back to the start."""
        if self._scene_mode:
            raise InputError("scene mode finds its classes on each frame afresh; play the file, or use --every-frame")
        if position not in self.frames:
            raise InputError(f"frame {position} is not among the frames {self.frames[0]} to {self.frames[-1]}")
        if not (self._first or any(map(self.store.drawings.positions, self.store.drawings.registry.serials))):
            raise InputError("there is nothing to track from; draw an object on a frame of this file first")
        stop, count = self._source.stop or END, self.frames.stop
        if not back and count - 1 in self.store.frames and not next(self._source.between(count, count), None):
            stop = count  # Else finding the end would take a pass through frames that are all done.
        self.propagation.want(range(self._source.start, position + 1) if back else range(position, stop))
        self.propagation.plan(position)

    def most_doubtful(self, besides: Collection[int] = ()) -> int | None:
        return timeline.most_doubtful(self.store, self.frames, besides)

    def edit(self, drawings: Drawings) -> None:
        """A Not here does not blank an earlier loop's frames, which its undo may come too late to reach."""
        store, unwritten = self.store, set(self.store.changed)
        self._recalled -= (edited := store.edit(drawings))
        for at in store.changed - unwritten:
            is_earlier = at in store.frames and (store.frames[at].blank.frame or 0) - at < self._looped
            if is_earlier and any((s := store.stretch_at(serial, at)) and s.follows_not_here for serial in edited):
                store.changed.discard(at)
        self.plan()

    def plan(self) -> None:
        position = self._present.position if self._present else self._source.start
        if self.every_frame:
            self.propagation.wanted = {}
            self.propagation.want(range(position, self._source.stop or END))
        self.propagation.plan(position)

    def arrive(self, captured: Captured, cut: bool) -> None:
        """A played mask stands when the user comes back to it. It does not if it was lost, or if a step carries a
        correction to it."""
        before, self._present, store = self._present, captured, self.store
        if self.every_frame:
            if before:
                self.propagation.forget(before.position)
            if before and not captured.continues(before):
                self._running, self._model_position = None, None
                self.propagation.restart()
                self.plan()
            if captured.position in store.drawings.frames:  # Its passes start there, and it waits for none of them.
                self._model_position = captured.position
            self.work(0)
        self._recalled = {
            serial
            for serial in (store.stretches if captured.sought else ())
            if (stored := store.get(serial, captured.position)) and stored.scored.confidence
            if cut or ((stretch := store.stretch_at(serial, captured.position)) and stored.basis == stretch.source)
        }

    def is_behind(self) -> bool:
        """Whether the present frame still waits for a pass. A run that is stopped does not wait for a long one."""
        assert self._present is not None
        job = self.propagation.next_job(self._present.position)
        if job and self._stop.is_set() and job.runner.next != self._present.position:
            raise CancelledError
        return job is not None

    def resumed(self, captured: Captured) -> Changes:
        """The edits that put the loop's tracker on the stored masks which stand on a frame."""
        serials = self.store.drawings.registry.serials
        stored = {label: self.store.get(serial, captured.position) for label, serial in serials.items()}
        return [
            (label, Resume(found.scored.mask.decode()))
            for label, found in stored.items()
            if found and found.scored.confidence and (found.propagated or serials[label] in self._recalled)
        ]

    def play(self, captured: Captured, result: Result) -> Result:
        """Stores the loop's own masks where no others stand, and returns the frame as the store has it."""
        store, position = self.store, captured.position
        unwritten, self._farthest = position in store.changed, max(self._farthest, position)
        if unwritten and (earlier := store.frames.get(position)) and earlier.blank.frame != captured.number:
            self._sink.rewrite(store.result(position), earlier.name)  # The store is about to forget that loop's frame.
        blank = replace(result, frame=captured.number, objects=())
        store.frames[position] = FrameInfo(blank, captured.frame.name, captured.frame.spacing)
        for found in (found for found in result.objects if found.serial not in self._recalled):
            store.put(found.serial, position, ScoredMask.of(found), propagated=False)
            store.put_crossing(found, position)
        if not unwritten:  # The loop writes this result itself.
            store.changed.discard(position)
        if self.every_frame and self._model_position is not None:
            result = replace(result, model_frame=captured.index - position + self._model_position)
        if not (self.every_frame or self._attended or self.propagation.wanted) and len(store.frames) > PLAYED_FRAMES:
            store.forget(next(at for at in store.frames if at != position))
        return store.result(position, result)

    def work(self, patience_s: float) -> None:
        """Takes in a pass's frame if that is ready, and starts the next. Only a run on every frame waits for it."""
        if self._running and wait([self._running[1]], patience_s * self.every_frame).done:
            (done, running), self._running = self._running, None
            self._record(done, running.result())
        position = self._present.position if self._present else END
        if not self._running and (job := self.propagation.next_job(position if self.every_frame else None)):
            self._running = job, self._thread.submit(self._advance, job, self._present)
        if not (self._running or self.store.changed or self._sink.is_writing):
            self._done = 0

    def write_changes(self, present: int | None = None) -> bool:
        """Derives the results that have changed, for a moment or else all, and says if the `present` frame was one."""
        store, due = self.store, math.inf if present is None else time.monotonic() + WRITING_S
        shown = present in store.changed and not self.every_frame
        if self.every_frame or (self._sink.is_writing and present is not None and not shown):
            return False
        while store.changed and (present in store.changed or time.monotonic() < due):
            store.changed.discard(position := present if present in store.changed else next(iter(store.changed)))
            if position in store.frames:
                self._sink.rewrite(store.result(position), store.frames[position].name)
                self._done += not self.propagation.jobs
        return shown

    def close(self, quietly: bool) -> None:
        """All that is known is written first."""
        self._stop.set()
        self._thread.shutdown(cancel_futures=True)
        self.write_changes()
        if self.propagation.jobs and not (self.every_frame or quietly):
            log.warning("Tracking had not finished; open the same output folder with --view to go on")

    def _start_pass(self, seed: Seed) -> MaskPass:
        source, session = self._source, TrackingSession(self._session.models, self._session.crop)
        return MaskPass(
            seed, session, lambda at: source.frame_at(at).rgb, self._first, self._scene_mode and source.stills
        )

    def _advance(self, job: Job, present: Captured | None) -> tuple[int, Frame, Any] | None:
        """On the propagation's thread. A frame that the loop holds is not decoded again."""
        runner, held = job.runner, present if self.every_frame and job.runner.direction > 0 else None
        numbered: tuple[int, Frame] | None
        if held and held.position - held.frame.skipped <= runner.next <= held.position:
            self._reading, numbered = None, (held.position, held.frame)
        else:
            if not self._reading or self._reading[:2] != (runner, job.last):
                self._reading = runner, job.last, self._source.between(runner.next, job.last)
            numbered = next(self._reading[2], None)
        if numbered is None:
            return None
        position, frame = numbered
        if runner.next == runner.origin != position and runner.origin in self.store.drawings.frames:
            raise InputError(f"frame {runner.origin} is annotated, but {self._source.label} is damaged there")
        seconds = runner.seconds_to(frame.time, self._source.fps)
        return position, frame, runner.advance(position, frame.rgb, seconds, self._report)

    def _record(self, job: Job, advanced: tuple[int, Frame, Any] | None) -> None:
        if advanced is None:
            return self.propagation.record(job, None, None)
        (position, frame, found), runner, self.fitted = advanced, job.runner, None
        if isinstance(runner, MaskPass) and runner.measured:
            self.answers += 1
            if self._present and position == self._present.position:
                self._model_position = position
        blank = Result(
            run=self._sink.last.run,
            frame=self._looped + position,
            position=position,
            size=frame.size,
            source_time=frame.time,
            captured_at=0,
        )
        self._done, self._farthest = self._done + 1, max(self._farthest, position)
        self.propagation.record(job, FrameInfo(blank, frame.name, frame.spacing), found)
        waits = self.every_frame and self._present and position > self._present.position
        if waits and all(self.store.is_settled(serial, position) for serial in self.store.stretches):
            self._sink.write_ahead(self.store.result(position), frame.name)
        return None

    def _report(self, share: float) -> None:
        if self._stop.is_set():
            raise CancelledError
        self.fitted = share
