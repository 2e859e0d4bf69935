"""Puts a loop together from a plan, and gives it all that is known before the first frame."""

import ctypes
import platform
import threading
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from segcast import labels
from segcast.errors import InputError, Stopped
from segcast.formats.output_folder import OutputFolder
from segcast.labels import LabelledPicture
from segcast.measures.hearts import Hearts
from segcast.modes.loading import Models
from segcast.project.drawings import Drawings
from segcast.project.session import Changes, TrackingSession, drawing
from segcast.stream.editing import Editor
from segcast.stream.executor import Executor, SimulatedExecutor
from segcast.stream.feed import Feed
from segcast.stream.loop import Loop
from segcast.stream.pacing import Pacing
from segcast.stream.plan import Plan
from segcast.stream.publisher import Publisher
from segcast.stream.recorder import Recorder
from segcast.stream.review import Review
from segcast.stream.scout import Scout
from segcast.stream.sink import Sink
from segcast.stream.sources import Frame
from segcast.tracking.picture import Picture
from segcast.tracking.track import Keyframe, Progress
from segcast.tracking.tracker import NewFrame
from segcast.wire import Result

if TYPE_CHECKING:
    from segcast.engine.profile import Profile


def assemble(
    plan: Plan,
    feed: Feed,
    models: Models,
    waiting: Result,
    publisher: Publisher | None,
    progress: Progress,
    stack: ExitStack,
) -> Loop:
    """Its threads end, and its output is completed, with the stack."""
    source, session, stop = plan.source, TrackingSession(models, plan.crop), threading.Event()
    picture = Picture(plan.references[0].rgb if source.pushed and plan.references else feed.first.rgb)
    if picture.rgb.size:
        session.step(NewFrame(picture, 0))
    scene_mode = plan.settings.mode == "scene"
    drawings, first, base = _teach(plan, session, progress) if scene_mode else (*_check_objects(plan, session), None)

    hearts = Hearts(endless=plan.loop or not plan.reviewed) if plan.settings.beats else None
    if hearts:
        hearts.untraced = drawings.untraced
    sink = Sink(waiting, publisher, hearts, source.fps, plan.settings.at)
    review = None if source.live else Review(feed, session, drawings, first, sink, stop, plan.waits, plan.attended)
    if plan.simulated_delay_s is None:
        executor, pacing = Executor(models, stop), Pacing(source.fps, source.pushed)
    else:  # Time stands still, so the student always has enough.
        executor, pacing = SimulatedExecutor(models, stop, plan.simulated_delay_s), Pacing(source.fps, clock=lambda: 0)
    loop = Loop(feed, session, drawings, sink, review, executor, pacing, stop)
    sink.health = loop.health
    if not plan.waits:
        loop.seeding.references = first if plan.settings.mode == "track" else []
        here = loop.seeding.on_frame(drawings, source.start + feed.first.skipped, NewFrame(picture, 0))
        session.segment(None, ([] if loop.scene_mode else here) + first)
    if source.pushed:
        loop.on_first = lambda frame: _fit_late(loop, plan, frame)
    if review:
        sink.store = review.store
        if plan.saved:
            _restore(plan, loop, review)
        if plan.checking:
            review.propagation.want(review.frames)
        review.plan()

    savers = [plan.save] if plan.save else []
    if plan.out:
        folder = OutputFolder(plan.out, plan.saved if plan.reopens else None, source.fingerprint, plan.settings.at)
        sink.recorder = recorder = Recorder(folder, plan.waits, plan.filming, loop.summary, hearts, plan.reviewed)
        savers.append(recorder.save)
        recorder.save(drawings)
    stack.push(lambda _, failure, __: sink.close(failure and _cause(failure)))
    teacher = None
    if loop.scene_mode:
        from segcast.stream.teaching import Teacher

        teacher = stack.enter_context(closing(Teacher(loop, base, plan.out)))
        loop.on_tick.append(teacher.tick)
    if review:
        stack.callback(review.close, quietly=plan.playlist is not None)  # A batch finishes what is left there.
    loop.editor = Editor(loop, savers, teacher, plan.saved.takes if plan.saved and plan.reopens else ())
    loop.on_tick.append(loop.editor.tick)
    if plan.library and not (plan.waits or plan.reviewed or loop.scene_mode):
        loop.scout = stack.enter_context(closing(Scout(loop, plan.library)))
        loop.on_tick.append(loop.scout.tick)
    if platform.libc_ver()[0] == "glibc":  # It would keep all that loading and fitting have freed.
        ctypes.CDLL(None).malloc_trim(0)
    return loop


