"""Puts a run together. All that can be refused is checked before the model is loaded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import zmq

from segcast import labels, limits
from segcast.configs import Settings
from segcast.errors import InputError
from segcast.formats.annotations import Annotation
from segcast.formats.recorder import Recorder, check_empty
from segcast.stream.control import ControlServer
from segcast.stream.feed import Feed
from segcast.stream.igtl import MaskServer
from segcast.stream.publisher import Publisher
from segcast.stream.sources import Source
from segcast.wire import Spacing
from segcast.wire.address import Address
from segcast.wire.sockets import serving

if TYPE_CHECKING:
    from segcast.segmenter import Segmenter
    from segcast.stream.commands import Notebook
    from segcast.stream.pipeline import Pipeline


@dataclass(frozen=True)
class Plan:
    source: Source
    settings: Settings = field(default_factory=Settings)
    annotations: Sequence[Annotation] = ()
    references: Sequence[np.ndarray] = ()
    """A picture for each annotation. With none, the annotations belong to frames of the source."""
    profile: Path | None = None
    crop: tuple[int, int, int, int] | None = None
    spacing: Spacing | None = None
    every_frame: bool = False
    loop: bool = False
    out: Path | None = None
    filming: frozenset[str] = frozenset()
    address: Address | None = None
    igtl: tuple[str, int] | None = None
    notebook: "Notebook | None" = None


@contextmanager
def session(
    plan: Plan, segmenter: "Segmenter | None" = None, progress: Callable[[float], None] = lambda _: None
) -> Iterator["Pipeline"]:
    """A warmed-up pipeline. Leaving the block completes its output and frees its ports.

    A `segmenter` that is already loaded can be lent to it. `progress` hears how far scene mode's fit has come.
    """
    _check(plan)
    with ExitStack() as stack:
        feed = Feed(plan.source, plan.every_frame, plan.loop, keep={0, *(own.frame for own in plan.annotations)})
        stack.callback(feed.close)
        plan = _fitted(plan, feed.first.rgb.shape[:2])
        publisher = control = masks = None
        if plan.address:
            context = stack.enter_context(serving(plan.address))
            publisher, control = Publisher(context, plan.address), ControlServer(context, plan.address)
        if plan.igtl:
            stack.callback((context := zmq.Context()).destroy)
            masks = MaskServer(context, *plan.igtl)

        from segcast.engine.profile import Profile
        from segcast.stream import commands, lanes, pipeline, startup

        profile = Profile.load(plan.profile) if plan.profile else None
        segmenter = segmenter or lanes.load_segmenter(plan.settings, None if plan.every_frame else plan.source.fps)
        keys = startup.prepare(segmenter, plan, profile, feed.first.rgb, progress)
        recorder = Recorder(plan.out, plan.every_frame, plan.filming) if plan.out else None
        running = pipeline.Pipeline(feed, segmenter, keys, publisher, recorder)
        if recorder:
            stack.push(lambda failure, *_: recorder.close(running.summary, in_order=failure is None))
        if control:
            handler = commands.Commands(running, plan.notebook)
            running.on_tick.append(lambda: control.serve(handler.handle))
        if masks:
            running.on_result.append(masks.send)
        yield running


def _check(plan: Plan) -> None:
    source, scene = plan.source, plan.settings.mode == "scene"
    if source.live and plan.every_frame:
        raise InputError(f"{source.label} is live and cannot wait for the model; leave out --every-frame")
    if source.live and plan.annotations and not plan.references:
        raise InputError(f"{source.label} is live; give the picture that the annotation was drawn on as --reference")
    if plan.references and len(plan.references) != len(plan.annotations):
        raise InputError("each --reference needs one --annotation, of one picture")
    if plan.profile and (plan.annotations or not scene):
        raise InputError("--profile goes with --preset surgery, and with no --annotation")
    if (scene or plan.every_frame) and not (plan.annotations or plan.profile):
        raise InputError("scene mode needs --annotation or --profile" if scene else "--every-frame needs --annotation")
    if plan.filming and not plan.out:
        raise InputError("recording needs --out")
    if (
        source.count
        and not plan.references
        and (last := max((own.frame for own in plan.annotations), default=0)) > source.count
    ):
        raise InputError(f"frame {last} is annotated, but {source.label} has {source.count} frames")
    if plan.out:
        check_empty(plan.out)


def _fitted(plan: Plan, size: tuple[int, int]) -> Plan:
    """The plan with each annotation at the size of its picture, where another size has a plain meaning."""
    if plan.crop and not limits.crop_fits(plan.crop, size):
        raise InputError(
            f"the crop {plan.crop} must lie in the {size[1]}x{size[0]} frame, and be 16 pixels a side or more"
        )
    annotations = []
    for index, annotation in enumerate(plan.annotations):
        image, (height, width) = annotation.labels, plan.references[index].shape[:2] if plan.references else size
        if annotation.cropped:
            image = labels.padded(image, (height, width))
        elif not plan.references and plan.crop and image.shape == plan.crop[:1:-1]:
            left, top = plan.crop[:2]
            image = np.pad(image, ((top, height - top - image.shape[0]), (left, width - left - image.shape[1])))
        elif not plan.references and image.shape == plan.source.stored_size:
            image = cv2.resize(image, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        labels.check_fit(image, (height, width))
        annotations.append(replace(annotation, labels=image))
    return replace(plan, annotations=annotations)
