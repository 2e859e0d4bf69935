"""Drawing in a real browser, checked against the files on disk."""

import numpy as np
import pytest
from PIL import Image

from benchmarks import common
from segcast import Control, Mark, Rle
from segcast.formats.annotations import read_drawings
from segcast.project.marking import Canvas
from segcast.prompters.geometry import dice, sdf_of
from segcast.stream.sources import Frame, Source
from segcast.tracking.picture import Picture
from segcast.wire.address import Address
from tests.helpers import rows_of, running, until
from tests.pages import click, drag, expect

BOX = (19.5, 19.5), (99.5, 19.5), (99.5, 59.5), (19.5, 59.5)


def areas(out):
    if not (out / "drawings.json").exists():
        return []
    drawings = read_drawings(out / "drawings.json")
    return [drawn.mask.area() for at in drawings.frames for drawn in drawings.on(at).values()]


def paused_on(page, position):
    page.locator("#scrub").fill(str(position))
    expect(page.locator("#position")).to_have_text(f"{position} / 59")
    expect(page.locator("#standing")).to_have_text(f"frame {position}")
    page.locator("#scrub").blur()


def test_no_key_throws_a_mark_away_and_undo_reaches_what_was_accepted(page, subscriber, tmp_path):
    paused_on(page, 30)
    page.keyboard.press("p")
    click(page, *BOX)
    for key in ("Escape", "z", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#position")).to_have_text("31 / 59")
    assert read_drawings(tmp_path / "out/drawings.json").positions(1) == [30]
    page.get_by_role("button", name="Clear all").click()
    until(lambda: not areas(tmp_path / "out"))
    page.keyboard.press("z")
    assert until(lambda: areas(tmp_path / "out")) == [3200]
    expect(page.locator("#objects li")).to_contain_text("tracked")
    page.keyboard.press("z")
    expect(page.locator("#objects li")).to_have_count(0)
    click(page, *BOX)
    page.keyboard.press("t")
    expect(page.locator("#hint")).to_contain_text("Saved")
    assert [(row["id"], row["area"]) for row in rows_of(tmp_path / "out/takes.csv")] == [("2", "3200.0")]


def test_a_frozen_frame_stays_while_it_is_marked_adjusted_and_measured(page, subscriber, tmp_path):
    page.keyboard.press(" ")
    frozen = page.locator("#banner", has_text="Frozen here").inner_text()
    page.keyboard.press("p")
    click(page, *BOX)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Correct").click()
    page.keyboard.press("a")
    drag(page, (20, 19.5), (10, 9))
    page.keyboard.press("Enter")
    until(lambda: areas(tmp_path / "out")[0] > 3250)
    page.keyboard.press("m")
    click(page, (70, 10), (70, 70))
    expect(page.locator("#objects li")).to_contain_text("caliper 40.0")
    expect(page.locator("#banner")).to_have_text(frozen)
    assert read_drawings(tmp_path / "out/drawings.json").image()[12, 14] == 1


def test_a_band_of_four_pixels_on_a_large_frame_is_drawn_to_its_area(segmenter, endpoint, viewer, page, tmp_path):
    frames = [Frame(np.full((1080, 1920, 3), 90, np.uint8), None) for _ in range(2)]
    with running(
        Source("grey", lambda _: iter(frames * 9)), segmenter, address=Address(endpoint), loop=True, out=tmp_path
    ):
        page.goto(viewer.url)
        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#standing")).to_contain_text("frame")  # Only then has the page a picture to zoom.
        for key in "p+++++":
            page.keyboard.press(key)
        box = page.locator("#picture").bounding_box()
        scale = 1.5**5 * min(box["width"] / 1920, box["height"] / 1080)
        for x, y in ((-80, -2), (80, -2), (80, 2), (-80, 2)):
            page.mouse.click(
                round(box["x"] + box["width"] / 2 + scale * x), round(box["y"] + box["height"] / 2 + scale * y)
            )
        page.keyboard.press("Enter")
        assert until(lambda: areas(tmp_path)) == [pytest.approx(640, rel=0.05)]


def test_undoing_a_correction_brings_the_drawing_before_it_back(subscriber, endpoint, phantom, tmp_path):
    control = Control(endpoint)
    frame = control.pin()
    mask = phantom.frame(frame % 60)[1]
    control.annotate(frame, Mark(1, mask=Rle.of(mask)))
    control.correct(frame, Mark(1, mask=Rle.of(np.roll(mask, 90, 0))))
    control.undo()
    assert np.array_equal(read_drawings(tmp_path / "out/drawings.json").image(), mask)
    until(lambda: np.array_equal(Image.open(tmp_path / f"out/masks/{frame:06d}.png"), mask))
    until(
        lambda: (
            dice((shown := subscriber.receive(5)).labels == 1, phantom.frame(shown.position)[1] == 1) > 0.9
            and shown.frame > frame + 20
        )
    )


def test_a_loose_box_gives_the_structure_and_no_speck(segmenter, phantom):
    rgb, labels = phantom.frame(8)
    assert dice(Canvas(segmenter.models.sam, Picture(rgb)).draw(Mark(box=(110, 80, 220, 165))), labels == 1) > 0.6


def test_a_negative_click_alone_takes_a_lobe_off_and_leaves_the_rest(segmenter, phantom):
    rgb, labels = phantom.frame(0)
    mask = labels == 1
    mask[110:130, 195:240] = True
    mended = Canvas(segmenter.models.sam, Picture(rgb)).draw(Mark(mask=Rle.of(mask), outside=((228, 120),)))
    assert not mended[120, 228] and np.array_equal(mended[:, :150], mask[:, :150])


@pytest.mark.parametrize(("suite", "floor"), [("echo", 0.7), ("carotid", 0.75)])
def test_one_click_finds_the_structure_and_never_the_fan(segmenter, shared, suite, floor):
    scores = []
    for clip in common.clips(shared / "data" / suite):
        (rgb, *_), (labels, *_) = common.load(clip)
        row, column = np.unravel_index(sdf_of(labels == 1, 999).argmax(), labels.shape)
        mask = Canvas(segmenter.models.sam, Picture(rgb)).draw(Mark(inside=((int(column), int(row)),)))
        scores.append(dice(mask, labels == 1))
        assert mask.mean() < 0.3
    print(f"{suite}: Dice {np.mean(scores):.3f}; {np.mean(scores[1::2]):.3f} on the clips that were not tuned on")
    assert np.mean(scores) > floor
