"""Landmarks, thickness and the second tracing, in a real browser."""

import re
import time
from itertools import count

import pytest

from benchmarks import phantoms, twin
from segcast import Spacing
from segcast.formats.coco import read_saved
from segcast.project.drawings import Drawings
from segcast.prompters import lines
from segcast.stream.sources import Frame, Source
from segcast.wire import Rle
from segcast.wire.address import Address
from tests import fakes
from tests.helpers import drawn, running, until
from tests.pages import click, expect, go_to_frame, press


def test_a_landmark_gives_the_thickness_and_can_be_moved_and_undone(endpoint, viewer, page, tmp_path):
    frames, truths, margins = zip(*phantoms.Layer(1, 1, wedge=True).frames(4), strict=True)
    plan = {"drawings": drawn(truths[0].view("uint8")), "spacing": Spacing(0.03, 0.03), "out": tmp_path / "out"}
    with running(twin.source_of(frames, 30), fakes.fake(at=(1, 3)), address=Address(endpoint), attended=True, **plan):
        page.goto(viewer.url)
        expect(page.locator("#pause")).to_have_text("Play")
        go_to_frame(page, 0)
        layer, landmark = page.locator("#objects li").nth(0), page.locator("#objects li").nth(1)
        expect(layer).to_contain_text("at 1 mm: \u2013")
        press(page, "g")
        click(page, (150, 50), [(at - 0.5) / 2 for at in margins[0]])  # `click` counts 320 px across.
        press(page, "Enter")
        expect(layer).to_contain_text(near := re.compile(r"at 1 mm: 0\.[56]\d mm\s+at 3 mm: (0\.9|1\.0)"))
        landmark.get_by_role("button", name="Correct").click()
        expect(page.locator("#landmark")).to_have_attribute("aria-pressed", "true")
        click(page, (125, 110))
        press(page, "Enter")
        expect(layer).to_contain_text(re.compile(r"at 1 mm: (0\.9|1\.0)"))
        press(page, "z")
        expect(layer).to_contain_text(near)
    saved = read_saved(tmp_path / "out/drawings.json")
    assert saved.registry.kinds == {2: "landmark"}
    assert lines.place_of(saved.masks(0)[2]) == pytest.approx(margins[0], abs=1.5)


@pytest.mark.parametrize("live", [False, True])
def test_the_viewer_leads_to_the_end_of_systole_for_a_second_tracing(endpoint, viewer, page, tmp_path, live):
    frames, truths = zip(*phantoms.chamber(112, 0.45, 1, frames=34), strict=True)

    def beating(_):
        for at in count():
            time.sleep(1 / 40)
            yield Frame(frames[at % 34], at / 40)

    source = Source("heart", beating, live=True, fps=40) if live else twin.source_of(frames * 4, 50)
    drawings = drawn(truths[0].view("uint8"))
    plan = (
        {"drawings": Drawings(drawings.registry), "references": [(frames[0], drawings.image())]}
        if live
        else {"drawings": drawings}
    )
    plan |= {"address": Address(endpoint), "attended": True, "out": tmp_path / "out"}
    with running(source, fakes.fake("echo"), **plan) as loop:
        until(lambda: live or loop.feed.paused)  # On a slow machine, loading the page would cost the file its beats.
        page.goto(viewer.url)
        expect(page.locator(".heart")).to_contain_text(re.compile(r"fraction \d+% \(\d+ to \d+\)"), timeout=15_000)
        page.get_by_role("button", name="Trace end of systole").click()
        expect(page.locator("#hint")).to_contain_text("This is the end of systole")
        press(page, "d")
        click(page, (160, 120))
        press(page, "Enter")
        until(lambda: max(read_saved(tmp_path / "out/drawings.json").frames, default=0))
    saved = read_saved(tmp_path / "out/drawings.json")
    assert saved.on(max(saved.frames))[1].mask.area() == pytest.approx(Rle.of(truths[17]).area(), rel=0.12)
