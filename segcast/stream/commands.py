"""What each control request does to a running pipeline. All of it runs on the fast lane, but for what it yields."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any, NamedTuple

import cv2
import numpy as np
from msgspec.structs import replace

from segcast import labels
from segcast.errors import InputError
from segcast.formats.label_images import png_of
from segcast.formats.output_folder import VIDEOS
from segcast.marking.clicks import Canvas
from segcast.marking.drawings import Calibration, Drawings
from segcast.marking.roster import Roster
from segcast.measures import calipers
from segcast.stream.control import Handling
from segcast.stream.history import Moment
from segcast.stream.pipeline import Pipeline
from segcast.stream.plan import Saver
from segcast.stream.recorder import Recorder
from segcast.tracking.picture import Picture
from segcast.tracking.state import Track
from segcast.wire import Mark, Result, Rle, Spacing, requests
from segcast.wire.marks import Point
from segcast.wire.requests import Reply

SHORTEST_SCALE_PX = 10
UNDONE = 12
"""Edits that can be undone. Each holds a frame or two in memory."""

Steps = Generator[Future, Any, None]


class Before(NamedTuple):
    """What an edit replaced."""

    drawings: Drawings
    tracks: dict[int, Track]
    picture: Picture
    shown: tuple[Moment, Result] | None
    """The frame that was marked, and its result."""


class Commands:
    """Edits take turns, and each is on disk before it takes effect."""

    def __init__(self, pipeline: Pipeline, save: Saver | None, on_next: Callable[[], None] | None) -> None:
        self._pipeline, self._follower, self._outlet = pipeline, pipeline.follower, pipeline.outlet
        self._save, self._on_next, self._takes = save, on_next, 0
        self._done: deque[Before] = deque(maxlen=UNDONE + 1)
        self._editing: Future | None = None

    def handle(self, request: requests.AnyRequest, check_awaited: Callable[[], None]) -> Handling:
        """`check_awaited` raises if the client has given up."""
        pipeline, lanes = self._pipeline, self._pipeline.lanes
        if request.run not in (None, self._outlet.last.run):
            raise InputError("that was meant for an earlier run, and was not carried out")
        match request:
            case requests.Pin(frame):
                return Reply(result=self._held(frame).result)
            case requests.Preview(frame, mark, quick):
                canvas = self._canvas(self._held(frame))
                return Reply(mask=Rle.of((yield lanes.urgently(lambda: canvas.draw(mark, quick)))))
            case requests.Reference(frame):
                moment = self._held(frame)
                return (yield lanes.urgently(lambda: _reference(moment.captured.frame.rgb, replace(moment.result))))
            case requests.Record(on):
                self._recorder().filming = set(VIDEOS) if on else set()
            case requests.Pause(on):
                pipeline.feed.pause(on)
            case requests.Seek(position):
                pipeline.feed.seek(position)
            case requests.Status():
                pass
            case _:
                return (yield from self._in_turn(self._edit(request, check_awaited)))
        return Reply(state=self._state())

    def _in_turn(self, edit: Handling) -> Handling:
        while self._editing:
            yield self._editing
        turn: Future[None] = Future()
        self._editing = turn
        try:
            return (yield from edit)
        finally:
            self._editing = None
            turn.set_result(None)

    def _edit(self, request: requests.AnyRequest, check_awaited: Callable[[], None]) -> Handling:
        check_awaited()
        drawings, roster = self._pipeline.drawings, self._pipeline.drawings.roster
        match request:
            case requests.Annotate(frame, marks):
                return (yield from self._mark(self._held(frame), marks, check_awaited))
            case requests.Correct(frame, mark):
                roster.check_has(mark.id or 0)
                return (yield from self._mark(self._held(frame), (mark,), check_awaited))
            case requests.Absent(frame, label):
                self._tracking_only()
                roster.check_has(label)
                moment = self._held(frame)
                return (yield from self._draw(moment, {label: np.zeros(moment.result.size, bool)}, roster))
            case requests.PlaceCaliper(frame, start, end):
                return self._place_caliper(self._held(frame), np.array([start, end], float))
            case requests.Take(name, frame, revision):
                return (yield from self._take(name, self._held(frame), revision))
            case requests.Rename(label, name):
                roster.check_has(label)
                yield from self._adopt(dataclasses.replace(drawings, roster=roster.including({label: name})))
            case requests.Drop(label):
                self._tracking_only()
                roster.check_has(label)
                yield from self._adopt(drawings.erased([label]))
            case requests.Reset():
                yield from self._clear(drawings.erased(roster.serials))
            case requests.Calibrate(start, end, mm, frame):
                yield from self._adopt(
                    dataclasses.replace(drawings, calibration=self._calibration(start, end, mm, frame))
                )
            case requests.Undo():
                yield from self._undo()
            case requests.Next():
                if not self._on_next:
                    raise InputError("there is no next clip; that is for `segcast annotate`")
                self._on_next()
                self._pipeline.stop.set()
        self._pipeline.republish()
        return Reply(state=self._state())

    def _mark(self, moment: Moment, marks: tuple[Mark, ...], check_awaited: Callable[[], None]) -> Handling:
        self._tracking_only()
        canvas, roster = self._canvas(moment), self._pipeline.drawings.roster
        masks, roster = yield self._pipeline.lanes.urgently(lambda: canvas.read(marks, roster))
        check_awaited()
        return (yield from self._draw(moment, masks, roster))

    def _draw(self, moment: Moment, masks: dict[int, np.ndarray], roster: Roster) -> Handling:
        """The one way in for a drawing."""
        pipeline, captured = self._pipeline, moment.captured
        self._follower.framing.cut_masks(masks)
        yield from self._adopt(pipeline.drawings.drawn(captured.position, masks, roster), moment)
        self._follower.annotate(masks, self._canvas(moment).picture, roster)
        pipeline.revise(moment, moment.result)
        return Reply(result=moment.result, ids=tuple(masks))

    def _place_caliper(self, moment: Moment, ends: np.ndarray) -> Reply:
        framing, result = self._follower.framing, replace(moment.result)
        labels.check_fit(result.labels, framing.size, "that frame")
        label = calipers.object_under(result.labels, ends)
        mask, then = (
            framing.cut_masks({label: result.labels == label})[label],
            framing.cut(self._canvas(moment).picture),
        )
        edges = self._follower.calipers.place(
            label, mask, ends - framing.corner, then.grey, self._follower.tracker.picture.grey
        )
        reading = calipers.reading(None if edges is None else edges + framing.corner, result.spacing)
        objects = tuple(replace(found, caliper=reading) if found.id == label else found for found in result.objects)
        self._pipeline.revise(moment, replace(result, objects=objects))
        return Reply(result=moment.result)

    def _take(self, name: str, moment: Moment, revision: int | None) -> Handling:
        pipeline, recorder = self._pipeline, self._recorder()
        shown = next((seen for seen in reversed(moment.revisions) if revision in (None, seen.revision)), None)
        if shown is None or pipeline.amended(shown, moment.captured) != shown:
            raise InputError(
                "this frame's numbers have changed since they were shown; check them, and end the take again"
            )
        if not any(found.measures for found in shown.objects):
            raise InputError(f"frame {moment.captured.position} has no tracked object to accept")
        ending = () if self._scene_mode else tuple(pipeline.drawings.roster.serials.values())
        yield recorder.take(name, moment.captured, shown, ending)
        self._takes += 1
        yield from self._clear(pipeline.drawings.ended())
        self._done.clear()
        pipeline.republish()
        return Reply(result=shown, state=self._state())

    def _calibration(self, start: Point, end: Point, mm: float, frame: int | None) -> Calibration:
        if not SHORTEST_SCALE_PX <= (length_px := math.dist(start, end)) < math.inf:
            raise InputError(f"the two points must be at least {SHORTEST_SCALE_PX} pixels apart")
        shown = self._held(frame).captured.frame if self._outlet.current else self._pipeline.feed.first
        return Calibration(Spacing(mm / length_px, mm / length_px, "calibration"), shown.rgb.shape[:2], shown.spacing)

    def _clear(self, emptied: Drawings) -> Steps:
        """In scene mode the classes stay, and only their masks are forgotten."""
        if self._scene_mode:
            self._follower.tracker.cut()
        else:
            yield from self._adopt(emptied)

    def _undo(self) -> Steps:
        if not self._done:
            raise InputError("there is nothing to undo")
        before, now, tracker = self._done[-1], self._pipeline.drawings, self._follower.tracker
        yield from self._adopt(dataclasses.replace(before.drawings, roster=now.roster.back_to(before.drawings.roster)))
        for _ in range(2):  # The edit, and its undoing.
            self._done.pop()
        serials, marked = before.drawings.roster.serials, before.shown[0].captured.position if before.shown else None
        redrawn = {
            label
            for label in serials
            if marked is not None and now.on(marked).get(label) != before.drawings.on(marked).get(label)
        }
        tracker.restore(
            {label: t for label, t in before.tracks.items() if label in redrawn or label not in tracker.tracks},
            before.picture,
        )
        if before.shown:
            self._pipeline.revise(*before.shown)

    def _adopt(self, drawings: Drawings, marked: Moment | None = None) -> Steps:
        if self._save:
            yield self._save(drawings)
        tracker = self._follower.tracker
        self._done.append(
            Before(
                self._pipeline.drawings, tracker.tracks, tracker.picture, (marked, marked.result) if marked else None
            )
        )
        self._pipeline.drawings = drawings
        self._follower.keep(drawings.roster)

    def _held(self, frame: int | None) -> Moment:
        """Pins a frame, or the newest."""
        if frame is None:
            if self._outlet.current is None or self._outlet.last.feed == "disconnected":
                raise InputError("the feed is disconnected" if self._outlet.current else "no frame has come yet")
            frame = self._outlet.current.captured.index
        moment = self._outlet.history.pin(frame)
        moment.revise(self._pipeline.amended(moment.result, moment.captured))
        return moment

    def _canvas(self, moment: Moment) -> Canvas:
        moment.canvas = moment.canvas or Canvas(self._follower.models.sam, Picture(moment.captured.frame.rgb))
        return moment.canvas

    @property
    def _scene_mode(self) -> bool:
        return self._follower.models.settings.mode == "scene"

    def _tracking_only(self) -> None:
        if self._scene_mode:
            raise InputError("scene mode takes its classes from its references, and cannot be marked while it runs")

    def _recorder(self) -> Recorder:
        if self._outlet.recorder is None:
            raise InputError("takes and recordings need `segcast run` with --out DIR")
        return self._outlet.recorder

    def _state(self) -> requests.State:
        feed, models, recorder = self._pipeline.feed, self._follower.models, self._outlet.recorder
        return requests.State(
            source=feed.source.label,
            mode=models.settings.mode,
            backend=models.sam.backend,
            position=None if feed.source.live else self._outlet.last.position or 0,
            count=feed.source.count,
            paused=feed.paused,
            recording=bool(recorder.filming) if recorder else None,
            takes=self._takes,
            annotating=self._on_next is not None,
            undoable=len(self._done),
        )


def _reference(rgb: np.ndarray, result: Result) -> Reply:
    picture = cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()
    names = {found.id: found.name for found in result.objects}
    return Reply(result=result, picture_png=picture, mask_png=png_of(result.labels, names))
