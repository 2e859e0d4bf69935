"""Whatever a user does, in whatever order, each drawing stays exact, on its own frame and under its own name."""

import itertools
import json
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from PIL import Image

from benchmarks.common import write_video
from segcast import Control, InputError, Mark, Rle
from segcast.formats.annotations import read_drawings
from segcast.project.drawings import Drawings
from segcast.stream.sources import open_source
from segcast.study.exchange import export_clip, measure_masks
from segcast.wire import requests
from segcast.wire.address import Address
from tests.helpers import free_endpoint, rows_of, running, until

LENGTH, CELL_PX = 24, 32
SIDES = st.integers(8, CELL_PX - 2)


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


class Desk(RuleBasedStateMachine):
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

    @precondition(lambda self: len(self.present) < 3)
    @rule(side=SIDES, lowest_id=st.booleans())
    def mark(self, side, lowest_id):
        free = min({1, 2, 3} - {thing.id for thing in self.present})
        self.present.append(thing := Thing(f"thing {(cell := next(self.cells))}", cell))
        self.draw(thing, side, free if lowest_id else None)

    @precondition(lambda self: self.present)
    @rule(side=SIDES | st.just(0), which=st.integers(0, 2))
    def correct(self, side, which):
        thing = self.present[which % len(self.present)]
        if side or any(mask.any() for at, mask in thing.drawn.items() if at != self.shown().position):
            self.draw(thing, side, thing.id)

    @precondition(lambda self: self.present)
    @rule()
    def rename(self):
        self.present[0].name += "'"
        self.control.rename(self.present[0].id, self.present[0].name)

    @precondition(lambda self: self.present)
    @rule()
    def remove(self):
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

    @precondition(lambda self: self.present)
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


def masks_in(file):
    """By name and frame, read with no help from segcast."""
    document, empty = json.loads(file.read_text()), Rle.of(np.zeros((240, 320)))
    names = {category["id"]: category["name"] for category in document["categories"]}
    absent = {(names[serial], image["frame"]): empty for image in document["images"] for serial in image["absent"]}
    shapes = document["annotations"]
    return absent | {
        (names[s["category_id"]], s["image_id"]): Rle((240, 320), s["segmentation"]["counts"]) for s in shapes
    }


def test_any_sequence_keeps_every_drawing(segmenter, phantom, tmp_path_factory):
    video = write_video(tmp_path_factory.mktemp("clip") / "clip.mp4", (phantom.frame(at)[0] for at in range(LENGTH)))
    how = {
        "derandomize": True,
        "deadline": None,
        "phases": [Phase.generate],
        "suppress_health_check": list(HealthCheck),
    }
    run_state_machine_as_test(
        lambda: Desk(segmenter, video, tmp_path_factory),
        settings=settings(max_examples=8, stateful_step_count=25, **how),
    )