def _check_objects(plan: Plan, session: TrackingSession) -> tuple[Drawings, Changes]:
    """Track mode: refuses a mask outside the crop, and returns the edits for the reference pictures."""
    drawings, found = plan.drawings, defaultdict[int, list[Keyframe]](list)
    for position in drawings.frames if plan.crop else ():
        session.check_crop(drawings.masks(position))
    for rgb, image in plan.references:
        masks = {label: mask for label, mask in labels.masks(image).items() if label in drawings.registry.serials}
        session.check_crop(masks)
        for label, keyframe in drawing(masks, Picture(rgb), drawings.registry):
            found[label].append(keyframe)
    return drawings, [(label, replace(first, alternatives=tuple(others))) for label, (first, *others) in found.items()]


def _teach(plan: Plan, session: TrackingSession, progress: Progress) -> tuple[Drawings, Changes, "Profile | None"]:
    """Scene mode. Where a user can draw more, the drawings stay. Else they only teach, and do not fix their frames.

    Also returns what was learnt without them.
    """
    from segcast.engine.profile import Profile
    from segcast.modes.scene.teaching import taught, taught_once

    drawings, models, framing = plan.drawings, session.models, (plan.crop, session.framing.size)
    registry = drawings.registry
    drawings = drawings.removed([label for label in registry.serials if registry.kind(label) == "landmark"])
    base = Profile.load(plan.profile) if plan.profile else None
    if plan.library:
        base = taught_once(models, plan.library, plan.library.pictures(), plan.library.registry.names, progress)
    elif plan.references:
        classes = [0, labels.UNLABELLED, *drawings.registry.serials]  # A point is no class.
        given = [LabelledPicture(rgb, image * np.isin(image, classes)) for rgb, image in plan.references]
        base = taught(models, given, drawings.registry.names, progress, *framing)
    drawn = drawings.references(lambda position: plan.source.frame_at(position).rgb)
    profile = taught(models, drawn, drawings.registry.names, progress, *framing, base) if drawn else base
    if not profile:
        return drawings, [], None
    found = session.use(profile)
    editable = plan.address and not plan.waits and drawings.registry.names
    return (
        drawings if editable else replace(drawings, registry=found, frames={}),
        session.search_afresh(profile.ids),
        base,
    )


def _restore(plan: Plan, loop: Loop, review: Review) -> None:
    """A folder that is opened again gets all its masks back. Any other run takes only those that are up to date."""
    assert plan.saved is not None
    store = review.store
    for serial, positions in plan.saved.fill(store, plan.source.plays, everything=plan.reopens).items():
        review.propagation.want(positions, [serial])
    for position in sorted(store.frames) if loop.sink.hearts and plan.reopens else ():
        loop.sink.count_beats(result := store.result(position), result.frame or 0)
    for placed in (placed for placed in loop.drawings.calipers.values() if placed.position in store.frames):
        loop.session.lay_calipers(loop.drawings, placed.position, store.result(placed.position))
    loop.adopt(loop.drawings)


def _fit_late(loop: Loop, plan: Plan, first: Frame) -> None:
    if calibration := plan.fitted(first).drawings.calibration:
        loop.adopt(replace(loop.drawings, calibration=calibration))


def _cause(failure: BaseException) -> str:
    """Only segcast's own messages are known to hold no password."""
    own = isinstance(failure, InputError | Stopped) or type(failure) is OSError
    return str(failure) if own else type(failure).__name__
