"""Whatever a user does, in whatever order, each drawing stays exact, on its own frame and under its own name, and
the screen, the folder, an export and a batch agree."""

import itertools
import json
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from PIL import Image

from benchmarks.common import write_video
from segcast import Control, InputError, Mark, Rle
from segcast.formats import table
from segcast.formats.annotations import read_drawings
from segcast.formats.journal import Journal
from segcast.project.drawings import Drawings
from segcast.stream.sources import open_source
from segcast.study import batch, jobs
from segcast.study.exchange import export_clip
from segcast.study.manifest import Clip
from segcast.study.measuring import measure_masks
from segcast.wire import requests
from segcast.wire.address import Address
from tests.helpers import free_endpoint, go_to, idle, on_screen, rows_of, running, until, viewing

LENGTH, CELL_PX = 24, 32
SIDES, POSITIONS = st.integers(8, CELL_PX - 2), st.sampled_from([0, 5, 12, LENGTH - 1])


@dataclass(eq=False)
class Thing:
    """What the user believes of one object. Each has a cell of the picture to itself."""

    name: str
    cell: int
    id: int = 0
    drawn: dict = field(default_factory=dict)
    """Masks by position."""
    fresh: set = field(default_factory=set)
    """The positions that were drawn on in this run."""

    def square(self, side):
        mask, (row, column) = np.zeros((240, 320), bool), divmod(self.cell, 320 // CELL_PX)
        mask[row * CELL_PX :][:side, column * CELL_PX :][:, :side] = True
        return mask


class LoopingFeed(RuleBasedStateMachine):
    """Its rules have no preconditions: whether a take succeeds depends on timing, and Hypothesis' choices must not."""

    def __init__(self, segmenter, video, folders):
        super().__init__()
        self.segmenter, self.video, self.folders, self.cells = segmenter, video, folders, itertools.count()
        self.present, self.taken = [], []
        self.start(Drawings())

    def start(self, drawings):
        self.stack, self.out, endpoint, self.takes = ExitStack(), self.folders.mktemp("run"), free_endpoint(), []
        plan = {"address": Address(endpoint), "loop": True, "out": self.out, "filming": {"feed"}, "drawings": drawings}
        self.loop = self.stack.enter_context(running(open_source(str(self.video)), self.segmenter, **plan))
        self.control = Control(endpoint)
        until(lambda: self.loop.sink.current)

    def shown(self):
        return self.control.send(requests.Pin()).result

    def draw(self, thing, side, label):
        shown, mask = self.shown(), thing.square(side)
        if side:
            (thing.id,) = self.control.send(
                requests.Annotate(shown.frame, (Mark(label, thing.name, Rle.of(mask)),))
            ).ids
        else:
            self.control.absent(shown.frame, label)
        thing.drawn[shown.position] = mask
        thing.fresh.add(shown.position)

    @initialize(side=SIDES)
    def mark_first(self, side):
        self.mark(side, lowest_id=True)

    @rule(side=SIDES, lowest_id=st.booleans())
    def mark(self, side, lowest_id):
        if len(self.present) < 3:
            free = min({1, 2, 3} - {thing.id for thing in self.present})
            self.present.append(thing := Thing(f"thing {(cell := next(self.cells))}", cell))
            self.draw(thing, side, free if lowest_id else None)

    @rule(side=SIDES | st.just(0), which=st.integers(0, 2))
    def correct(self, side, which):
        thing = self.present and self.present[which % len(self.present)]
        if thing and (side or any(mask.any() for at, mask in thing.drawn.items() if at != self.shown().position)):
            self.draw(thing, side, thing.id)

    @rule()
    def rename(self):
        for thing in self.present[:1]:
            thing.name += "'"
            self.control.rename(thing.id, thing.name)

    @rule()
    def remove(self):
        if self.present:
            self.control.remove(self.present.pop().id)

    @rule(position=st.sampled_from([0, 1, 11, 12, LENGTH - 1]))
    def seek(self, position):
        before = self.loop.feed.captured
        self.control.send(requests.Seek(position))
        until(lambda: self.loop.sink.last.frame >= before)

    @rule(on=st.booleans())
    def pause(self, on):
        self.control.send(requests.Pause(on))

    @rule()
    def drop(self):
        held = [0.3]
        self.loop.on_tick.append(lambda: held and time.sleep(held.pop()))
        self.control.status()

    @rule()
    def take(self):
        shown, name = self.shown(), f"take {len(self.takes)}"
        with suppress(InputError):  # With everything lost there is no take.
            self.control.send(requests.Take(name, shown.frame, shown.revision))
            self.takes += [(name, found.name, found.measures and found.measures.area) for found in shown.objects]
            self.taken, self.present = self.taken + self.present, []

    @rule()
    def restart(self):
        self.finish()
        self.present, self.taken = self.present + self.taken, []
        drawings = read_drawings(self.out / "drawings.json") if self.present else Drawings()
        for thing in self.present:
            (thing.id,) = (label for label in drawings.registry.serials if drawings.registry.name(label) == thing.name)
            thing.fresh.clear()
        self.start(drawings)

    def teardown(self):
        self.finish()

    def finish(self):
        self.check_drawings()
        self.stack.close()
        self.check_folder()
        self.check_exchange()

    def check_drawings(self):
        """While the run still goes."""
        expected = {(t.name, at): Rle.of(mask) for t in self.present + self.taken for at, mask in t.drawn.items()}
        assert (masks_in(self.out / "drawings.json") if (self.out / "drawings.json").exists() else {}) == expected

    def check_folder(self):
        rows, stored = rows_of(self.out / "measurements.csv"), masks_in(self.out / "masks.json")
        by_name = {(row["name"], int(row["frame"])): row for row in rows}
        assert len(by_name) == len(rows) and by_name.keys() == stored.keys()
        assert all(round(float(row["source_time"]) * 30) == int(row["frame"]) % LENGTH for row in rows)
        names = json.loads((self.out / "summary.json").read_text())["objects"]
        assert all(names[row["serial"]] == row["name"] for row in rows)
        for thing in self.present + self.taken:
            for position in thing.fresh:
                numbers = [
                    at
                    for (name, at), row in by_name.items()
                    if (name, at % LENGTH, row["drawn"]) == (thing.name, position, "1")
                ]
                number, mask = max(numbers), thing.drawn[position]
                assert stored[thing.name, number] == Rle.of(mask)
                assert float(by_name[thing.name, number]["area"] or 0) == mask.sum()
                assert (np.asarray(Image.open(self.out / f"masks/{number:06d}.png"))[mask] == thing.id).all()
        taken = rows_of(self.out / "takes.csv") if self.takes else []
        assert [(row["take"], row["name"], float(row["area"] or 0) or None) for row in taken] == self.takes

    def check_exchange(self):
        measure_masks(self.out, None, again := self.folders.mktemp("measured") / "again.csv", None)
        assert sorted(map(str, rows_of(again))) == sorted(map(str, rows_of(self.out / "measurements.csv")))
        export_clip(str(self.out / "feed.mkv"), self.out, exported := self.folders.mktemp("exported"), None)
        originals = [frame.rgb for frame in open_source(str(self.video)).frames(0)]
        filmed, stored = list(open_source(str(self.out / "feed.mkv")).frames(0)), masks_in(self.out / "masks.json")
        for (name, slice_), mask in masks_in(exported / "masks.json").items():
            (position,) = (at for at, rgb in enumerate(originals) if np.array_equal(rgb, filmed[slice_].rgb))
            assert mask in [kept for (other, at), kept in stored.items() if (other, at % LENGTH) == (name, position)]


class Review(RuleBasedStateMachine):
    """A file in the viewer. The user's belief is a map from each name to its drawings, with a history for undo."""

    def __init__(self, fake, video, folders):
        super().__init__()
        self.fake, self.video, self.folders, self.cells = fake, video, folders, itertools.count()
        self.out, self.things = folders.mktemp("project"), {}
        self.open()

    def open(self):
        self.stack, endpoint, self.done, self.undone = ExitStack(), free_endpoint(), [], []
        self.stack.enter_context(viewing(self.video, self.fake, endpoint, self.out))
        self.control = Control(endpoint)

    def edit(self, things=None):
        self.done.append(self.things)
        self.things, self.undone = self.things if things is None else things, []

    def pick(self, which):
        name = sorted(self.things)[which % len(self.things)]
        return name, next(lane.id for lane in self.control.send(requests.Timeline()).lanes if lane.name == name)

    def draw(self, name, label, position, side):
        """Neighbouring cells overlap, so objects hide parts of each other."""
        mask = np.roll(Thing(name, 0).square(side), (100, 100 + 20 * (int(name.split()[1]) % 5)), (0, 1))
        frame = go_to(self.control, position)
        self.control.annotate(frame, Mark(label, name, Rle.of(mask))) if side else self.control.absent(frame, label)
        self.edit(self.things | {name: self.things.get(name, {}) | {position: Rle.of(mask)}})

    @precondition(lambda self: len(self.things) < 3)
    @rule(position=POSITIONS, side=SIDES)
    def mark(self, position, side):
        self.draw(f"thing {next(self.cells)}", None, position, side)

    @precondition(lambda self: self.things)
    @rule(which=st.integers(0, 2), position=POSITIONS, side=SIDES | st.just(0))
    def correct(self, which, position, side):
        name, label = self.pick(which)
        if side or any(mask.area() for at, mask in self.things[name].items() if at != position):
            self.draw(name, label, position, side)

    @precondition(lambda self: self.things)
    @rule(which=st.integers(0, 2), whole=st.booleans())
    def delete(self, which, whole):
        name, label = self.pick(which)
        left = dict(sorted(self.things[name].items())[:-1])
        self.control.remove(label) if whole else self.control.erase(max(self.things[name]), label)
        others = {other: drawn for other, drawn in self.things.items() if other != name}
        self.edit(others if whole or not any(mask.area() for mask in left.values()) else others | {name: left})

    @precondition(lambda self: self.things)
    @rule(which=st.integers(0, 2))
    def caliper(self, which):
        position, mask = next(pair for pair in self.things[self.pick(which)[0]].items() if pair[1].area())
        y, x = np.argwhere(mask.decode()).mean(0)
        self.control.caliper(go_to(self.control, position), (x, y - 20), (x, y + 20))
        self.edit()

    @rule(mm=st.sampled_from([25, 50]))
    def calibrate(self, mm):
        self.control.send(requests.Calibrate((0, 0), (100, 0), mm))
        self.edit()

    @precondition(lambda self: self.things)
    @rule(position=POSITIONS, back=st.booleans(), then=st.sampled_from(["go on", "wait", "halt"]))
    def track(self, position, back, then):
        self.control.send(requests.Track(position, back))
        {"go on": list, "wait": lambda: idle(self.control), "halt": lambda: self.control.send(requests.Halt())}[then]()

    @rule()
    def play(self):
        self.control.send(requests.Pause(False))
        time.sleep(0.15)

    @precondition(lambda self: self.done)
    @rule()
    def undo(self):
        assert self.control.undo()
        self.undone.append(self.things)
        self.things = self.done.pop()

    @precondition(lambda self: self.undone)
    @rule()
    def redo(self):
        assert self.control.redo()
        self.done.append(self.things)
        self.things = self.undone.pop()

    @rule()
    def reopen(self):
        if self.things:
            self.control.send(requests.Track(LENGTH - 1))  # It takes up what was halted.
        go_to(self.control, 0)
        idle(self.control)
        self.stack.close()
        tracked = [record for record in Journal.read(self.out) if record.propagated]
        self.open()
        idle(self.control)
        for record in tracked[::5]:
            shown = {found.serial: found for found in on_screen(self.control, record.number).objects}
            assert all(
                shown[found.serial] == found for found in record.result.objects if len(shown) == len(record.propagated)
            )

    def teardown(self):
        if not self.things:
            self.stack.close()
            assert not rows_of(self.out / "measurements.csv")
            return
        with self.stack:
            self.control.send(requests.Track(0))
            idle(self.control)
            screen = [on_screen(self.control, position) for position in range(LENGTH)]
        masks = {(found.name, result.position): found.mask for result in screen for found in result.objects}
        drawn = {(name, at): mask for name, own in self.things.items() for at, mask in own.items()}
        assert masks.keys() == {*itertools.product(self.things, range(LENGTH))} and drawn.items() <= masks.items()
        assert {(o.name, result.position) for result in screen for o in result.objects if o.drawn} == drawn.keys()
        assert masks_in(self.out / "drawings.json") == drawn and masks_in(self.out / "masks.json") == masks
        rows = [
            ["" if cell is None else str(cell) for cell in row] for result in screen for row in table.rows_of(result)
        ]
        assert [row[4:] for row in rows] == [[*row.values()][4:] for row in rows_of(self.out / "measurements.csv")]
        assert all(np.array_equal(Image.open(self.out / f"masks/{r.position:06d}.png"), r.labels) for r in screen)
        export_clip(str(self.video), self.out, exported := self.folders.mktemp("exported"), None)
        assert masks_in(exported / "masks.json") == masks

        afresh, clip = self.folders.mktemp("batch"), Clip("a", self.video, self.out / "drawings.json")
        with patch.object(jobs, "models_for", return_value=self.fake.models), patch.object(jobs, "draw_figures"):
            assert list(batch.run_batch([clip], jobs.Job(self.fake.settings, afresh))) == [(clip, None)]
        assert masks_in(afresh / "clips/a/masks.json") == masks
        calipers = [
            [row["caliper"] for row in rows_of(out / "measurements.csv")] for out in (self.out, afresh / "clips/a")
        ]
        assert calipers[0] == calipers[1]


def masks_in(file):
    """By name and frame, read with no help from segcast."""
    document, empty = json.loads(file.read_text()), Rle.of(np.zeros((240, 320)))
    names = {category["id"]: category["name"] for category in document["categories"]}
    absent = {(names[serial], image["frame"]): empty for image in document["images"] for serial in image["absent"]}
    shapes = document["annotations"]
    return absent | {
        (names[s["category_id"]], s["image_id"]): Rle((240, 320), s["segmentation"]["counts"]) for s in shapes
    }


@pytest.mark.parametrize(("machine", "examples"), [(LoopingFeed, 6), (Review, 10)])
def test_any_sequence(machine, examples, fake, phantom, tmp_path_factory):
    video = write_video(tmp_path_factory.mktemp("clip") / "clip.mp4", (phantom.frame(at)[0] for at in range(LENGTH)))
    how = {
        "derandomize": True,
        "deadline": None,
        "phases": [Phase.generate],
        "suppress_health_check": list(HealthCheck),
    }
    run_state_machine_as_test(
        lambda: machine(fake, video, tmp_path_factory),
        settings=settings(max_examples=examples, stateful_step_count=25, **how),
    )
