"""The mask store and the propagation, with passes that only repeat their drawing."""

from functools import partial

import numpy as np
import pytest

from segcast import Result, Rle
from segcast.project import timeline
from segcast.project.drawings import Drawings
from segcast.project.passes import MaskPass, blend
from segcast.project.propagation import Propagation
from segcast.project.results import ScoredMask
from segcast.project.store import FrameInfo, MaskStore
from segcast.project.stretches import END, stretches_of
from segcast.prompters.geometry import dice

FRAMES = range(100)


def square(left):
    mask = np.zeros((40, 100), np.uint8)
    mask[10:30, left : left + 20] = 1
    return mask


class File:
    def __init__(self, *keys):
        self.store = MaskStore(Drawings.of(keys), partial(stretches_of, start=0, keyframes=1, referenced=()))
        self.propagation = Propagation(self.store, lambda seed: MaskPass(seed, object(), None, [], stills=False))

    def track(self, start, stop=END):
        self.propagation.want(range(start, stop))
        self.propagation.plan()

    def draw(self, position, mask):
        self.edit(self.store.drawings.drawn(position, {1: mask}, self.store.drawings.registry))

    def edit(self, drawings):
        self.store.edit(drawings)
        self.propagation.plan()

    def ways(self):
        return sorted((job.runner.origin, job.runner.next, job.last) for job in self.propagation.jobs)

    def run(self, steps=1000):
        while (job := self.propagation.next_job()) and (steps := steps - 1) >= 0:
            blank = Result(run="", frame=(at := job.runner.next), position=at, size=(40, 100), captured_at=0)
            found = {drawn.label: ScoredMask(drawn.mask, 0.9) for drawn in job.runner.seed.drawn}
            self.propagation.record(job, FrameInfo(blank, None, None) if at in FRAMES else None, found)
        return {position: self.store.masks(position).get(1) for position in FRAMES}


def test_a_correction_costs_two_passes_that_end_at_its_neighbours_and_undoing_it_costs_none():
    (file := File((10, square(0)), (50, square(4)), (80, square(8)))).track(10)
    assert file.ways() == [(10, 10, 49), (50, 50, 11), (50, 50, 79), (80, 80, 51), (80, 80, END - 1)]
    before, drawings = file.run(), file.store.drawings
    assert before[9] is None and before[99].mask == Rle.of(square(8))

    file.store.changed.clear()
    file.draw(30, square(60))
    assert file.ways() == [(30, 30, 11), (30, 30, 49)]
    after = file.run()
    assert {at for at in FRAMES if after[at] != before[at]} <= file.store.changed <= set(range(11, 50))
    assert after[31].mask == Rle.of(square(60)) and after[12].mask == Rle.of(square(0))

    file.edit(drawings)
    assert not file.ways() and file.run() == before


def test_the_order_of_the_drawings_and_of_tracking_changes_no_mask():
    keys = [(0, square(0)), (16, square(6)), (23, square(50)), (60, 0 * square(0))]
    (at_once := File(*keys[:3])).draw(*keys[3])
    at_once.track(0)
    (by_turns := File(keys[2])).track(0)
    for key in (keys[3], keys[0], keys[1]):
        by_turns.run(steps=70)
        by_turns.draw(*key)
    assert by_turns.run() == at_once.run()


def test_what_was_stopped_is_not_taken_up_by_a_correction_but_by_tracking_again():
    (file := File((0, square(0)))).track(0)
    file.run(steps=21)
    file.propagation.halt()
    file.draw(10, square(2))
    assert file.ways() == [(10, 10, 1), (10, 10, 20)]
    assert file.run()[21] is None
    file.track(20)
    assert file.run()[99].mask == Rle.of(square(2))


def test_nothing_follows_a_not_here_and_the_masks_before_it_are_suggested():
    (file := File((0, square(0)))).track(0)
    file.run()
    file.draw(40, 0 * square(0))
    assert not file.store.masks(41)[1].confidence, "at once, before any pass has run"
    masks = file.run()
    assert masks[39].mask == Rle.of(square(0)) and not any(masks[at].mask.area() for at in range(40, 100))
    assert 20 < timeline.most_doubtful(file.store, FRAMES) < 40


def test_masks_that_were_played_from_a_drawing_go_and_come_with_it():
    file = File((0, square(0)))
    first, (before, after) = file.store.drawings, (ScoredMask(Rle.of(square(left)), 0.8) for left in (1, 61))
    file.store.put(1, 30, before, propagated=False)
    file.draw(20, square(60))
    corrected = file.store.drawings
    file.store.put(1, 30, after, propagated=False)
    file.edit(first)
    assert file.store.masks(30) == {1: before}
    file.edit(corrected)
    assert file.store.masks(30) == {1: after}


def test_masks_of_different_things_are_not_mixed():
    near, beside, far = (ScoredMask(Rle.of(square(left)), 0.9) for left in (0, 4, 60))
    mean = blend(near, beside, 0.5, "area").mask
    assert dice(mean.decode(), square(2) > 0) > 0.92 and mean.area() == pytest.approx(400, rel=0.03)
    assert blend(near, far, 0.45, "area").mask == near.mask and blend(near, far, 0.45, "area").confidence < 0.6
    assert blend(near, ScoredMask(Rle.empty((40, 100)), 0), 0.9, "area") == near


def test_the_suggestion_lies_in_the_doubtful_stretch_and_then_moves_on():
    store = File((0, square(0))).store
    assert timeline.most_doubtful(store, FRAMES) is None
    for position in FRAMES[1:]:
        store.put(1, position, ScoredMask(Rle.of(square(0)), 0.3 if 20 <= position < 40 else 0.97), propagated=True)
    assert 20 <= (first := timeline.most_doubtful(store, FRAMES)) < 40
    assert timeline.most_doubtful(store, FRAMES, [first]) != first


def test_of_two_equally_sure_stretches_the_flagged_one_is_suggested_and_marked():
    store = File((0, square(0))).store
    for position in FRAMES[1:]:
        flags = ("fragmented",) if 70 <= position < 80 else ("clipped",)
        store.put(1, position, ScoredMask(Rle.of(square(0)), 0.9, flags=flags), propagated=True)
    assert 70 <= timeline.most_doubtful(store, FRAMES) < 80
    assert timeline.lanes(store, FRAMES)[0].flagged == tuple(range(70, 80))
