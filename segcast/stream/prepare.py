"""Gives a follower all that a plan knows before the first frame."""

import ctypes
import platform
from dataclasses import replace

from segcast import labels
from segcast.engine.fitting import Progress
from segcast.project.drawings import Drawings
from segcast.project.session import TrackingSession
from segcast.stream.backward import Backward
from segcast.stream.drivers import EveryFramePipeline, LivePipeline
from segcast.stream.feed import Feed
from segcast.stream.pipeline import Pipeline
from segcast.stream.plan import Plan
from segcast.stream.sink import Sink
from segcast.tracking.picture import Picture


def prepare(follower: TrackingSession, plan: Plan, feed: Feed, sink: Sink, progress: Progress) -> Pipeline:
    picture = Picture(plan.references[0].rgb if plan.source.pushed and plan.references else feed.first.rgb)
    if picture.rgb.size:
        follower.advance(picture, 0)
    drawings = plan.drawings
    if plan.settings.mode == "scene":
        drawings = _teach(follower, plan, progress) if plan.marked else drawings
    else:
        for position in drawings.frames if plan.crop else ():
            follower.framing.cut_masks(drawings.masks(position))
        follower.annotate(drawings.masks(plan.source.start + feed.first.skipped), picture, drawings.registry)
        for rgb, image in plan.references:
            follower.annotate(labels.masks(image), Picture(rgb), drawings.registry)
    if plan.waits:
        backward = Backward(TrackingSession(follower.models, plan.crop), drawings, plan.source)
        pipeline: Pipeline = EveryFramePipeline(feed, follower, drawings, sink, backward)
    else:
        follower.settle(fit=False)
        pipeline = LivePipeline(feed, follower, drawings, sink)
    if plan.source.pushed:
        pipeline.on_first = lambda frame: _fit_late(pipeline, plan.fitted(frame))
    if platform.libc_ver()[0] == "glibc":  # It would keep all that loading and fitting have freed.
        ctypes.CDLL(None).malloc_trim(0)
    return pipeline


def _fit_late(pipeline: Pipeline, fitted: Plan) -> None:
    if fitted.drawings.calibration:
        pipeline.adopt(replace(pipeline.drawings, calibration=fitted.drawings.calibration))


def _teach(follower: TrackingSession, plan: Plan, progress: Progress) -> Drawings:
    """Where a user can draw more, the drawings stay. Else they only teach the classes, and do not fix their frames."""
    from segcast.engine.profile import Profile
    from segcast.modes.scene.teaching import taught

    drawings, size = plan.drawings, follower.framing.size
    if plan.profile:
        return replace(drawings, registry=follower.use(Profile.load(plan.profile)))
    references = [*plan.references, *drawings.references(lambda position: plan.source.frame_at(position).rgb)]
    classes = follower.use(taught(follower.models, references, drawings.registry.names, progress, plan.crop, size))
    return drawings if plan.address and not plan.waits else replace(drawings, registry=classes, frames={})
