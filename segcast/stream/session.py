"""Puts a run together. All that can be refused is checked before the model is loaded."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import zmq

from segcast import labels
from segcast.configs import Settings
from segcast.errors import InputError
from segcast.formats.annotations import Annotation
from segcast.formats.recorder import Recorder, check_empty
from segcast.stream.feed import Feed
from segcast.stream.publisher import Publisher
from segcast.stream.sources import Source
from segcast.wire.address import Address

if TYPE_CHECKING:
    from segcast.stream.pipeline import Pipeline


@dataclass(frozen=True)
class Plan:
    source: Source
    settings: Settings = field(default_factory=Settings)
    annotation: Annotation | None = None
    reference: np.ndarray | None = None
    every_frame: bool = False
    loop: bool = False
    out: Path | None = None
    address: Address | None = None


@contextmanager
def session(plan: Plan) -> Iterator["Pipeline"]:
    """A warmed-up pipeline. Leaving the block completes its output and frees its ports."""
    _check(plan)
    with ExitStack() as stack:
        feed = Feed(plan.source, plan.every_frame, plan.loop)
        stack.callback(feed.close)
        marked = feed.first.rgb if plan.reference is None else plan.reference
        if plan.annotation:
            labels.check_fit(plan.annotation.labels, marked.shape)
        context = zmq.Context()
        stack.callback(context.destroy)
        publisher = Publisher(context, plan.address) if plan.address else None

        from segcast.modes.state import Picture
        from segcast.stream.lanes import load_segmenter
        from segcast.stream.pipeline import Pipeline

        segmenter = load_segmenter(plan.settings, live=not plan.every_frame)
        segmenter.advance(Picture(feed.first.rgb), 0)
        if plan.annotation:
            segmenter.annotate(labels.masks(plan.annotation.labels), Picture(marked), plan.annotation.names)
        if not plan.every_frame:
            segmenter.warm_up()

        recorder = Recorder(plan.out, lossless=plan.every_frame) if plan.out else None
        pipeline = Pipeline(feed, segmenter, publisher, recorder, plan.every_frame)
        if recorder:
            stack.callback(recorder.close, pipeline.summary)
        yield pipeline


def _check(plan: Plan) -> None:
    source = plan.source
    if source.live and plan.every_frame:
        raise InputError(f"{source.label} is live and cannot wait for the model; leave out --every-frame")
    if source.live and plan.annotation and plan.reference is None:
        raise InputError(f"{source.label} is live; give the picture that the annotation was drawn on as --reference")
    if plan.annotation is None and (plan.every_frame or plan.reference is not None):
        raise InputError(f"{'--every-frame' if plan.every_frame else '--reference'} needs --annotation")
    if plan.out:
        check_empty(plan.out)
