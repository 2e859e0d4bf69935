"""Puts a run together. All that can be refused is checked before the model is loaded."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from time import time
from typing import TYPE_CHECKING

import zmq

from segcast.errors import InputError
from segcast.stream.control import ControlServer
from segcast.stream.feed import Feed
from segcast.stream.igtl import MaskServer
from segcast.stream.plan import Plan
from segcast.stream.publisher import Publisher
from segcast.wire import Result
from segcast.wire.sockets import serving

if TYPE_CHECKING:
    from segcast.modes.loading import Models
    from segcast.stream.commands import Commands
    from segcast.stream.pipeline import Pipeline


@contextmanager
def open_run(
    plan: Plan, models: "Models | None" = None, progress: Callable[[float], None] = lambda _: None
) -> Iterator["Pipeline"]:
    """A warmed-up pipeline. Leaving the block completes its output and frees its ports.

    `models` that are already loaded can be lent to it. `progress` hears how far scene mode's fit has come.
    """
    plan.check()
    with ExitStack() as stack:
        feed = Feed(plan.source, plan.waits, plan.loop, holds=plan.attended and not plan.waits)
        stack.callback(feed.close)
        plan = plan if plan.source.pushed else plan.fitted(feed.first)
        publisher = control = masks = None
        if plan.address:
            context = stack.enter_context(serving(plan.address))
            publisher, control = Publisher(context, plan.address), ControlServer(context, plan.address)
        if plan.igtl:
            stack.callback((context := zmq.Context()).destroy)
            masks = MaskServer(context, *plan.igtl)

        from segcast.project.session import TrackingSession
        from segcast.stream import lanes, prepare
        from segcast.stream.recorder import Recorder
        from segcast.stream.sink import Sink

        models = models or lanes.load_models(plan.settings, None if plan.waits else plan.source.fps)
        waiting = Result(run=uuid.uuid4().hex[:12], frame=None, size=feed.first.rgb.shape[:2], captured_at=time())
        sink = Sink(waiting, publisher)
        pipeline = prepare.prepare(TrackingSession(models.fork(), plan.crop), plan, feed, sink, progress)
        if plan.out:
            sink.recorder = recorder = Recorder(plan.out, plan.waits, plan.filming)
            recorder.summary, recorder.hearts = pipeline.summary, pipeline.hearts
            recorder.save(pipeline.drawings)
        stack.push(lambda _, failure, __: sink.close(failure and _cause(failure)))
        commands = _steering(pipeline, plan, stack)
        if control:
            pipeline.on_tick.append(lambda: control.serve(commands.handle))
        if masks:
            sink.on_result.append(masks.send)
        if pipeline.reel and plan.attended and (plan.playlist or not plan.marked):
            feed.pause(True)
            feed.seek(min(plan.drawings.frames, default=plan.source.start))
        yield pipeline


def _steering(pipeline: "Pipeline", plan: Plan, stack: ExitStack) -> "Commands":
    """All that a user can do to a pipeline. Its threads end with the stack."""
    from segcast.stream import commands, editing, review

    teacher = reviewing = None
    if pipeline.scene_mode:
        from segcast.stream.teaching import Teacher

        teacher = stack.enter_context(
            closing(Teacher(pipeline, None if plan.profile or plan.waits else plan.references))
        )
        pipeline.on_tick.append(teacher.tick)
    if pipeline.reel:
        reviewing = stack.enter_context(closing(review.Review(pipeline, pipeline.reel)))
        pipeline.on_tick.append(reviewing.tick)
    recorder = pipeline.sink.recorder
    pipeline.editor = editing.Editor(pipeline, plan.save or (recorder.save if recorder else None), teacher)
    return commands.Commands(pipeline, reviewing, plan.playlist)


def _cause(failure: BaseException) -> str:
    """Only segcast's own messages are known to hold no password."""
    return str(failure) if isinstance(failure, InputError) or type(failure) is OSError else type(failure).__name__
