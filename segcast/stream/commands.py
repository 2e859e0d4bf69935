"""What each control request does to a running pipeline. All of it runs on the fast lane, but for what it yields."""

from collections.abc import Callable

import cv2
import numpy as np
from msgspec.structs import replace

from segcast.errors import InputError
from segcast.formats.label_images import png_of
from segcast.formats.output_folder import VIDEOS
from segcast.stream.control import Handling
from segcast.stream.editing import Steps
from segcast.stream.pipeline import Pipeline
from segcast.stream.plan import Playlist
from segcast.stream.review import Review
from segcast.wire import Result, Rle, requests
from segcast.wire.requests import Reply


class Commands:
    def __init__(self, pipeline: Pipeline, review: Review | None, playlist: Playlist | None) -> None:
        self._pipeline, self._editor, self._review, self._playlist = pipeline, pipeline.editor, review, playlist

    def handle(self, request: requests.AnyRequest, check_awaited: Callable[[], None]) -> Handling:
        """`check_awaited` raises if the client has given up."""
        pipeline, lanes, reply = self._pipeline, self._pipeline.lanes, Reply()
        if request.run not in (None, pipeline.sink.last.run):
            raise InputError("that was meant for an earlier run, and was not carried out")
        match request:
            case requests.Pin(frame):
                return Reply(result=pipeline.held(frame).result)
            case requests.Preview(frame, mark, quick):
                canvas = pipeline.canvas(pipeline.held(frame))
                return Reply(mask=Rle.of((yield lanes.urgently(lambda: canvas.draw(mark, quick)))))
            case requests.Reference(frame):
                moment = pipeline.held(frame)
                return (yield lanes.urgently(lambda: _reference(moment.captured.frame.rgb, replace(moment.result))))
            case requests.Record(on):
                pipeline.sink.recording().filming = set(VIDEOS) if on else set()
            case requests.Pause(on):
                pipeline.feed.pause(on)
            case requests.Seek(position):
                pipeline.feed.seek(position)
            case requests.Track(position, back):
                self._reviewed().track(position, back)
            case requests.Halt():
                self._reviewed().reel.stop()
            case requests.Timeline():
                review = self._reviewed()
                reply = Reply(lanes=review.reel.timeline.lanes(pipeline.drawings, review.frames))
            case requests.Suggest(besides):
                review = self._reviewed()
                reply = Reply(position=review.reel.timeline.most_doubtful(pipeline.drawings, review.frames, besides))
            case requests.Next(clip):
                yield from self._editor.in_turn(self._next(clip))
            case requests.Status():
                pass
            case _:
                reply = yield from self._editor.in_turn(self._editor.edit(request, check_awaited))
        return replace(reply, state=self._state())

    def _next(self, clip: int | None) -> Steps:
        """It waits its turn, so that the edits before it are saved."""
        if not self._playlist:
            raise InputError("there is no next clip; that is for `segcast annotate`")
        if not self._pipeline.stop.is_set():
            self._playlist.turn_to(clip)
            self._pipeline.stop.set()
        yield from ()

    def _reviewed(self) -> Review:
        if not self._review:
            raise InputError("only a file that plays at its own rate can be reviewed")
        return self._review

    def _state(self) -> requests.State:
        pipeline, review, playlist, teacher = self._pipeline, self._review, self._playlist, self._editor.teacher
        feed, models, recorder = pipeline.feed, pipeline.follower.models, pipeline.sink.recorder
        return requests.State(
            source=feed.source.label,
            mode=models.settings.mode,
            backend=models.sam.backend,
            position=None if feed.source.live else pipeline.sink.last.position or 0,
            count=review.frames.stop if review else feed.source.count,
            paused=feed.paused,
            recording=bool(recorder.filming) if recorder else None,
            takes=len(self._editor.takes),
            annotating=playlist is not None,
            undoable=self._editor.undoable,
            reviewable=review is not None,
            start=feed.source.start,
            progress=teacher.progress if teacher else review.progress if review else None,
            waiting_s=round(pipeline.lanes.waiting_s, 1),
            take_names=tuple(self._editor.takes),
            clips=tuple(playlist.entries) if playlist else (),
            clip=playlist.at if playlist else None,
            crop=pipeline.follower.crop,
            picture=pipeline.sink.current.captured.frame.name if pipeline.sink.current else None,
        )


def _reference(rgb: np.ndarray, result: Result) -> Reply:
    picture = cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()
    names = {found.id: found.name for found in result.objects}
    return Reply(result=result, picture_png=picture, mask_png=png_of(result.labels, names))
