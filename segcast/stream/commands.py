"""What each control request does to a running loop. All of it runs on the loop's thread, but for what it yields."""

from collections.abc import Callable

import cv2
import numpy as np
from msgspec.structs import replace

from segcast.errors import InputError
from segcast.formats.label_images import png_of
from segcast.formats.output_folder import VIDEOS
from segcast.project import timeline
from segcast.stream.control import Handling
from segcast.stream.editing import Steps
from segcast.stream.loop import Loop
from segcast.stream.plan import Playlist
from segcast.stream.review import Review
from segcast.wire import Result, Rle, requests
from segcast.wire.requests import Reply


class Commands:
    def __init__(self, loop: Loop, playlist: Playlist | None) -> None:
        self._loop, self._editor, self._playlist = loop, loop.editor, playlist
        self._review = None if loop.waits else loop.review

    def handle(self, request: requests.AnyRequest, check_awaited: Callable[[], None]) -> Handling:
        """`check_awaited` raises if the client has given up."""
        loop, reply = self._loop, Reply()
        if request.run not in (None, loop.sink.last.run):
            raise InputError("that was meant for an earlier run, and was not carried out")
        match request:
            case requests.Pin(frame):
                return Reply(result=loop.held(frame).result)
            case requests.Preview(frame, mark, quick):
                canvas = self._editor.canvas(loop.held(frame))
                return Reply(mask=Rle.of((yield loop.executor.urgently(lambda: canvas.draw(mark, quick)))))
            case requests.Reference(frame):
                cached = loop.held(frame)
                return (
                    yield loop.executor.urgently(lambda: _reference(cached.captured.frame.rgb, replace(cached.result)))
                )
            case requests.Record(on):
                loop.sink.recording().filming = set(VIDEOS) if on else set()
            case requests.Pause(on):
                loop.feed.pause(on)
            case requests.Seek(position):
                loop.feed.seek(position)
            case requests.Track(position, back):
                self._reviewed().track(position, back)
            case requests.Halt():
                self._reviewed().propagation.halt()
            case requests.Timeline():
                reply = Reply(lanes=timeline.lanes((review := self._reviewed()).store, review.frames))
            case requests.Suggest(besides):
                reply = Reply(position=self._reviewed().most_doubtful(besides))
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
        if not self._loop.stop.is_set():
            self._playlist.turn_to(clip)
            self._loop.stop.set()
        yield from ()

    def _reviewed(self) -> Review:
        if not self._review:
            raise InputError("only a file that plays at its own rate can be reviewed")
        return self._review

    def _state(self) -> requests.State:
        loop, editor, review, playlist = self._loop, self._editor, self._review, self._playlist
        feed, models, sink, drawings = loop.feed, loop.session.models, loop.sink, loop.drawings
        return requests.State(
            source=feed.source.label,
            mode=models.settings.mode,
            backend=models.sam.backend,
            position=None if feed.source.live else sink.last.position or 0,
            count=review.frames.stop if review else feed.source.count,
            paused=feed.paused,
            recording=bool(sink.recorder.filming) if sink.recorder else None,
            takes=len(editor.takes),
            annotating=playlist is not None,
            undoable=len(editor.done),
            redoable=len(editor.undone),
            calipers=tuple(label for label, serial in drawings.registry.serials.items() if serial in drawings.calipers),
            reviewable=review is not None,
            start=feed.source.start,
            progress=editor.teacher.progress if editor.teacher else review.progress if review else None,
            waiting_s=round(loop.executor.waiting_s, 1),
            take_names=tuple(editor.takes),
            clips=tuple(playlist.entries) if playlist else (),
            clip=playlist.at if playlist else None,
            crop=loop.session.crop,
            disk_error=str(failure) if sink.recorder and (failure := sink.recorder.failure) else None,
            picture=sink.current.captured.frame.name if sink.current else None,
            searching=bool(loop.scout and loop.scout.wanted()),
            approved=drawings.approved,
        )


def _reference(rgb: np.ndarray, result: Result) -> Reply:
    picture = cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()
    names, kinds = {found.id: found.name for found in result.objects}, {o.id: o.kind for o in result.objects}
    return Reply(result=result, picture_png=picture, mask_png=png_of(result.labels, names, kinds))
