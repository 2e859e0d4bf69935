"""Undo, redo, deletions, curves and reopening in a real browser, checked against the files on disk."""

import re
import signal
import time
from contextlib import ExitStack
from itertools import count

import numpy as np
import pytest

from benchmarks.common import write_video
from segcast import Control, Rle
from segcast.formats.coco import read_saved
from segcast.project.drawings import Drawing, Drawings
from segcast.prompters import lines
from segcast.prompters.geometry import dice
from segcast.stream.sources import Frame, Source, open_source
from segcast.wire import requests
from segcast.wire.address import Address
from tests.helpers import drawn, free_endpoint, rows_of, running, scripted, until
from tests.pages import click, drag, expect, go_to_frame, opened, press
from tests.scans import deeper, sliding, source_of

BOX = (19.5, 19.5), (99.5, 19.5), (99.5, 59.5), (19.5, 59.5)
ACROSS = (60, 10), (60, 70)
NAME = "<b>gum</b>"
MASK = np.pad(np.ones((40, 80), bool), ((20, 180), (20, 220)))


class Session:
    """A page on a run with no networks, and that run's output folder."""

    def __init__(self, page, out, close):
        self.page, self.out, self.close, self.row = page, out, close, page.locator("#objects li")

    @property
    def saved(self):
        return read_saved(file) if (file := self.out / "drawings.json").exists() else Drawings()

    def says(self, text):
        expect(self.page.locator("#hint")).to_have_text(text)

    def key(self, key, text):
        press(self.page, key)
        self.says(text)

    def button(self, name):
        return self.row.get_by_role("button", name=name, exact=True)

    def calibrate(self):
        press(self.page, "s")
        click(self.page, (300, 20), (300, 220))
        self.page.locator("#mm").fill("20")
        press(self.page, "Enter")
        expect(self.page.locator("#scale-origin")).to_contain_text("as calibrated")

    def place_caliper(self, ends=ACROSS):
        press(self.page, "m")
        click(self.page, *ends)
        expect(self.button("Delete caliper")).to_be_visible()


@pytest.fixture
def start(fake, phantom, endpoint, viewer, page, tmp_path):
    """Opens a file, paused on its first frame, or else a live source."""

    def start(drawings=Drawings(), source=None):  # noqa: B008
        plan = {"address": Address(endpoint), "attended": True, "out": tmp_path / "out", "drawings": drawings}
        stack.enter_context(running(source or scripted(phantom, [0] * 6), fake, **plan))
        page.goto(viewer.url)
        if not (source and source.live):
            expect(page.locator("#pause")).to_have_text("Play")
            go_to_frame(page, 0)
        return Session(page, tmp_path / "out", stack.close)

    with ExitStack() as stack:
        yield start


def gum(score=None):
    return Drawings.named({0: {1: Drawing(Rle.of(MASK), score)}}, {1: NAME})


def test_undo_takes_back_a_caliper_and_keeps_its_object(start, page):
    session = start()
    press(page, "p")
    click(page, *BOX)
    press(page, "Enter")
    session.place_caliper()
    click(page, (30, 10))
    session.key("z", "Undid the caliper's first end.")
    assert session.saved.calipers
    session.key("z", "Undid the caliper on object 1.")
    assert not session.saved.calipers and session.saved.positions(1) == [0]
    expect(session.row).not_to_contain_text("caliper", use_inner_text=True)
    for redo in ("y", "Shift+Z", "Control+Shift+Z"):
        session.key(redo, "Redid the caliper on object 1.")
        assert session.saved.calipers
        session.key("Control+z", "Undid the caliper on object 1.")
    press(page, "y")
    session.key("y", "Redid the caliper's first end.")
    click(page, (30, 70))
    until(lambda: session.saved.calipers[1].start[0] == pytest.approx(30, abs=1))

    click(page, (80, 10))
    press(page, "p")  # Another tool drops the end, which leaves nothing of it to undo.
    session.key("z", "Undid the caliper on object 1.")
    page.reload()
    expect(page.locator("#redo")).to_be_enabled()
    session.key("z", "Undid the caliper on object 1.")
    press(page, "y", "y")
    expect(page.locator("#redo")).to_be_disabled()
    until(lambda: (placed := session.saved.calipers.get(1)) and placed.start[0] == pytest.approx(30, abs=1))


