"""Edits of a running loop's drawings, with undo and redo. They take turns, and each is saved before it takes effect."""

import copy
import math
from collections import deque
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from segcast import labels
from segcast.errors import InputError
from segcast.measures import calipers
from segcast.measures.hearts import VolumeCurve
from segcast.project.drawings import Calibration, Drawing, Drawings, PlacedCaliper
from segcast.project.marking import Canvas
from segcast.project.registry import Registry
from segcast.project.results import renamed
from segcast.project.session import Changes
from segcast.project.stepping import check_classes
from segcast.stream.control import Handling
from segcast.stream.history import CachedFrame
from segcast.stream.loop import Loop
from segcast.stream.plan import Saver
from segcast.tracking.edits import Restore
from segcast.tracking.picture import Picture
from segcast.tracking.tracker import TrackedFrame
from segcast.wire import Mark, Result, Spacing, requests
from segcast.wire.marks import Point
from segcast.wire.requests import Reply

if TYPE_CHECKING:
    from segcast.stream.teaching import Teacher

SHORTEST_SCALE_PX = 10
"""On a shorter line, one pixel's slip would change the scale by over a tenth."""
UNDO_STEPS = 30
"""Each holds a frame or two in memory."""

Steps = Generator[Future, Any, None]


class Snapshot(NamedTuple):
    """How things stood on one side of an edit."""

    edit: str
    """What the edit was, as the user is told."""
    drawings: Drawings
    tracked: TrackedFrame
    curves: dict[int, VolumeCurve]
    labels: frozenset[int]
    """The ids of the objects whose tracks it changed."""
    frame: CachedFrame | None
    """The one that it was made on."""


