"""The offline propagation: which passes a file still needs, and what they add to the mask store.

The viewer's tracking, `--every-frame`, `batch` and `eval` all use it, so one set of drawings gives one set of masks.
Its caller reads the frames and runs the passes.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from segcast.project.passes import CaliperPass, MaskPass, Pass, blend
from segcast.project.results import ScoredMask
from segcast.project.store import Crossing, FrameInfo, MaskStore
from segcast.project.stretches import END, Seed, Stretch
from segcast.tracking.framing import Crop
from segcast.wire import Rle


class Job(NamedTuple):
    """A pass, and the positions that are wanted of it."""

    runner: Pass
    positions: range

    @property
    def last(self) -> int:
        return self.positions[-1 if self.runner.direction > 0 else 0]


class Propagation:
    def __init__(self, store: MaskStore, start_pass: Callable[[Seed], MaskPass], crop: Crop | None = None) -> None:
        self._store, self._start_pass, self._crop = store, start_pass, crop
        self.wanted: dict[int, range] = {}
        """The positions on which each object is to be tracked, by serial."""
        self.jobs: list[Job] = []
        """What is left to do, the most pressing first."""
        self._passes: dict[Hashable, Any] = {}
        self._carried: dict[Pass, int] = {}
        """The serial of each caliper's pass."""

    def want(self, positions: range, serials: list[int] | None = None) -> None:
        """Adds to what is wanted of these objects, or of all that are present."""
        for serial in self._store.drawings.registry.serials.values() if serials is None else serials:
            self.wanted[serial] = _span(positions, self.wanted.get(serial) or positions)

    def halt(self) -> None:
        """From now on, only the frames that have been tracked are kept up to date."""
        for serial in self.wanted:
            done = [at for at in self._store.frames if (stored := self._store.get(serial, at)) and stored.propagated]
            self.wanted[serial] = range(min(done, default=0), max(done, default=-1) + 1)
        self.jobs = []

    def restart(self) -> None:
        self._passes, self._carried = {}, {}

    def plan(self, focus: int = 0) -> None:
        """Works out the jobs after any change. Those that start nearest to the `focus` come first."""
        store, needs = self._store, dict[Seed, range]()
        for label, serial in store.drawings.registry.serials.items():
            for stretch in store.stretches[serial]:
                missing = self._missing(serial, stretch.positions, partial(self._settle, label))
                for seed in stretch.seeds if missing else ():
                    needs[seed] = _span(missing, needs.get(seed, missing))
        jobs = [
            self._mask_job(seed, needs[seed]) for seed in sorted(needs, key=lambda seed: abs(seed.position - focus))
        ]
        self.jobs = [job for job in (*jobs, *self._caliper_jobs()) if not job.runner.has_passed(job.last)]

    def next_job(self, position: int | None = None) -> Job | None:
        """The most pressing job, or the next that one frame is waiting for."""
        if position is None:
            return next(iter(self.jobs), None)
        waiting = (job for job in self.jobs if position in job.positions and not job.runner.has_passed(position))
        if (job := next(waiting, None)) and isinstance(job.runner, CaliperPass):
            ahead = job.runner.next  # A caliper is read on a mask, which must be there first.
            masks = (other for other in self.jobs if isinstance(other.runner, MaskPass) and ahead in other.positions)
            return next((other for other in masks if not other.runner.has_passed(ahead)), job)
        return job

    def record(self, job: Job, frame: FrameInfo | None, found: Any) -> None:
        """Takes in what a job's pass has found on its next frame. With no frame, the file has no more on its way."""
        runner, store = job.runner, self._store
        position = job.last if frame is None else frame.blank.position or 0
        runner.next = position + runner.direction
        if frame:
            store.frames.setdefault(position, frame)
        if frame and isinstance(runner, MaskPass):
            runner.masks[position] = found
            if runner.zoom:
                store.put_zoom(*runner.zoom)
            store.changed |= {position} & store.drawings.frames.keys()
            for label, serial in store.drawings.registry.serials.items():
                if position in self.wanted.get(serial, ()):
                    self._settle(label, position)
        elif (
            frame
            and runner in self._carried
            and (placed := store.drawings.calipers.get(serial := self._carried[runner]))
        ):
            store.crossings[serial, placed][position] = Crossing(found[0], found[1], store.caliper_basis(serial))
            store.changed.add(position)
        done = [job for job in self.jobs if job.runner is runner and runner.has_passed(job.last)]
        if done and isinstance(runner, MaskPass):
            runner.session = None
        self.jobs = [job for job in self.jobs if job not in done] if done else self.jobs

    def forget(self, position: int) -> None:
        """Frees the memory of a frame that will not be shown again."""
        self._store.forget(position)
        for runner in self._passes.values():
            if isinstance(runner, MaskPass):
                runner.masks.pop(position, None)

    def _missing(self, serial: int, positions: range, is_done: Callable[[int], bool]) -> range:
        """From the first of the wanted positions that is not done, to the last."""
        wanted, horizon = self.wanted.get(serial, range(0)), max(self._store.frames, default=-1) + 1
        start, stop = max(positions.start, wanted.start), min(positions.stop, wanted.stop)
        missing = [at for at in range(start, min(stop, horizon)) if not is_done(at)]
        unseen = range(max(start, horizon), stop)
        return range(missing[0], stop if unseen else missing[-1] + 1) if missing else unseen

    def _settle(self, label: int, position: int) -> bool:
        """Stores an object's mask on a frame, if its stretch's passes have been there. Says whether it has one."""
        store, serial = self._store, self._store.drawings.registry.serials[label]
        if store.is_settled(serial, position) or not (stretch := store.stretch_at(serial, position)):
            return True
        passes = [self._passes.get(seed) for seed in stretch.seeds]
        if not (passes and all(runner and position in runner.masks for runner in passes)):
            return False
        lost = ScoredMask(Rle.empty(store.frames[position].blank.size), 0.0)
        masks = [runner.masks[position].get(label, lost) for runner in passes if runner]
        kind = store.drawings.registry.kind(label)
        mask = blend(masks[0], masks[1], _nearness(stretch, position), kind) if len(masks) > 1 else masks[0]
        store.put(serial, position, mask, propagated=True)
        return True

    def _mask_job(self, seed: Seed, positions: range) -> Job:
        """A pass that was let go of starts again if it must go farther, and so finds the same masks as in one go."""
        job = Job(self._passes.get(seed) or self._start_pass(seed), positions)
        if isinstance(job.runner, MaskPass) and job.runner.session is None and not job.runner.has_passed(job.last):
            job = Job(self._start_pass(seed), positions)
        self._passes[seed] = job.runner
        return job

    def _caliper_jobs(self) -> list[Job]:
        store, jobs, self._carried = self._store, [], {}
        for label, serial in store.drawings.registry.serials.items():
            if placed := store.drawings.calipers.get(serial):
                basis, crossings = store.caliper_basis(serial), store.crossings[serial, placed]
                done = {at for at, crossing in crossings.items() if crossing.basis == basis}
                for direction, side in ((1, range(placed.position, END)), (-1, range(placed.position))):
                    if missing := self._missing(serial, side, done.__contains__):
                        runner = CaliperPass(placed, direction, partial(self._mask_at, label), self._crop)
                        self._carried[runner] = serial
                        jobs.append(Job(runner, missing))
        return jobs

    def _mask_at(self, label: int, position: int) -> Rle | None:
        return found.mask if (found := self._store.masks(position).get(label)) else None


def _span(first: range, second: range) -> range:
    return range(min(first.start, second.start), max(first.stop, second.stop))


def _nearness(stretch: Stretch, position: int) -> float:
    return (position - stretch.positions.start + 1) / (len(stretch.positions) + 1)