def test_undo_and_redo_go_through_steps_a_cancel_and_edits_in_order(start, page):
    session = start(gum())
    press(page, "p")
    click(page, *((x + 100, y + 100) for x, y in BOX[:3]))
    session.row.locator("input").fill("bone")  # The next click ends the typing.
    click(page, (119.5, 159.5))
    press(page, "Escape")
    session.place_caliper()
    session.calibrate()
    go_to_frame(page, 3)
    session.button("Not here").click()
    session.button("Remove").click()
    until(lambda: not session.saved.frames)
    done = [f"renaming {NAME} to bone", "the last corner", "Cancel", "the caliper on bone", "the calibration"]
    done += ["Not here for bone on frame 3", "removing bone"]
    for edit in reversed(done):
        session.key("z", f"Undid {edit}.")
    saved = session.saved
    assert (saved.registry.name(1), saved.positions(1), saved.calipers, saved.calibration) == (NAME, [0], {}, None)
    assert page.locator("#hint b").count() == 0
    for edit in done:
        session.key("y", f"Redid {edit}.")
    assert not session.saved.frames and session.saved.calibration

    press(page, *"zzzzz")
    session.says("Undid Cancel.")
    press(page, "Enter")
    assert until(lambda: session.saved.on(0).get(2)).mask.area() == 3200
    expect(page.locator("#redo")).to_be_disabled()
    session.key("z", "Undid the drawing of object 2 on frame 0.")
    session.key("z", f"Undid renaming {NAME} to bone.")
    expect(page.locator("#undo")).to_be_disabled()

    press(page, "p")
    click(page, *BOX)
    press(page, "Escape")
    session.key("t", "Saved “take 1”. Mark the next structure.")
    expect(page.locator("#undo")).to_be_disabled()


def test_a_drawing_a_not_here_and_a_caliper_are_each_deleted_and_brought_back(start, page):
    session = start(gum())
    session.place_caliper()
    session.button("Delete caliper").click()
    session.says(f"Deleted the caliper on {NAME}.")
    assert not session.saved.calipers
    expect(session.button("Delete caliper")).to_be_hidden()
    session.key("z", f"Undid deleting the caliper on {NAME}.")

    go_to_frame(page, 3)
    expect(session.row.locator(".erase")).to_be_hidden()
    session.button("Not here").click()
    session.button("Delete Not here").click()
    session.says(f"Deleted Not here for {NAME} on frame 3.")
    assert session.saved.positions(1) == [0]
    session.key("z", f"Undid deleting Not here for {NAME} on frame 3.")
    assert session.saved.on(3)[1].not_here

    go_to_frame(page, 0)
    session.button("Delete drawing").click()
    session.says(f"Deleted the drawing of {NAME} on frame 0. It had no other drawing, so it is removed.")
    assert not session.saved.frames
    session.key("z", f"Undid deleting the drawing of {NAME} on frame 0.")
    assert session.saved.positions(1) == [0, 3] and session.saved.calipers
    expect(session.row.locator("b")).to_have_text("drawn")


def test_a_drawing_is_deleted_from_a_frozen_live_frame(start, page, phantom):
    rgb = phantom.frame(0)[0]
    frames = (time.sleep(0.1) or Frame(np.roll(rgb, at % 2, 0), None) for at in count())
    session = start(source=Source("probe", lambda _: frames, live=True, fps=10))
    expect(page.locator("#rate")).to_contain_text("fps")
    press(page, " ", "p")
    click(page, *BOX)
    press(page, "Enter")
    session.button("Delete drawing").click()
    session.says(re.compile(r"Deleted the drawing of object 1 on frame \d+\. It had no other"))
    assert not session.saved.frames
    press(page, "z")
    expect(session.row.locator("b")).to_have_text("drawn")


def test_an_imported_mask_is_shown_as_such_and_can_be_deleted(start, page):
    mask, empty = Rle.of(MASK), Rle.of(np.zeros_like(MASK))
    frames = {0: {1: Drawing(mask, 0.87)}, 1: {1: Drawing(empty, 0.0)}, 2: {1: Drawing(mask, 0.5)}}
    session = start(Drawings.named(frames, {1: "gum"}))
    expect(session.row.locator("b")).to_have_text("imported 87%")
    session.button("Delete drawing").click()
    session.says("Deleted the drawing of gum on frame 0.")
    assert session.saved.positions(1) == [1, 2]
    go_to_frame(page, 1)
    expect(session.row.locator("b")).to_have_text("imported, lost")
    expect(session.button("Delete drawing")).to_be_visible()


