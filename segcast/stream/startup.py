"""Opens a run. All that can be refused is checked before the model is loaded."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import time
from typing import TYPE_CHECKING

import zmq

from segcast.formats.files import locked
from segcast.stream.control import ControlServer
from segcast.stream.feed import Feed
from segcast.stream.igtl import MaskServer
from segcast.stream.plan import Plan
from segcast.stream.publisher import Publisher
from segcast.wire import Result
from segcast.wire.sockets import serving

if TYPE_CHECKING:
    from segcast.modes.loading import Models
    from segcast.stream.loop import Loop


@contextmanager
def open_run(
    plan: Plan, models: "Models | None" = None, progress: Callable[[float], None] = lambda _: None
) -> Iterator["Loop"]:
    """A warmed-up loop. Leaving the block completes its output and frees its ports.

    `models` that are already loaded can be lent to it. `progress` hears how far scene mode's fit has come.
    """
    plan.check()
    with ExitStack() as stack:
        if plan.out and not plan.source.live:  # Only a file's folder can be opened again.
            stack.enter_context(locked(plan.out))
        unpaced, holds = plan.waits or plan.simulated_delay_s is not None, plan.attended and not plan.waits
        feed = Feed(plan.source, unpaced, plan.loop, holds, plan.saved.looped if plan.saved and plan.reopens else 0)
        stack.callback(feed.close)
        plan = plan if plan.source.pushed else plan.fitted(feed.first)
        publisher = control = masks = None
        if plan.address:
            context = stack.enter_context(serving(plan.address))
            publisher, control = Publisher(context, plan.address), ControlServer(context, plan.address)
        if plan.igtl:
            stack.callback((context := zmq.Context()).destroy)
            masks = MaskServer(context, *plan.igtl)

        from segcast.stream.assembly import assemble  # Bad input is refused before these are imported.
        from segcast.stream.commands import Commands
        from segcast.stream.executor import load_models
        from segcast.stream.scout import found_in_file

        unhurried = plan.waits or plan.reviewed
        models = models or load_models(plan.settings, None if unhurried else plan.source.fps)
        waiting = Result(run=uuid.uuid4().hex[:12], frame=None, size=feed.first.size, captured_at=time())
        if plan.library and plan.settings.mode == "track" and not plan.source.live:
            plan = found_in_file(plan, models)
        loop = assemble(plan, feed, models.fork(), waiting, publisher, progress, stack)
        if control:
            commands = Commands(loop, plan.playlist)
            loop.on_tick.append(lambda: control.serve(commands.handle))
        if masks:
            loop.sink.on_result.append(masks.send)
        if holds and not plan.source.live and (plan.playlist or plan.reopens or plan.library or not plan.marked):
            drawn = min(filter(plan.source.plays, plan.drawings.frames), default=plan.source.start)
            doubtful = loop.review.most_doubtful() if loop.review and plan.checking else None
            feed.pause(True)
            feed.seek(drawn if doubtful is None else doubtful)
        yield loop
