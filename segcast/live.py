"""segcast as a library, in real time: the command's own loop, on the caller's frames."""

import dataclasses
import math
import threading
import weakref
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from msgspec.structs import replace

from segcast import configs
from segcast.errors import InputError
from segcast.formats.files import timed
from segcast.modes.loading import Models
from segcast.project.marking import Annotation, Canvas
from segcast.project.registry import Registry
from segcast.project.session import Changes, drawing
from segcast.project.stepping import Given, Stepper
from segcast.stream.editing import Steps
from segcast.stream.embedded import Embedded
from segcast.stream.executor import load_models
from segcast.stream.plan import Plan
from segcast.stream.sources import Frame
from segcast.stream.startup import open_run
from segcast.viewer.process import viewer_process
from segcast.wire import Result
from segcast.wire.address import DEFAULT_ENDPOINT, DEFAULT_STREAM, Address

if TYPE_CHECKING:
    from segcast.engine.profile import Profile

FIRST_ANSWER_S = 30
"""A marked first frame waits this long at most for the model, so that the student knows the objects from the start."""

_loaded: weakref.WeakValueDictionary[configs.Settings, Models] = weakref.WeakValueDictionary()
_loading = threading.Lock()
_open: set["Live"] = set()


def _close_all() -> None:
    for live in [*_open]:
        live.close()


# `atexit` comes too late: Python first waits for threads, and stops executors.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]


class Live(Stepper):
    """`Segmenter`'s calls, with the model on a thread of its own. Those with equal settings share their engines.

    `fps` is the feed's rate. `publish`, `stream`, `keys`, `view` and `out` are `segcast run`'s options.
    """

    def __init__(
        self,
        preset: str | configs.Settings = "ultrasound",
        config: str | Path | None = None,
        *,
        fps: float = 30,
        publish: str | None = None,
        stream: str = DEFAULT_STREAM,
        keys: str | Path | None = None,
        view: bool = False,
        out: str | Path | None = None,
        threads: int | None = None,
        **overrides: Any,
    ) -> None:
        if not 0 < fps < math.inf:
            raise InputError(f"fps must be more than 0, not {fps}")
        settings = configs.load(preset, config, live=True, **overrides) if isinstance(preset, str) else preset
        address = (
            Address(str(publish or DEFAULT_ENDPOINT), stream, Path(keys) if keys else None) if publish or view else None
        )
        self._thread, self._fps, self._stepping = Embedded(float(fps)), float(fps), threading.RLock()
        plan = Plan(
            self._thread.source, settings, out=timed(Path(out)) if out else None, address=address, attended=True
        )
        plan.check()
        with _loading:
            shared = _loaded.get(settings) or _loaded.setdefault(settings, load_models(settings, fps, threads))
        with ExitStack() as stack:
            stack.callback(lambda _: _open.discard(self), shared)  # While it is open, the next Live finds them loaded.
            self._loop = stack.enter_context(open_run(plan, shared))
            stack.enter_context(self._thread.running(self._loop))
            if address and view:
                stack.enter_context(viewer_process(address))
            self._stack = stack.pop_all()
        _open.add(self)
        super().__init__(self._loop.session.models)

    @property
    def registry(self) -> Registry:
        return self._loop.drawings.registry

    def step(
        self,
        rgb: np.ndarray,
        annotation: Annotation | None = None,
        reference: np.ndarray | None = None,
        seconds: float | None = None,
    ) -> Result:
        """As `Segmenter.step`, but it does not wait for the model. `seconds` is by default the time that has passed.

        It does wait for the outline of a box or of clicks, and for the model's first look at a marked first frame.
        """
        with self._stepping:
            self._thread.check()
            first, before = self._size is None, self.registry
            given = self._read(rgb, annotation, reference, 1 / self._fps if seconds is None else seconds)
            self._loop.session.crop, marks = self.crop, annotation is not None and self.settings.mode == "track"
            if annotation is not None and marks:
                given = self._thread.carry_out(self._loop.editor.in_turn(self._mark(given, annotation, before)))
            if given.scale_set:
                self._thread.call(self._loop.zooms.clear)
            time_s = None if seconds is None else given.picture.clock_s
            result = self._thread.hand_in(Frame(given.picture.rgb, time_s, spacing=self.spacing))
            if (marks and (reference is not None or self.settings.beats)) or (first and result.objects):
                result = self._thread.call(lambda: self._catch_up(given, first))
            (copy := replace(result)).labels = result.labels.copy()
            return copy

    def reset(self) -> None:
        """Ends all objects. The run and its frame numbers go on, and what was drawn stays in the output."""
        with self._stepping:
            self._thread.carry_out(self._loop.editor.in_turn(self._forget()))
            self._start_over()

    def close(self) -> None:
        """Completes the output, frees the ports and ends every thread."""
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, failure: BaseException | None, trace: TracebackType | None) -> None:
        """Subscribers and the output folder hear that the caller failed. Ctrl-C is no failure."""
        self._stack.__exit__(kind, failure, trace) if isinstance(failure, Exception) else self.close()

    def _mark(self, given: Given, annotation: Annotation, before: Registry) -> Generator[Future, Any, Given]:
        """A drawing is in place before its frame comes, as a file's is."""
        loop, masks, registry = self._loop, given.masks, given.registry
        if (now := self.registry) is not before:  # Someone has edited in the viewer meanwhile.
            masks, registry = yield loop.executor.urgently(
                lambda: Canvas(self.models.sam, given.marked).read(annotation, now)
            )
        drawings = loop.drawings.drawn(loop.feed.captured, masks if given.marked is given.picture else {}, registry)
        yield from loop.editor.change("the program's annotation", drawings, redrawn=masks)
        return given._replace(masks=masks, registry=registry)

    def _catch_up(self, given: Given, wait: bool) -> Result:
        loop = self._loop
        masks = {label: mask for label, mask in given.masks.items() if label in self.registry.serials}
        if given.marked is not given.picture:
            references: Changes = [*drawing(masks, given.marked, self.registry)]
            loop.adopt(loop.drawings, references)
            loop.seeding.references = [*dict(loop.seeding.references + references).items()]
        loop.editor.retrace(masks, loop.feed.captured - 2, self.spacing)
        if wait:
            loop.await_model(FIRST_ANSWER_S)
        loop.republish()
        return loop.sink.last

    def _forget(self) -> Steps:
        editor = self._loop.editor
        yield from editor.change("the program's reset", self._loop.drawings.ended())
        if editor.teacher:
            editor.teacher.start_from(None)

    def _use(self, profile: "Profile") -> None:
        loop = self._loop

        def use() -> None:
            drawings = dataclasses.replace(loop.drawings, registry=loop.session.use(profile), frames={})
            loop.adopt(drawings, loop.session.search_afresh(profile.ids))
            if loop.editor.teacher:
                loop.editor.teacher.start_from(profile)

        self._thread.call(use)
