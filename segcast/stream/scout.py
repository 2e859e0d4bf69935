"""Looks for a library's objects: in a file before it is opened, and in a feed while it plays."""

import logging
import threading
import time
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from segcast.configs.settings import Backend
from segcast.engine.backends import load_engines
from segcast.engine.sam import Engines
from segcast.errors import InputError
from segcast.modes.library.finder import Finder, settings_for
from segcast.modes.loading import Models
from segcast.project.drawings import Drawing
from segcast.project.library import Library, search
from segcast.project.registry import Registry
from segcast.stream.editing import Steps
from segcast.stream.executor import background
from segcast.stream.loop import Loop
from segcast.stream.plan import Plan

log = logging.getLogger(__name__)

FRAMES = 8
"""A file is searched on this many evenly spaced frames. Each takes about as long as one frame of tracking."""
REST_S = 0.5
"""Between two searches of a feed, so that what is being tracked still gets the model's answers."""
LEAST_SCORE = 0.3
"""In a feed, a poorer mask is not taken, since a better frame may come."""
_loading = threading.Lock()


def finder_for(library: Library, models: Models) -> Finder:
    with _loading:
        return _finder(library, models.settings.backend, models.threads)


@lru_cache(maxsize=2)
def _finder(library: Library, backend: Backend, threads: int) -> Finder:
    kinds = {label: library.registry.kind(label) for label in library.registry.serials}
    return Finder(library.references, kinds, _engines(backend, threads))


@cache
def _engines(backend: Backend, threads: int) -> Engines:
    return load_engines(settings_for(backend), threads)


def found_in_file(plan: Plan, models: Models) -> Plan:
    """The plan with the library's objects on their best frames. A file that plays in real time has only its first."""
    library, source, drawings = plan.library, plan.source, plan.drawings
    assert library is not None
    last = min(source.count or 0, source.stop or source.count or 0) - 1 if plan.waits or plan.reviewed else 0
    positions = np.unique(np.linspace(source.start, max(source.start, last), FRAMES).round().astype(int)).tolist()
    pictures = {at: frame.rgb for start in positions for at, frame in source.between(start, start)}
    wanted = library.missing_from(drawings.registry)
    for position, found in search(finder_for(library, models), pictures, wanted, plan.crop).items():
        drawings = drawings.with_found(position, *_renumbered(found, library, drawings.registry))
    if not drawings.frames and plan.waits:
        raise InputError("none of the library's objects was found")
    return replace(plan, drawings=drawings, checking=plan.reviewed)


def _renumbered(
    found: Mapping[int, Drawing], library: Library, registry: Registry
) -> tuple[dict[int, Drawing], Registry]:
    registry, ids = library.including(registry, found)
    return {ids[label]: drawing for label, drawing in found.items()}, registry


class Scout:
    """Only the loop calls these methods. The search has a thread of its own."""

    def __init__(self, loop: Loop, library: Library) -> None:
        self._loop, self._library, self._finder = loop, library, finder_for(library, loop.session.models)
        self._thread, self._rested_at = background("library"), 0.0
        self._round: tuple[Steps, Future] | None = None
        self._takes, self._wanted = 0, frozenset(library.missing_from(loop.drawings.registry))

    def wanted(self) -> frozenset[int]:
        """The library's ids of the objects that this take has not had yet. One that was lost or removed stays out."""
        if self._takes != len(self._loop.editor.takes):
            self._takes, self._wanted = len(self._loop.editor.takes), frozenset(self._library.registry.serials)
        self._wanted = self._wanted.intersection(self._library.missing_from(self._loop.drawings.registry))
        return self._wanted

    def tick(self) -> None:
        if self._round:
            if self._round[1].done():
                self._resume(self._round[0], self._round[1].result())
        elif time.monotonic() > self._rested_at and self._loop.sink.current and (wanted := self.wanted()):
            self._resume(self._search(wanted), None)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _resume(self, steps: Steps, sent: object) -> None:
        try:
            self._round = steps, steps.send(sent)
        except (StopIteration, InputError):  # The frame has changed its size, or there are too many objects.
            self._round, self._rested_at = None, time.monotonic() + REST_S

    def _search(self, wanted: Collection[int]) -> Steps:
        loop, cached = self._loop, self._loop.sink.current
        assert cached is not None
        frame, takes = cached.captured.frame, len(loop.editor.takes)
        best = yield self._thread.submit(lambda: search(self._finder, {0: frame.rgb}, wanted, loop.session.crop))

        def place() -> Steps:
            still = self.wanted() if takes == len(loop.editor.takes) else frozenset()
            if found := {k: one for k, one in best.get(0, {}).items() if k in still and one.score > LEAST_SCORE}:
                log.info("Found %s", ", ".join(map(self._library.registry.name, found)))
                yield from loop.editor.place(cached, *_renumbered(found, self._library, loop.drawings.registry))
                self._wanted -= frozenset(found)

        yield from loop.editor.in_turn(place())
