"""What each control request does to a running pipeline. All of it runs on the fast lane, but for what it yields."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np
from msgspec.structs import replace

from segcast.errors import InputError
from segcast.formats.images import png_of
from segcast.formats.recorder import Recorder
from segcast.measures import redrawn
from segcast.modes.clicks import Canvas
from segcast.stream.control import Handling
from segcast.stream.history import Moment
from segcast.stream.pipeline import Pipeline
from segcast.tracking.picture import Picture
from segcast.wire import Mark, Rle, Spacing, requests
from segcast.wire.requests import Reply

SHORTEST_SCALE_PX = 10


@dataclass
class Notebook:
    """What `segcast annotate` collects from one clip."""

    marked: dict[int, Moment] = field(default_factory=dict)
    """The annotated frames, by their place in the file."""
    moved_on: bool = False


class Commands:
    def __init__(self, pipeline: Pipeline, notebook: Notebook | None = None) -> None:
        self._pipeline, self._segmenter, self._history = pipeline, pipeline.segmenter, pipeline.history
        self._notebook, self._takes = notebook, 0

    def handle(self, request: requests.AnyRequest) -> Handling:
        pipeline, segmenter, lanes = self._pipeline, self._segmenter, self._pipeline.lanes
        match request:
            case requests.Pin(frame):
                moment = self._history.pin(frame)
                if segmenter.settings.mode == "track":
                    lanes.urgently(self._canvas(moment).prepare)
                return Reply(result=moment.result)
            case requests.Preview(frame, mark, quick):
                canvas = self._canvas(self._history.pin(frame))
                mask = yield lanes.urgently(lambda: canvas.draw(mark, quick))
                return Reply(mask=Rle.of(mask))
            case requests.Annotate(frame, marks):
                return (yield from self._annotate(self._history.pin(frame), marks))
            case requests.Correct(frame, mark):
                segmenter.check_known(mark.id)
                return (yield from self._annotate(self._history.pin(frame), (mark,)))
            case requests.Reference(frame):
                moment = self._history.pin(frame)
                return (yield lanes.urgently(lambda: _reference(moment)))
            case requests.PlaceCaliper(frame, start, end):
                moment = self._history.pin(frame)
                label, reading = segmenter.place_caliper(
                    Picture(moment.captured.frame.rgb), moment.result.labels, start, end
                )
                objects = tuple(
                    replace(own, caliper=reading) if own.id == label else own for own in moment.result.objects
                )
                moment.result = replace(moment.result, objects=objects)
                return self._changed(Reply(result=moment.result))
            case requests.Take(name, frame):
                result = self._history.pin(frame).result
                if not any(own.measures for own in result.objects):
                    raise InputError(f"frame {result.frame} has no tracked object to accept")
                yield self._recorder().take(name, result)
                self._takes += 1
                self._remove(list(segmenter.tracker.tracks))
                return self._changed(Reply(result=result, state=self._state()))
            case requests.Rename(label, name):
                segmenter.check_known(label)
                segmenter.names[label] = name
                self._redraw()
            case requests.Drop(label):
                segmenter.check_known(label)
                self._tracking_only()
                self._remove([label])
            case requests.Reset():
                self._remove(list(segmenter.tracker.tracks))
            case requests.Calibrate(start, end, mm):
                if not SHORTEST_SCALE_PX <= (length_px := math.dist(start, end)) < math.inf:
                    raise InputError(f"the two points must be at least {SHORTEST_SCALE_PX} pixels apart")
                segmenter.spacing = Spacing(mm / length_px, mm / length_px, "calibration")
                self._redraw()
            case requests.Record(on):
                self._recorder().filming = {"overlay", "feed"} if on else set()
            case requests.Pause(on):
                pipeline.feed.pause(on)
            case requests.Seek(position):
                pipeline.feed.seek(position)
            case requests.Next():
                if not self._notebook:
                    raise InputError("there is no next clip; that is for `segcast annotate`")
                self._notebook.moved_on = True
                pipeline.stop.set()
            case requests.Status():
                return Reply(state=self._state())
        return self._changed(Reply(state=self._state()))

    def _annotate(self, moment: Moment, marks: tuple[Mark, ...]) -> Handling:
        self._tracking_only()
        canvas, segmenter = self._canvas(moment), self._segmenter
        masks, names = yield self._pipeline.lanes.urgently(lambda: segmenter.masks_of(marks, canvas))
        segmenter.annotate(masks, canvas.picture, names)
        labels = np.where(np.isin(moment.result.labels, list(masks)), np.uint8(0), moment.result.labels)
        for label, mask in masks.items():
            labels[mask] = label
        moment.result = redrawn(moment.result, labels, segmenter.named(), sure=masks)
        if self._notebook:
            self._notebook.marked[moment.captured.position] = moment
        return self._changed(Reply(result=moment.result))

    def _remove(self, labels: list[int]) -> None:
        """In scene mode the classes stay, and only their masks are forgotten."""
        if self._segmenter.settings.mode == "scene":
            self._segmenter.tracker.cut()
        else:
            self._segmenter.annotate(dict.fromkeys(labels), None, {})
            self._redraw()

    def _redraw(self) -> None:
        """Brings the frames that a client may be looking at into line with the objects, names and spacing."""
        names, spacing = self._segmenter.named(), self._segmenter.spacing
        for moment in (*self._history.moments(), *(self._notebook.marked.values() if self._notebook else ())):
            objects = tuple(replace(own, name=names[own.id]) for own in moment.result.objects if own.id in names)
            moment.result = replace(moment.result, objects=objects)
            if moment.canvas and moment.result.spacing != spacing:
                moment.result = redrawn(replace(moment.result, spacing=spacing), moment.result.labels, names)

    def _changed(self, reply: Reply) -> Reply:
        self._pipeline.republish()
        return reply

    def _canvas(self, moment: Moment) -> Canvas:
        moment.canvas = moment.canvas or Canvas(self._segmenter.sam, Picture(moment.captured.frame.rgb))
        return moment.canvas

    def _tracking_only(self) -> None:
        if self._segmenter.settings.mode == "scene":
            raise InputError("scene mode takes its classes from its references, and cannot be marked while it runs")

    def _recorder(self) -> Recorder:
        if self._pipeline.recorder is None:
            raise InputError("this run has nowhere to write; start it with --out DIR")
        return self._pipeline.recorder

    def _state(self) -> requests.State:
        feed, current, recorder = self._pipeline.feed, self._pipeline.current, self._pipeline.recorder
        return requests.State(
            source=feed.source.label,
            mode=self._segmenter.settings.mode,
            backend=self._segmenter.sam.backend,
            position=None if feed.source.live else current.position if current else 0,
            count=feed.source.count,
            paused=feed.paused,
            recording=bool(recorder.filming) if recorder else None,
            takes=self._takes,
            annotating=self._notebook is not None,
        )


def _reference(moment: Moment) -> Reply:
    picture = cv2.imencode(".png", cv2.cvtColor(moment.captured.frame.rgb, cv2.COLOR_RGB2BGR))[1].tobytes()
    return Reply(result=moment.result, picture_png=picture, mask_png=png_of(moment.result.labels))