def test_a_mended_curve_is_still_a_curve(start, page):
    def is_along(*points):
        return dice(session.saved.masks(0)[1], lines.band(np.array(points), (240, 320))) > 0.85

    session = start()
    press(page, "l")
    click(page, (40, 100), (160, 60), (280, 100))
    press(page, "Enter", "p")
    session.button("Correct").click()
    expect(page.locator("#curve")).to_have_attribute("aria-pressed", "true")
    for tool in "cbp":
        session.key(tool, "This tool would turn the curve into an area. Use Curve or Adjust.")
        click(page, (100, 100))
        expect(page.locator("#hint")).to_have_class("error")
    expect(page.locator("#accept")).to_be_disabled()
    press(page, "a")
    drag(page, (280, 100), (280, 140))
    press(page, "Enter")
    until(lambda: is_along((40, 100), (160, 60), (250, 90), (280, 140)) and session.saved.image()[130, 274])
    assert session.saved.registry.kind(1) == "curve"

    session.button("Correct").click()
    click(page, (40, 200), (240, 200))
    press(page, "Enter")
    until(lambda: is_along((40, 200), (240, 200)))
    session.button("Correct").click()
    press(page, "d")
    page.keyboard.down("Shift")
    drag(page, (200, 200), (250, 200))
    page.keyboard.up("Shift")
    press(page, "Enter")
    until(lambda: not session.saved.image()[:, 200:].any())
    assert session.saved.registry.kind(1) == "curve"
    expect(session.row).to_contain_text(re.compile(r"length 1[45]\d"))


def test_a_tracked_file_is_the_same_when_the_command_opens_it_again(start, page, phantom, endpoint, tmp_path):
    def on_screen():
        seen = []
        for position in (3, 0, 2, 1):
            go_to_frame(page, position)
            expect(session.row).to_contain_text(re.compile(r"caliper [\d.]+ mm"))
            seen.append(session.row.inner_text())
        lane = page.locator("#lanes canvas")
        expect(lane).to_have_attribute("aria-label", "object 1 is drawn on 1")
        return seen, page.locator("#scale-origin").inner_text(), lane.evaluate("canvas => canvas.toDataURL()")

    def on_disk():
        return [row | {"captured_at": None} for row in rows_of(session.out / "measurements.csv")]

    video = write_video(tmp_path / "a.mp4", (phantom.frame(3 * index)[0] for index in range(4)))
    session = start(source=open_source(str(video)))
    go_to_frame(page, 1)
    press(page, "p")
    click(page, (118, 120), (135, 94), (190, 94), (206, 120), (190, 149), (135, 149))
    press(page, "Enter")
    session.place_caliper([(160, 70), (160, 170)])
    session.calibrate()
    press(page, "f", "v")
    control = Control(endpoint)
    until(lambda: None not in control.send(requests.Timeline()).lanes[0].confidence and not control.status().progress)
    before = on_screen()
    session.close()
    rows = on_disk()
    assert f"{float(rows[3]['area']):.1f} mm²" in before[0][0]

    with opened(page, "run", video, "--view", "--out", session.out, "--publish", free_endpoint()) as process:
        expect(page.locator("#standing")).to_have_text("frame 1")
        assert on_screen() == before
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert on_disk() == rows


def test_a_click_with_the_box_tool_is_no_mark_and_holds_up_nothing(start, page):
    session = start(gum())
    press(page, "b")
    click(page, (200, 150))
    expect(page.locator("#undo")).to_be_disabled()
    go_to_frame(page, 2)
    assert list(session.saved.frames) == [0]


def test_the_panel_says_that_a_mask_is_cut_off_and_that_the_scale_has_changed(start, page):
    frames, truths = sliding(4, centre=(300, 100))
    session = start(drawn(truths[0]), source_of([*frames[:2], *map(deeper, frames[2:])]))
    session.calibrate()
    go_to_frame(page, 1)
    expect(session.row.locator(".flags")).to_have_text("Cut off by the edge")
    go_to_frame(page, 2)
    expect(session.row.locator(".flags")).to_contain_text("The scale has changed")
    expect(page.locator("#scale-origin")).to_contain_text("in pixels until you calibrate again")
