"""Reviewing a file: whole pieces of work in a real browser, checked against the files on disk."""

import json
import os
import signal
import subprocess
import threading

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from benchmarks import phantoms
from benchmarks.common import save, write_video
from segcast import Control, InputError, Mark, Rle, Segmenter
from segcast.formats.annotations import read_drawings
from segcast.formats.coco import write_drawings
from segcast.phantom import Phantom
from segcast.project.drawings import Drawing, Drawings
from segcast.prompters.geometry import dice
from segcast.stream.sources import Frame, Source, open_source
from segcast.study.training import export_set
from segcast.wire import requests
from segcast.wire.address import Address
from tests.helpers import command, drawn, go_to, idle, on_screen, rows_of, running, scripted, segcast, started, until
from tests.pages import click, drag, expect, opened

BOX = (19.5, 19.5), (99.5, 19.5), (99.5, 59.5), (19.5, 59.5)


@pytest.fixture(scope="module")
def quick():
    return Segmenter(model={"every": 8})


def masks_in(out):
    return {int(file.stem): np.array(Image.open(file)) for file in out.glob("masks/*.png")}


def test_stepping_back_shows_and_keeps_the_mask_that_was_played(quick, phantom, endpoint, tmp_path):
    plan, control = {"address": Address(endpoint), "attended": True, "out": tmp_path}, Control(endpoint)
    with running(scripted(phantom, range(20)), quick, drawings=drawn(phantom.frame(0)[1]), **plan) as loop:
        until(lambda: control.status().paused and (tmp_path / "masks/000019.png").exists())
        played = masks_in(tmp_path)
        position, answers = sorted(played)[len(played) // 2], loop.answers
        frame = go_to(control, position)
        until(lambda: loop.answers > answers)
        assert np.array_equal(control.send(requests.Pin(frame)).result.labels, played[position])
        go_to(control, 19)
        control.send(requests.Pause(False))
        until(lambda: control.status().position < 19)
    assert json.loads((tmp_path / "summary.json").read_text())["complete"]


def test_played_masks_stay_after_a_correction_until_it_is_followed_to_them(quick, phantom, endpoint, tmp_path):
    plan, control = {"address": Address(endpoint), "attended": True, "out": tmp_path}, Control(endpoint)
    corner = np.zeros((240, 320), bool)
    corner[20:70, 20:80] = True
    with running(scripted(phantom, range(20)), quick, drawings=drawn(phantom.frame(0)[1]), **plan):
        until(lambda: control.status().paused and (tmp_path / "masks/000019.png").exists())
        go_to(control, 6)
        played = masks_in(tmp_path)
        control.annotate(go_to(control, 5), Mark(1, mask=Rle.of(corner)))
        assert control.send(requests.Timeline()).lanes[0].confidence[19]
        assert np.array_equal(control.send(requests.Pin(go_to(control, 19))).result.labels, played[19])
        go_to(control, 5)
        assert dice(control.send(requests.Pin(go_to(control, 6))).result.labels == 1, corner) > 0.7
    assert np.array_equal(masks_in(tmp_path)[19], played[19])


def test_correcting_a_librarys_mask_keeps_what_was_played_from_it(fake, phantom, endpoint, tmp_path):
    control, mask = Control(endpoint), Rle.of(phantom.frame(0)[1] == 1)
    found = Drawings().with_found(0, {1: Drawing(mask, 0.9)}, Drawings().registry.including({1: None}))
    plan = {"address": Address(endpoint), "attended": True, "out": tmp_path, "drawings": found}
    with running(scripted(phantom, range(12)), fake, **plan):
        until(lambda: control.status().paused and (tmp_path / "masks/000011.png").exists())
        played = masks_in(tmp_path)
        control.correct(go_to(control, 11), Mark(1, mask=mask))
    kept = masks_in(tmp_path)
    assert len(between := played.keys() - {0, 11}) > 3 and all(kept[at].any() for at in between)


def test_an_undone_slip_leaves_the_folder_though_the_loop_comes_round_first(
    fake, phantom, endpoint, tmp_path, monkeypatch
):
    monkeypatch.setattr("segcast.stream.review.WRITING_S", -1)
    control, slip = Control(endpoint), np.zeros_like(truth := phantom.frame(0)[1], bool)
    slip[5:25, 5:25] = True
    plan = {"address": Address(endpoint), "attended": True, "loop": True, "out": tmp_path, "drawings": drawn(truth)}
    with running(scripted(phantom, range(30)), fake, **plan) as loop:
        control.correct(go_to(control, 10), Mark(1, mask=Rle.of(slip)))
        assert [on_screen(control, at).labels[slip].any() for at in (11, 12, 13)] == [True] * 3
        control.undo()
        number = loop.sink.current.captured.number
        control.send(requests.Pause(False))
        until(lambda: loop.sink.current.captured.number > number + 35)
    assert not any(image[slip].any() for image in masks_in(tmp_path).values())


def test_an_undone_not_here_leaves_no_hole_in_the_loop_before(fake, phantom, endpoint, tmp_path):
    control, plan = Control(endpoint), {"address": Address(endpoint), "attended": True, "loop": True, "out": tmp_path}
    with running(scripted(phantom, range(30)), fake, drawings=drawn(phantom.frame(0)[1]), **plan) as loop:
        until(lambda: loop.sink.current and loop.sink.current.captured.number > 32)
        control.absent(go_to(control, 10), 1)
        idle(control)
        assert not any(on_screen(control, at).labels.any() for at in range(11, 20))
        control.undo()
    first = [row["state"] for row in rows_of(tmp_path / "measurements.csv") if 10 < int(row["frame"]) < 30]
    assert len(first) > 5 and set(first) == {"tracked"}


def test_a_new_name_outlasts_its_take_when_older_frames_are_played_again(fake, phantom, endpoint, tmp_path):
    control, plan = Control(endpoint), {"address": Address(endpoint), "attended": True, "out": tmp_path}
    with running(scripted(phantom, range(12)), fake, drawings=drawn(phantom.frame(0)[1]), **plan):
        until(lambda: control.status().paused and (tmp_path / "masks/000011.png").exists())
        control.rename(1, "artery")
        control.send(requests.Take("first", go_to(control, 11)))
        go_to(control, 0)
    assert {row["name"] for row in rows_of(tmp_path / "measurements.csv")} == {"artery"}


def test_calipers_and_played_masks_outlast_edits_that_rewrite_tracked_frames(quick, endpoint, tmp_path):
    two, control = Phantom((240, 320), 2), Control(endpoint)
    with running(scripted(two, range(12)), quick, address=Address(endpoint), attended=True, out=tmp_path):
        frame = go_to(control, 0)
        control.annotate(frame, Mark(1, mask=Rle.of(two.frame(0)[1] == 1)))
        control.send(requests.Track(0))
        idle(control)
        control.annotate(frame, Mark(2, mask=Rle.of(two.frame(0)[1] == 2)))
        control.caliper(frame, (104, 50), (104, 110))
        control.send(requests.Pause(False))
        until(lambda: (state := control.status()).paused and state.position == 11)
        played = until(lambda: (rows := rows_of(tmp_path / "measurements.csv"))[-1]["frame"] == "11" and rows)
        control.remove(2)
        idle(control)
        control.undo()
        control.send(requests.Calibrate((0, 0), (100, 0), 50))
    before, after = (
        {(row["frame"], row["id"]): row for row in rows} for rows in (played, rows_of(tmp_path / "measurements.csv"))
    )
    read = {key: float(row["caliper"]) for key, row in before.items() if row["caliper"]}  # Others may get one later.
    assert after.keys() >= before.keys() and len(read) > 3
    assert {key: 2 * float(after[key]["caliper"]) for key in read} == pytest.approx(read, abs=0.6)


def test_tracking_gives_the_beats_and_a_later_scale_reaches_every_row(endpoint, tmp_path):
    frames, truths = zip(*phantoms.chamber(112, 0.4, 1), strict=True)
    there_and_back = [*frames, *frames[-2:0:-1]] * 3
    source = Source(
        "heart", lambda start: (Frame(rgb, None) for rgb in there_and_back[start:]), count=len(there_and_back), fps=50
    )
    control, echo = Control(endpoint), Segmenter("echo")
    with running(source, echo, settings=echo.settings, address=Address(endpoint), attended=True, out=tmp_path):
        with pytest.raises(InputError, match="nothing to track from"):
            control.send(requests.Track(0))
        control.annotate(go_to(control, 0), Mark(mask=Rle.of(truths[0])))
        control.send(requests.Track(0))
        idle(control)
        control.send(requests.Calibrate((0, 0), (100, 0), 50))
    rows, beats = rows_of(tmp_path / "measurements.csv"), rows_of(tmp_path / "beats.csv")
    assert len(rows) == len(there_and_back) and {row["unit"] for row in rows} == {"mm"}
    assert len(beats) >= 2 and {beat["unit"] for beat in beats} == {"mL"}
    assert json.loads((tmp_path / "summary.json").read_text())["ejection_fraction"] == pytest.approx(
        100 * (1 - 0.6**1.5), abs=8
    )


def tracked(page, key):
    page.keyboard.press(key)
    expect(page.locator("#working")).to_be_visible()
    expect(page.locator("#working")).to_be_hidden(timeout=120_000)


def test_a_clip_is_marked_tracked_both_ways_corrected_and_exported(page, phantom, endpoint, tmp_path):
    video, out = write_video(tmp_path / "a.mp4", (phantom.frame(index)[0] for index in range(24))), tmp_path / "out"
    with opened(page, "run", video, "--view", "--out", out, "--publish", endpoint) as process:
        expect(page.locator("#standing")).to_have_text("frame 0")
        page.locator("#scrub").fill("8")
        expect(page.locator("#position")).to_have_text("8 / 23")
        page.keyboard.press("b")
        drag(page, (127, 93), (217, 158))
        tracked(page, "f")
        tracked(page, "v")
        before = until(lambda: len(masks := masks_in(out)) == 24 and masks)
        assert not [at for at, mask in before.items() if dice(mask == 1, phantom.frame(at)[1] == 1) < 0.88]

        page.keyboard.press("j")
        suggested = int(page.locator("#hint", has_text="most needs a look").inner_text().split()[1])
        expect(page.locator("#position")).to_have_text(f"{suggested} / 23")
        assert suggested > 8
        page.get_by_role("button", name="Correct").click()
        page.keyboard.press("d")
        drag(page, (170, 130), (170, 175))
        tracked(page, "Enter")
        expect(page.locator("#lanes canvas")).to_have_attribute("aria-label", f"object 1 is drawn on 8, {suggested}")
        for key in ("[", "ArrowLeft", "ArrowLeft"):
            page.keyboard.press(key)
        expect(page.locator("#position")).to_have_text("6 / 23")
        on_screen = page.locator("#objects .values").first.inner_text()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        expect(page.locator("#banner")).to_contain_text("open the new address")
        expect(page.locator("#objects .values").first).to_have_text("–")  # noqa: RUF001
    after, rows = masks_in(out), rows_of(out / "measurements.csv")
    assert all(np.array_equal(after[at], before[at]) for at in range(9))
    assert after[suggested - 1].sum() > before[suggested - 1].sum()
    assert [int(row["frame"]) for row in rows] == list(range(24))
    assert on_screen.startswith(f"{float(rows[6]['area']):.0f} px")

    made = tmp_path / "set"
    assert segcast("export", video, "--masks", out, "--out", made, "--training-set").returncode == 0
    assert (made / "ImageSets/drawn.txt").read_text().split() == ["a/00008", f"a/{suggested:05d}"]
    coco = COCO(made / "coco.json")
    assert len(coco.imgs) == 24 and len((made / "ImageSets/tracked.txt").read_text().split()) == 22
    for shape in coco.anns.values():
        image = coco.imgs[shape["image_id"]]
        assert shape["drawn"] == image["drawn"] == (image["frame"] in (8, suggested))
        assert np.array_equal(coco.annToMask(shape), after[image["frame"]])
        assert np.array_equal(Image.open(made / f"Annotations/480p/a/{image['frame']:05d}.png"), after[image["frame"]])
        filmed = open_source(str(video)).frame_at(image["frame"]).rgb
        assert abs(np.array(Image.open(made / image["file_name"]), int) - filmed).mean() < 2


def test_clips_are_listed_and_reopened_and_a_double_press_skips_none(page, phantom, endpoint, tmp_path):
    (clips := tmp_path / "clips").mkdir()
    for name in "abcd":
        write_video(clips / f"{name}.mp4", (phantom.frame(index)[0] for index in range(4)))
    save(phantom.frame(0)[1], clips / "a.png")
    (clips / "e.mp4").write_text("no video")
    with opened(page, "annotate", clips, "--publish", endpoint) as process:
        expect(page.locator("#clip")).to_have_text("Clip 2 of 5")
        expect(page.locator("#standing")).to_have_text("frame 0")
        for key in ("ArrowRight", "ArrowRight", "p"):
            page.keyboard.press(key)
        click(page, *BOX)
        page.keyboard.press("n")
        page.keyboard.press("n")
        expect(page.locator("#clips button").nth(1)).to_contain_text("1 frame drawn")
        page.wait_for_timeout(1500)
        expect(page.locator("#clip")).to_have_text("Clip 3 of 5")
        page.locator("#clips button").nth(4).click()
        expect(page.locator("#hint")).to_contain_text("Skipped e: ")
        expect(page.locator("#clip")).to_have_text("Clip 3 of 5")
        page.wait_for_timeout(1000)
        page.locator("#clips button").nth(1).click()
        expect(page.locator("#saved")).to_have_text("1 drawn frame saved in b.mp4.json")
        expect(page.locator("#position")).to_have_text("2 / 3")
        expect(page.locator("#objects li")).to_contain_text("3200 px")
        page.locator("#clips button").first.click()
        expect(page.locator("#saved")).to_have_text("1 drawn frame saved in a.png")
        expect(page.locator("#position")).to_have_text("0 / 3")
        click(page, *BOX)
        page.keyboard.press("Enter")
        expect(page.locator("#saved")).to_have_text("1 drawn frame saved in a.mp4.json")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert np.array_equal(read_drawings(clips / "a.mp4.json").masks(0)[1], phantom.frame(0)[1] == 1)
    assert read_drawings(clips / "b.mp4.json").positions(1) == [2]

    assert segcast("batch", clips, "--out", tmp_path / "results").returncode == 0
    segcast("export", clips, "--masks", tmp_path / "results", "--out", tmp_path / "set", "--training-set")
    assert (tmp_path / "set/ImageSets/2017/train.txt").read_text().split() == ["a", "b"]
    assert (tmp_path / "set/ImageSets/drawn.txt").read_text().split() == ["a/00000", "b/00002"]
    (clips / "b.mp4.json").write_text((clips / "b.mp4.json").read_text().replace("object 1", "renamed"))
    again = segcast("export", clips, "--masks", tmp_path / "results", "--out", tmp_path / "later", "--training-set")
    assert "Left out b" in again.stderr and (tmp_path / "later/ImageSets/2017/train.txt").read_text() == "a\n"


def test_a_frame_that_says_nothing_of_an_object_does_not_teach_it_as_background(clip, phantom, tmp_path):
    one, both = phantom.frame(0)[1], phantom.frame(5)[1]
    both[:20, :20] = 2
    write_drawings(tmp_path / "a.json", Drawings.of([(0, one), (5, both)]))
    assert export_set(str(clip / "video.mp4"), tmp_path / "a.json", tmp_path / "set") == {"drawn": 1, "tracked": 0}


def test_a_class_that_is_left_as_the_model_had_it_stays_unlabelled_in_the_next_run(endpoint, tmp_path):
    two, control = Phantom((240, 320), 2), Control(endpoint, timeout_s=120)
    scene, source = Segmenter("surgery", scene={"width": 224, "height": 168, "views": 4}), scripted(two, range(9))
    plan = {"settings": scene.settings, "address": Address(endpoint), "attended": True}
    with running(source, scene, drawings=drawn(two.frame(0)[1]), out=tmp_path / "first", **plan):
        frame = go_to(control, 8)
        until(lambda: (control.send(requests.Pin(frame)).result.labels == 2).any())
        control.correct(frame, Mark(1, mask=Rle.of(two.frame(8)[1] == 1)))
    kept = read_drawings(tmp_path / "first/drawings.json")
    assert sorted(kept.frames) == [0, 8] and dice(kept.classes(8) == 255, two.frame(8)[1] == 2) > 0.7
    with running(source, scene, drawings=kept, out=tmp_path / "second", **plan):
        control.send(requests.Learn())
        idle(control)
    assert read_drawings(tmp_path / "second/drawings.json") == kept


def test_a_scale_from_the_viewer_outlasts_the_same_command_with_its_option(phantom, endpoint, tmp_path):
    video, out = write_video(tmp_path / "a.mp4", (phantom.frame(index)[0] for index in range(4))), tmp_path / "out"
    run = command("run", video, "--view", "--mm-per-pixel", 0.3, "--out", out, "--publish", endpoint)
    control, shown = Control(endpoint, timeout_s=120), []
    for _ in range(2):
        with started(run, env=os.environ | {"BROWSER": "true"}, stdout=subprocess.DEVNULL):
            shown.append(on_screen(control, 1).spacing.x_mm)
            control.send(requests.Calibrate((0, 0), (100, 0), 25))
    assert shown == [0.3, 0.25]


def test_scene_modes_reference_is_drawn_and_learnt_in_the_page(page, phantom, endpoint, tmp_path):
    video, out = write_video(tmp_path / "a.mp4", (phantom.frame(index)[0] for index in range(12))), tmp_path / "out"
    (config := tmp_path / "small.toml").write_text("[scene]\nwidth = 224\nheight = 168\nviews = 6")
    with opened(
        page, "run", video, "--view", "--preset", "surgery", "--config", config, "--out", out, "--publish", endpoint
    ):
        expect(page.locator("#standing")).to_have_text("frame 0")
        page.keyboard.press("i")
        expect(page.locator("#hint")).to_have_text("Draw the classes on a frame first.")
        page.keyboard.press("b")
        expect(page.locator("#hint")).to_contain_text("Drag a box")
        drag(page, (114, 87), (206, 153))
        tracked(page, "i")
        page.locator("#scrub").fill("10")
        expect(page.locator("#objects li")).to_contain_text("tracked")
        until(lambda: 10 in (masks := masks_in(out)) and dice(masks[10] == 1, phantom.frame(10)[1] == 1) > 0.8)
        for button, count in (("#reset", 0), ("#forward", 0), ("#undo", 1)):
            page.locator(button).click()
            page.wait_for_timeout(500)
            expect(page.locator("#objects li")).to_have_count(count)
    assert read_drawings(out / "drawings.json").positions(1) == [0]


def test_the_page_shows_a_starved_model_and_the_scale_and_comes_back_after_a_restart(
    segmenter, phantom, endpoint, viewer, page
):
    plan = {"drawings": drawn(phantom.frame(0)[1]), "address": Address(endpoint), "loop": True}
    with running(scripted(phantom, range(60)), segmenter, **plan) as loop:
        page.goto(viewer.url)
        expect(page.locator("#scale-origin")).to_contain_text("in pixels")
        Control(endpoint).send(requests.Calibrate((0, 0), (100, 0), 25))
        expect(page.locator("#scale-origin")).to_have_text("0.25 mm a pixel, as calibrated")
        page.locator("#objects input").fill(" ")
        page.keyboard.press("Enter")
        expect(page.locator("#hint")).to_have_text("A name must have 1 to 100 characters.")
        model, fed = loop.session.models.model, threading.Event()
        model.measure = lambda request, measure=model.measure: fed.wait() and measure(request)
        try:
            expect(page.locator("#model")).to_contain_text("no answer for")
        finally:
            fed.set()
        expect(page.locator("#model")).to_contain_text("a second")
    expect(page.locator("#objects b")).to_have_text("no feed")
    assert not any(map(str.isdigit, "".join(page.locator("#objects .values, dd:not(#backend)").all_inner_texts())))
    with running(scripted(phantom, range(60)), segmenter, **plan):
        expect(page.locator("#objects b")).to_contain_text("tracked")
        expect(page.locator("#standing")).to_have_text("live")