class Editor:
    def __init__(self, loop: Loop, savers: Sequence[Saver], teacher: "Teacher | None", takes: Sequence[str]) -> None:
        """In scene mode, drawings go to a `teacher`, and not to the tracker."""
        self._loop, self._session, self._savers, self.teacher = loop, loop.session, savers, teacher
        self.takes, self.done, self.undone = [*takes], deque[Snapshot](maxlen=UNDO_STEPS), deque[Snapshot]()
        self._editing: Future | None = None
        self._saved_steps = loop.zooms.steps

    def tick(self) -> None:
        """Saves the drawings again once a step in scale has been found, which may lie before some of them."""
        if self._loop.zooms.steps is not self._saved_steps and not self._editing:
            self._saved_steps = self._loop.zooms.steps
            if self._loop.zooms.since_start(self._loop.drawings.frames):
                list(self._save(self._loop.drawings))

    def in_turn[T](self, edit: Generator[Future, Any, T]) -> Generator[Future, Any, T]:
        while self._editing:
            yield self._editing
        turn: Future[None] = Future()
        self._editing = turn
        try:
            return (yield from edit)
        finally:
            self._editing = None
            turn.set_result(None)

    def canvas(self, cached: CachedFrame) -> Canvas:
        cached.canvas = cached.canvas or Canvas(self._session.models.sam, Picture(cached.captured.frame.rgb))
        return cached.canvas

    def edit(self, request: requests.AnyRequest, check_awaited: Callable[[], None]) -> Handling:
        check_awaited()
        loop, drawings, registry = self._loop, self._loop.drawings, self._loop.drawings.registry
        match request:
            case requests.Annotate(frame, marks):
                return (yield from self._mark(loop.held(frame), marks, check_awaited))
            case requests.Correct(frame, mark):
                registry.check_has(mark.id or 0)
                return (yield from self._mark(loop.held(frame), (mark,), check_awaited))
            case requests.Absent(frame, label):
                registry.check_has(label)
                cached = loop.held(frame)
                return (yield from self._draw(cached, {label: np.zeros(cached.result.size, bool)}, registry))
            case requests.Erase(label, position):
                yield from self._erase(label, position)
            case requests.PlaceCaliper(frame, start, end):
                return (yield from self._place_caliper(loop.held(frame), start, end))
            case requests.EraseCaliper(label):
                name, kept = registry.name(label), dict(drawings.calipers)
                if not kept.pop(registry.serials[label], None):
                    raise InputError(f"{name} has no caliper")
                yield from self.change(f"deleting the caliper on {name}", replace(drawings, calipers=kept))
            case requests.Take(name, frame, revision):
                return (yield from self._take(name, loop.held(frame), revision))
            case requests.Rename(label, name):
                edit = f"renaming {registry.name(label)} to {name}"
                yield from self.change(edit, replace(drawings, registry=registry.including({label: name})))
            case requests.Drop(label):
                yield from self.change(f"removing {registry.name(label)}", drawings.removed([label]))
            case requests.Reset():
                yield from self.change("removing all objects", drawings.removed(registry.serials))
            case requests.Calibrate(start, end, mm, frame):
                yield from self.change(
                    "the calibration", replace(drawings, calibration=self._scale(start, end, mm, frame))
                )
            case requests.Approve(on):
                if not loop.review:
                    raise InputError("only a file can be approved")
                yield from self.change("the approval" if on else "withdrawing it", replace(drawings, approved=on))
            case requests.Undo():
                return (yield from self._go_back(self.done, self.undone, "undo"))
            case requests.Redo():
                return (yield from self._go_back(self.undone, self.done, "redo"))
            case requests.Learn():
                if not self.teacher:
                    raise InputError("only scene mode learns classes; start segcast with --preset surgery")
                self.teacher.start()
        loop.republish()
        return Reply()

    def change(
        self,
        edit: str,
        drawings: Drawings,
        changes: Callable[[], Changes] = list,
        frame: CachedFrame | None = None,
        redrawn: Collection[int] = (),
    ) -> Steps:
        """Makes an edit that can be undone. `changes` gives what it means for the tracker, once it has been saved.

        The `redrawn` objects are those that the tracker is given only later.
        """
        drawings = drawings if drawings.frames == self._loop.drawings.frames else replace(drawings, approved=False)
        yield from self._save(drawings)
        before, old = self._snapshot(edit, frozenset(), frame), self._session.present.tracks
        self._adopt(drawings, [] if self.teacher else changes())
        new = self._session.present.tracks
        changed = (label for label in old | new if old.get(label) is not new.get(label))
        self.done.append(before._replace(labels=frozenset([*changed, *redrawn])))
        self.undone.clear()

    def place(self, cached: CachedFrame, found: Mapping[int, Drawing], registry: Registry) -> Steps:
        """Takes in masks that were found from a library."""
        loop, position = self._loop, cached.captured.position
        drawings = loop.drawings.with_found(position, found, registry)
        changes = partial(loop.seeding.drawn, drawings, position, self.canvas(cached).picture, found)
        yield from self.change(f"finding {', '.join(map(registry.name, found))}", drawings, changes, cached)
        loop.republish(cached)

    def retrace(self, masks: Mapping[int, np.ndarray], number: int, spacing: Spacing | None) -> None:
        """Tells the beats of the drawings that have just been made on the frame with this number."""
        if (hearts := self._loop.sink.hearts) and not self.teacher:
            self._session.retrace(hearts, masks, self._loop.drawings.registry, number, spacing)

    def _mark(self, cached: CachedFrame, marks: tuple[Mark, ...], check_awaited: Callable[[], None]) -> Handling:
        read = partial(self.canvas(cached).read, marks, self._loop.drawings.registry)
        masks, registry = yield self._loop.executor.urgently(read)
        check_awaited()
        return (yield from self._draw(cached, masks, registry))

    def _draw(self, cached: CachedFrame, masks: Mapping[int, np.ndarray], registry: Registry) -> Handling:
        loop, position = self._loop, cached.captured.position
        self._session.check_crop(masks)
        check_classes(self._session.models.settings, registry)
        tracked = [serial for serial, wanted in loop.review.propagation.wanted.items() if wanted] if loop.review else []
        drawings = loop.drawings.drawn(position, masks, registry, tracked)
        drawings = self.teacher.kept(cached, drawings) if self.teacher and masks else drawings
        changes = partial(loop.seeding.drawn, drawings, position, self.canvas(cached).picture, masks)
        yield from self.change(_describe(drawings, position, [*masks]), drawings, changes, cached)
        self.retrace(masks, cached.captured.number, cached.result.spacing)
        loop.republish(cached)
        return Reply(result=cached.result, ids=tuple(masks))

    def _erase(self, label: int, position: int) -> Steps:
        """An object whose last drawing is deleted goes with it, unless a reference picture or a class keeps it."""
        loop, drawings, name = self._loop, self._loop.drawings, self._loop.drawings.registry.name(label)
        if label not in drawings.on(position):
            raise InputError(f"{name} is not drawn on frame {position}")
        edit = f"deleting {_describe(drawings, position, [label])}"
        left = drawings.erased([drawings.registry.serials[label]], [position])
        drawn = any(left.on(at)[label].mask.area() for at in left.positions(label))
        if not (drawn or label in (self._session.present.tracks if self.teacher else dict(loop.seeding.references))):
            left = drawings.removed([label])
        here = loop.sink.current.captured.position if loop.sink.current else 0
        changes = loop.seeding.afresh(left, label, here) if label in left.registry.serials and not self.teacher else []
        cached = None if loop.review else loop.sink.history.get(position)
        yield from self.change(edit, left, lambda: changes, cached)
        if (hearts := loop.sink.hearts) and changes:
            hearts.retrace(left.registry.serials[label], position, [])
        loop.republish(cached)

    def _place_caliper(self, cached: CachedFrame, start: Point, end: Point) -> Handling:
        loop, result = self._loop, copy.copy(cached.result)
        labels.check_fit(result.labels, self._session.framing.size, "that frame")
        label, drawings = calipers.object_under(result.labels, np.array([start, end], float)), loop.drawings
        placed = {drawings.registry.serials[label]: PlacedCaliper(cached.captured.position, start, end)}
        edited = replace(drawings, calipers={**drawings.calipers, **placed})
        yield from self.change(f"the caliper on {drawings.registry.name(label)}", edited, frame=cached)
        self._session.lay_calipers(edited, cached.captured.position, result, self.canvas(cached).picture)
        loop.republish(cached)
        return Reply(result=cached.result)

    def _take(self, name: str, cached: CachedFrame, revision: int | None) -> Handling:
        loop, recorder, captured = self._loop, self._loop.sink.recording(), cached.captured
        shown = next((seen for seen in reversed(cached.revisions) if revision in (None, seen.revision)), None)
        if shown is None or _edited_parts(shown) != _edited_parts(cached.result):
            raise InputError(
                "this frame's numbers have changed since they were shown; check them, and end the take again"
            )
        shown = renamed(shown, loop.drawings.registry)
        if not any(found.measures for found in shown.objects):
            raise InputError(f"frame {captured.position} has no tracked object to accept")
        if loop.review:
            loop.review.write_changes()
        ending = () if self.teacher else tuple(loop.drawings.registry.serials.values())
        yield recorder.take(name, loop.sink.record_of(shown, captured.number, captured.frame.name), ending)
        self.takes.append(name)
        if self.teacher and self._session.present.tracks:  # Its classes stay, and only their masks are forgotten.
            self.teacher.search(afresh=True)
        else:
            yield from self.change("ending the take", loop.drawings.ended())
        self.done.clear()
        self.undone.clear()
        loop.republish()
        return Reply(result=shown)

    def _scale(self, start: Point, end: Point, mm: float, frame: int | None) -> Calibration:
        if not SHORTEST_SCALE_PX <= (length_px := math.dist(start, end)) < math.inf:
            raise InputError(f"the two points must be at least {SHORTEST_SCALE_PX} pixels apart")
        loop = self._loop
        held = loop.held(frame) if loop.sink.current or loop.feed.source.pushed else None
        shown, zoom = (held.captured.frame, held.result.zoom) if held else (loop.feed.first, 1.0)
        spacing = Spacing(mm / length_px, mm / length_px, "calibration")
        return Calibration(spacing, shown.size, shown.spacing, zoom)

    def _go_back(self, source: deque[Snapshot], target: deque[Snapshot], verb: str) -> Handling:
        """Undo and redo are one move, from one pile to the other."""
        if not source:
            raise InputError(f"there is nothing to {verb}")
        loop, then = self._loop, source[-1]
        drawings = replace(then.drawings, registry=loop.drawings.registry.back_to(then.drawings.registry))
        yield from self._save(drawings)
        source.pop()
        target.append(self._snapshot(then.edit, then.labels, then.frame))
        tracks = {} if self.teacher else {label: then.tracked.tracks.get(label) for label in sorted(then.labels)}
        self._adopt(drawings, [(label, Restore(t, then.tracked.picture) if t else None) for label, t in tracks.items()])
        for label in tracks:
            loop.seeding.followed.pop(label, None)
        if loop.sink.hearts:
            loop.sink.hearts.restore(then.curves)
        loop.republish(then.frame)
        return Reply(edit=then.edit)

    def _snapshot(self, edit: str, labels: frozenset[int], frame: CachedFrame | None) -> Snapshot:
        curves = dict(hearts.curves) if (hearts := self._loop.sink.hearts) else {}
        return Snapshot(edit, self._loop.drawings, self._session.present, curves, labels, frame)

    def _save(self, drawings: Drawings) -> Steps:
        for save in self._savers:
            yield save(replace(drawings, zooms=self._loop.zooms.since_start(drawings.frames)))

    def _adopt(self, drawings: Drawings, changes: Changes) -> None:
        self._loop.adopt(drawings, changes)
        if self.teacher:
            self.teacher.search()


def _describe(drawings: Drawings, position: int, ids: list[int]) -> str:
    kind = "Not here for" if all(drawings.on(position)[label].not_here for label in ids) else "the drawing of"
    return f"{kind} {', '.join(map(drawings.registry.name, ids))} on frame {position}"


def _edited_parts(result: Result) -> object:
    """All that a person sets of a result's numbers, and that a later measurement does not change."""
    return result.spacing, [(found.serial, found.drawn and found.mask) for found in result.objects]
