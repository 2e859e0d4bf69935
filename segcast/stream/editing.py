"""Changes to the drawings of a running pipeline. They take turns, and each is on disk before it takes effect."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from segcast import labels
from segcast.errors import InputError
from segcast.measures import calipers
from segcast.project.drawings import Calibration, Drawings
from segcast.project.registry import Registry
from segcast.stream.control import Handling
from segcast.stream.history import CachedFrame
from segcast.stream.pipeline import Pipeline
from segcast.stream.plan import Saver
from segcast.tracking.picture import Picture
from segcast.tracking.track import Track
from segcast.wire import Mark, Result, Spacing, requests
from segcast.wire.marks import Point
from segcast.wire.requests import Reply

if TYPE_CHECKING:
    from segcast.stream.teaching import Teacher

SHORTEST_SCALE_PX = 10
UNDONE = 12
"""Edits that can be undone. Each holds a frame or two in memory."""

T = TypeVar("T")
Steps = Generator[Future, Any, None]


class Before(NamedTuple):
    """What an edit replaced."""

    drawings: Drawings
    tracks: dict[int, Track]
    picture: Picture
    shown: tuple[CachedFrame, Result] | None
    """The frame that was marked, and its result."""
    redrawn: frozenset[int]


class Editor:
    def __init__(self, pipeline: Pipeline, save: Saver | None, teacher: "Teacher | None") -> None:
        """In scene mode, drawings go to a `teacher`, and not to the tracker."""
        self._pipeline, self._follower, self._save, self.teacher = pipeline, pipeline.follower, save, teacher
        self.takes: list[str] = []
        self._done: deque[Before] = deque(maxlen=UNDONE)
        self._editing: Future | None = None

    @property
    def undoable(self) -> int:
        return len(self._done)

    def in_turn(self, edit: Generator[Future, Any, T]) -> Generator[Future, Any, T]:
        while self._editing:
            yield self._editing
        turn: Future[None] = Future()
        self._editing = turn
        try:
            return (yield from edit)
        finally:
            self._editing = None
            turn.set_result(None)

    def edit(self, request: requests.AnyRequest, check_awaited: Callable[[], None]) -> Handling:
        check_awaited()
        pipeline, drawings, registry = self._pipeline, self._pipeline.drawings, self._pipeline.drawings.registry
        match request:
            case requests.Annotate(frame, marks):
                return (yield from self._mark(pipeline.held(frame), marks, check_awaited))
            case requests.Correct(frame, mark):
                registry.check_has(mark.id or 0)
                return (yield from self._mark(pipeline.held(frame), (mark,), check_awaited))
            case requests.Absent(frame, label):
                registry.check_has(label)
                moment = pipeline.held(frame)
                return (yield from self.draw(moment, {label: np.zeros(moment.result.size, bool)}, registry))
            case requests.PlaceCaliper(frame, start, end):
                return self._place_caliper(pipeline.held(frame), np.array([start, end], float))
            case requests.Take(name, frame, revision):
                return (yield from self._take(name, pipeline.held(frame), revision))
            case requests.Rename(label, name):
                registry.check_has(label)
                yield from self.change(dataclasses.replace(drawings, registry=registry.including({label: name})))
            case requests.Drop(label):
                registry.check_has(label)
                yield from self.change(drawings.erased([label]))
            case requests.Reset():
                yield from self._clear(drawings.erased(registry.serials))
            case requests.Calibrate(start, end, mm, frame):
                yield from self.change(dataclasses.replace(drawings, calibration=self._scale(start, end, mm, frame)))
            case requests.Undo():
                yield from self._undo()
            case requests.Learn():
                if not self.teacher:
                    raise InputError("only scene mode learns classes; start segcast with --preset surgery")
                self.teacher.start()
        pipeline.republish()
        return Reply()

    def draw(self, moment: CachedFrame, masks: Mapping[int, np.ndarray], registry: Registry) -> Handling:
        """The one way in for a drawing."""
        pipeline = self._pipeline
        self._follower.framing.cut_masks(masks)
        drawings = pipeline.drawings.drawn(moment.captured.position, masks, registry)
        drawings = self.teacher.kept(moment, drawings) if self.teacher and masks else drawings
        yield from self.change(drawings, (moment, moment.result), frozenset(masks))
        if not self.teacher:
            self._follower.annotate(masks, pipeline.canvas(moment).picture, registry)
        pipeline.revise(moment, moment.result)
        return Reply(result=moment.result, ids=tuple(masks))

    def change(
        self, drawings: Drawings, shown: tuple[CachedFrame, Result] | None = None, redrawn: frozenset[int] = frozenset()
    ) -> Steps:
        """An edit that can be undone."""
        tracker = self._follower.tracker
        before = Before(self._pipeline.drawings, tracker.tracks, tracker.picture, shown, redrawn)
        yield from self._adopt(drawings)
        self._done.append(before)

    def _mark(self, moment: CachedFrame, marks: tuple[Mark, ...], check_awaited: Callable[[], None]) -> Handling:
        pipeline = self._pipeline
        read = partial(pipeline.canvas(moment).read, marks, pipeline.drawings.registry)
        masks, registry = yield pipeline.lanes.urgently(read)
        check_awaited()
        return (yield from self.draw(moment, masks, registry))

    def _place_caliper(self, moment: CachedFrame, ends: np.ndarray) -> Reply:
        framing, result = self._follower.framing, replace(moment.result)
        labels.check_fit(result.labels, framing.size, "that frame")
        label = calipers.object_under(result.labels, ends)
        mask = framing.cut_masks({label: result.labels == label})[label]
        then, now = framing.cut(self._pipeline.canvas(moment).picture), self._follower.tracker.picture
        edges = self._follower.calipers.place(label, mask, ends - framing.corner, then.grey, now.grey)
        reading = calipers.reading(None if edges is None else edges + framing.corner, result.spacing)
        objects = tuple(replace(found, caliper=reading) if found.id == label else found for found in result.objects)
        self._pipeline.revise(moment, replace(result, objects=objects))
        return Reply(result=moment.result)

    def _take(self, name: str, moment: CachedFrame, revision: int | None) -> Handling:
        pipeline, recorder = self._pipeline, self._pipeline.sink.recording()
        shown = next((seen for seen in reversed(moment.revisions) if revision in (None, seen.revision)), None)
        if shown is None or pipeline.amended(shown, moment.captured) != shown:
            raise InputError(
                "this frame's numbers have changed since they were shown; check them, and end the take again"
            )
        if not any(found.measures for found in shown.objects):
            raise InputError(f"frame {moment.captured.position} has no tracked object to accept")
        ending = () if self.teacher else tuple(pipeline.drawings.registry.serials.values())
        yield recorder.take(name, moment.captured, shown, ending)
        self.takes.append(name)
        yield from self._clear(pipeline.drawings.ended())
        self._done.clear()
        pipeline.republish()
        return Reply(result=shown)

    def _scale(self, start: Point, end: Point, mm: float, frame: int | None) -> Calibration:
        if not SHORTEST_SCALE_PX <= (length_px := math.dist(start, end)) < math.inf:
            raise InputError(f"the two points must be at least {SHORTEST_SCALE_PX} pixels apart")
        pipeline = self._pipeline
        early = not (pipeline.sink.current or pipeline.feed.source.pushed)
        shown = pipeline.feed.first if early else pipeline.held(frame).captured.frame
        return Calibration(Spacing(mm / length_px, mm / length_px, "calibration"), shown.rgb.shape[:2], shown.spacing)

    def _clear(self, emptied: Drawings) -> Steps:
        """Classes that scene mode has learnt stay, and only their masks are forgotten."""
        if self.teacher and self._follower.tracker.tracks:
            self._follower.tracker.cut()
        else:
            yield from self.change(emptied)

    def _undo(self) -> Steps:
        if not self._done:
            raise InputError("there is nothing to undo")
        before, tracker = self._done[-1], self._follower.tracker
        registry = self._pipeline.drawings.registry.back_to(before.drawings.registry)
        yield from self._adopt(dataclasses.replace(before.drawings, registry=registry))
        self._done.pop()
        changed = before.redrawn | (before.tracks.keys() - tracker.tracks.keys())
        tracker.restore({label: track for label, track in before.tracks.items() if label in changed}, before.picture)
        if before.shown:
            self._pipeline.revise(*before.shown)

    def _adopt(self, drawings: Drawings) -> Steps:
        if self._save:
            yield self._save(drawings)
        self._pipeline.adopt(drawings)
        if self.teacher:
            self.teacher.expect_classes()
