"""Puts a run together. All that can be refused is checked before the model is loaded."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
    from segcast.stream.pipeline import Pipeline


@contextmanager
def session(
    plan: Plan, models: "Models | None" = None, progress: Callable[[float], None] = lambda _: None
) -> Iterator["Pipeline"]:
    """A warmed-up pipeline. Leaving the block completes its output and frees its ports.

    `models` that are already loaded can be lent to it. `progress` hears how far scene mode's fit has come.
    """
    plan.check()
    with ExitStack() as stack:
        feed = Feed(plan.source, plan.waits, plan.loop)
        stack.callback(feed.close)
        plan = plan.fitted(feed.first)
        publisher = control = masks = None
        if plan.address:
            context = stack.enter_context(serving(plan.address))
            publisher, control = Publisher(context, plan.address), ControlServer(context, plan.address)
        if plan.igtl:
            stack.callback((context := zmq.Context()).destroy)
            masks = MaskServer(context, *plan.igtl)

        from segcast.engine.profile import Profile
        from segcast.stream import commands, drivers, lanes, startup
        from segcast.stream.outlet import Outlet
        from segcast.stream.recorder import Recorder

        profile = Profile.load(plan.profile) if plan.profile else None
        models = models or lanes.load_models(plan.settings, None if plan.waits else plan.source.fps)
        follower, drawings, backward = startup.prepare(models, plan, profile, feed.first, progress)
        recorder = Recorder(plan.out, plan.waits, plan.filming) if plan.out else None
        waiting = Result(run=uuid.uuid4().hex[:12], frame=None, size=feed.first.rgb.shape[:2], captured_at=time())
        outlet = Outlet(waiting, publisher, recorder)
        stack.push(lambda _, failure, __: outlet.close(failure and _cause(failure)))
        parts = feed, follower, drawings, outlet
        pipeline = drivers.EveryFramePipeline(*parts, backward) if backward else drivers.LivePipeline(*parts)
        if recorder:
            recorder.summary, recorder.hearts = pipeline.summary, pipeline.hearts
            recorder.save(drawings)
        if control:
            handler = commands.Commands(pipeline, plan.save or (recorder.save if recorder else None), plan.on_next)
            pipeline.on_tick.append(lambda: control.serve(handler.handle))
        if masks:
            outlet.on_result.append(masks.send)
        yield pipeline


def _cause(failure: BaseException) -> str:
    """Only segcast's own messages are known to hold no password."""
    return str(failure) if isinstance(failure, InputError) or type(failure) is OSError else type(failure).__name__
