"""What is on a screen besides tissue, and changes of the whole picture. Flow alone follows the objects here."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from benchmarks import common, twin
from benchmarks.common import noisy, write_video
from segcast import Control, Live, Spacing
from segcast.phantom import Phantom
from segcast.project.drawings import Drawings, PlacedCaliper
from segcast.project.zooms import Zooms
from segcast.prompters.geometry import dice, resize
from segcast.prompters.overlays import without_overlays
from segcast.stream.sources import open_source
from segcast.study.exchange import export_clip
from segcast.study.measuring import measure_masks
from segcast.tracking.picture import Picture
from segcast.tracking.screen import Screen
from segcast.wire import requests
from tests import fakes
from tests.helpers import drawn, go_to, idle, on_screen, overlap, played, rows_of, viewing
from tests.scans import deeper, sliding, source_of, tissue

MM = Spacing(0.5, 0.5)


@pytest.mark.parametrize("colour", [(255, 255, 0), (0, 220, 60)])
def test_calipers_are_taken_off_a_scan(colour):
    scan = tissue() // 2
    marked = cv2.circle(cv2.drawMarker(scan.copy(), (90, 90), colour, 0, 14, 2), (110, 90), 1, colour, -1)
    assert abs(without_overlays(marked).astype(int) - scan).max() < 45 < 100 < abs(marked.astype(int) - scan).max()


def test_colour_flow_becomes_as_dark_as_the_blood_around_it():
    (scan,), (lumen,) = sliding(1)
    (painted := scan.copy())[cv2.erode(lumen, None, iterations=5) > 0] = 250, 120, 0
    assert without_overlays(painted)[lumen > 0].mean() == pytest.approx(scan[lumen > 0].mean(), abs=12)


def test_a_bright_bone_and_a_picture_in_colour_are_left_as_they_are():
    bone = cv2.line(tissue() // 3, (40, 100), (280, 120), (255, 255, 255), 3)
    colour = cv2.circle(np.uint8(tissue() * (1, 0.6, 0.5)), (99, 99), 20, (0, 0, 255), -1)
    assert without_overlays(bone) is bone and without_overlays(colour) is colour


@pytest.mark.parametrize(("trouble", "frozen"), [("noise", True), ("clock", True), ("motion", False)])
def test_a_freeze_is_seen_through_noise_and_a_clock(fake, trouble, frozen):
    (moving, truths), random = sliding(24), np.random.default_rng(0)
    frames = {
        "noise": [noisy(moving[0], random, 2) for _ in moving],
        "clock": [cv2.putText(moving[0].copy(), f"0:{at:02d}", (5, 20), 0, 0.4, (200,) * 3) for at in range(24)],
        "motion": moving,
    }[trouble]
    results = played(source_of(frames), fake, drawings=drawn(truths[0]))
    assert {result.feed for result in results[16:]} == {"frozen" if frozen else "live"}
    assert np.array_equal(results[-1].labels, truths[0]) == frozen


def test_a_small_object_that_moves_in_a_clocks_place_is_no_freeze(fake):
    masks = [cv2.circle(np.zeros((240, 320), np.uint8), (20 + 2 * at, 18), 8, 1, -1) for at in range(8)]
    frames = [np.where(mask[..., None], 220, tissue() // 3).astype(np.uint8) for mask in masks]
    assert overlap(played(source_of(frames), fake, drawings=drawn(masks[0]))[-1], masks[-1]) > 0.6


def large_screen(image, size=(120, 160)):
    margins = (300, 420 - size[0]), (500, 780 - size[1]), (0, 0)
    return np.pad(resize(image, size), margins[: image.ndim])


def test_a_small_scan_is_cropped_to_and_the_crop_grows_with_it(fake):
    frames, truths = sliding(30)
    sizes = [(120, 160)] * 10 + [(240, 320)] * 20
    screens, masks = ([*map(large_screen, images, sizes)] for images in (frames, truths))
    windows = []
    results = twin.play(fake, screens, masks[0], 30, 0.1, lambda loop, _: windows.append(loop.session.framing.window))
    assert 160 < windows[0].width < 240 and 320 < windows[-1].width < 480
    assert np.array_equal(results[0].labels, masks[0]) and overlap(results[9], masks[9]) > 0.9


def test_a_drawing_beside_the_scan_that_was_cropped_to_is_followed_too(fake):
    frames, truths = sliding(6)
    screens, first = [*map(large_screen, frames)], large_screen(truths[0])
    for screen, frame in zip(screens, frames, strict=True):
        screen[20:140, 20:180] = resize(frame, (120, 160))
    second = np.roll(large_screen(truths[2]), (-280, -480), (0, 1)) > 0
    drawings = drawn(first)
    drawings = drawings.drawn(2, {2: second}, drawings.registry.including({2: None}))
    last = twin.play(fake, screens, drawings, 30, 0.1)[-1]
    assert dice(last.labels == 2, second) > 0.8 and dice(last.labels == 1, large_screen(truths[5]) > 0) > 0.8


@pytest.mark.parametrize("axis", [0, 1])
def test_a_mask_and_its_caliper_go_with_a_flip(fake, axis):
    frames, truths = sliding(10)
    frames[5:] = [np.flip(rgb, axis).copy() for rgb in frames[5:]]
    drawings = replace(drawn(truths[0]), calipers={1: PlacedCaliper(0, (90, 60), (90, 140))})
    for results in (played(source_of(frames), fake, drawings=drawings), twin.play(fake, frames, drawings, 30, 0.1)):
        (found,) = results[-1].objects
        assert overlap(results[-1], np.flip(truths[-1], axis)) > 0.93 and not found.flags
        assert found.caliper.thickness == pytest.approx(results[0].objects[0].caliper.thickness, abs=2.5)


@pytest.mark.parametrize("blank", [False, True])
def test_no_old_millimetres_are_given_between_a_step_in_depth_and_the_step_back(fake, caplog, blank):
    frames, truths = sliding(15)
    frames[5:10] = map(deeper, frames[5:10])
    frames[4] = frames[4] * (not blank)
    results = played(source_of(frames), fake, drawings=drawn(truths[0]), spacing=MM)
    assert [result.spacing for result in results] == [MM] * 5 + [None] * 5 + [MM] * 5
    assert [result.zoom for result in results[4:11]] == pytest.approx([1, *[0.8] * 5, 1], abs=0.015)
    assert "scale has changed on frame 5" in caplog.text
    if not blank:
        assert overlap(results[9], deeper(truths[9])) > 0.9
        assert [result.objects[0].flags for result in results[4:6]] == [(), ("scale_changed",)]
        assert results[7].objects[0].measures.unit == "px"


@pytest.mark.parametrize("stride", [5, 9, 13])
def test_tissue_that_swells_across_skipped_frames_is_no_step_in_scale(phantom, stride):
    screen = Screen(overlays=True)
    for at in range(0, 90, stride):
        screen.frame(picture := Picture(phantom.frame(at + at % 4)[0], (at + at % 4) / 30), None, (), first=False)
        assert screen.see(picture, at, cut=False).jump is None


def test_an_answer_that_is_on_its_way_is_carried_across_a_step_in_depth(fake):
    frames, truths = sliding(9)
    last = twin.play(fake, [*frames[:3], *map(deeper, frames[3:])], truths[0], 30, 0.2)[-1]
    assert last.model_frame == 1 and overlap(last, deeper(truths[-1])) > 0.9


def test_a_step_that_the_source_announces_keeps_its_millimetres(fake):
    frames, truths = sliding(10)
    frames[5:] = map(deeper, frames[5:])
    spacings = [Spacing(0.4, 0.4, "source")] * 4 + [Spacing(0.5, 0.5, "source")] * 6
    assert [one.spacing for one in played(source_of(frames, spacings), fake, drawings=drawn(truths[0]))] == spacings


@pytest.mark.parametrize(("factor", "step"), [(0.97, False), (1.035, False), (0.93, True), (1.07, True)])
def test_a_change_of_scale_counts_from_five_percent(factor, step):
    screen = Screen(overlays=True)
    for at, rgb in enumerate([tissue(), deeper(tissue(), factor)]):
        screen.frame(picture := Picture(rgb, at / 30), None, (), first=False)
        view = screen.see(picture, at, cut=False)
    assert view.zoom == (pytest.approx(factor, abs=0.02) if step else None)


def test_a_step_counts_once_however_many_passes_see_it():
    zooms = Zooms()
    news = [zooms.add(range(8, 12), 0.8), zooms.add(range(10, 11), 0.79), zooms.add(range(10, 11), 0.81)]
    assert news == [True, True, False] and [zooms.at(at, None) for at in (9, 10, 99)] == [1, 0.79, 0.79]


def test_the_errors_of_steps_there_and_back_do_not_add_up():
    zooms = Zooms()
    for at, factor in enumerate([1.06, 0.92, 1.28, 0.762], 1):
        zooms.add(range(at, at + 1), factor)
    assert [zooms.at(at, None) for at in range(5)] == [1, 1.06, 1, 1.28, 1]


def test_most_steps_in_depth_are_seen_though_the_heart_has_moved_on(shared):
    def is_step(before, after):
        screen = Screen(overlays=True)
        for at, rgb in enumerate([before, after]):
            screen.frame(picture := Picture(rgb, at / 30), None, (), first=False)
            view = screen.see(picture, at, cut=False)
        return view.zoom is not None

    clips = (common.load(clip)[0] for clip in common.clips(shared / "data/echo"))
    pairs = [[resize(frames[at], (240, 320)) for at in (0, 8)] for frames in clips]
    assert not any(is_step(*pair) for pair in pairs)
    assert sum(is_step(before, deeper(after)) for before, after in pairs) >= 10


def test_a_calibration_holds_for_its_own_side_of_a_step_also_after_reopening(fake, endpoint, tmp_path):
    frames, truths = sliding(12)
    video, out = write_video(tmp_path / "a.mp4", [*frames[:6], *map(deeper, frames[6:])]), tmp_path / "out"
    control = Control(endpoint)
    with viewing(video, fake, endpoint, out, drawings=drawn(deeper(truths[11]), 11), spacing=MM):
        control.send(requests.Track(11, back=True))
        idle(control)
        assert [on_screen(control, at).spacing for at in (2, 9)] == [MM, None]
        control.send(requests.Calibrate((0, 0), (100, 0), 62.5, go_to(control, 9)))
    with viewing(video, fake, endpoint, out):
        before, after = on_screen(control, 2), on_screen(control, 9)
    assert (before.spacing, before.objects[0].flags) == (None, ("scale_changed",))
    assert (after.spacing.x_mm, after.objects[0].flags) == (0.625, ())
    rows = rows_of(out / "measurements.csv")
    assert [(row["unit"], row["flags"]) for row in rows] == [("px", "scale_changed")] * 6 + [("mm", "")] * 6
    measure_masks(out, None, tmp_path / "again.csv", Spacing(0.3, 0.3))
    assert float(rows_of(tmp_path / "again.csv")[9]["area"]) == float(rows[9]["area"])
    measure_masks(out / "masks.json", None, tmp_path / "coco.csv", MM)
    assert [row["unit"] for row in rows_of(tmp_path / "coco.csv")] == ["mm"] * 6 + ["px"] * 6


def test_a_saved_drawing_that_lies_after_a_step_is_not_measured_in_the_old_millimetres(fake, tmp_path):
    frames, truths = sliding(8)
    drawings = Drawings.of([(0, truths[0]), (7, deeper(truths[7]))])
    played(
        source_of([*frames[:4], *map(deeper, frames[4:])]), fake, drawings=drawings, spacing=MM, out=tmp_path / "out"
    )
    measure_masks(tmp_path / "out/drawings.json", None, tmp_path / "drawn.csv", None)
    assert [row["unit"] for row in rows_of(tmp_path / "drawn.csv")] == ["mm", "px"]


@pytest.mark.parametrize("given", [None, MM])
def test_a_volume_across_a_step_in_depth_is_exported_in_pixels(fake, tmp_path, given):
    frames, truths = sliding(8)
    for name, later in (("stepped", [*map(deeper, frames[4:])]), ("steady", frames[4:])):
        video, out = str(write_video(tmp_path / f"{name}.mp4", frames[:4] + later)), tmp_path / name
        played(open_source(video), fake, drawings=drawn(truths[0]), spacing=MM, out=out)
        export_clip(video, out, tmp_path / f"{name} export", given)
    headers = [(tmp_path / f"{name} export/clip.nrrd").read_bytes().split(b"\n\n")[0] for name in ("stepped", "steady")]
    assert [b"(0.5," in header for header in headers] == [False, True]


def test_a_step_that_is_met_by_stepping_back_is_put_on_its_own_frame(fake, endpoint, tmp_path):
    frames, truths = sliding(8)
    video = write_video(tmp_path / "a.mp4", [*frames[:6], *map(deeper, frames[6:])])
    with viewing(video, fake, endpoint, tmp_path / "out", drawings=drawn(deeper(truths[7]), 7), spacing=MM):
        spacings = [on_screen(Control(endpoint), at).spacing for at in (7, 6, 5, 4, 5, 6)]
    assert spacings[2:] == [MM, MM, MM, None]


def test_a_program_gets_millimetres_again_once_it_sets_the_spacing(segmenter):
    frames, truths = sliding(6)
    with Live(fps=30) as live:
        for stepper in (segmenter, live):
            stepper.spacing, spacings = MM, []
            for at, rgb in enumerate([*frames[:3], *map(deeper, frames[3:])]):
                if at == 5:
                    stepper.spacing = Spacing(0.5, 0.5)
                spacings.append(stepper.step(rgb, None if at else truths[0], seconds=1 / 30).spacing)
            assert spacings == [MM, MM, MM, None, None, MM]


def test_another_light_is_turned_back_and_other_tissue_is_not():
    white = np.dstack(
        [tissue(seed=seed)[..., 0] * 0.2 + tissue()[..., 0] * gain for seed, gain in enumerate((0.8, 0.4, 0.3))]
    )
    white = np.uint8(white)
    narrow, other = cv2.transform(white, np.array([[0, 1, 0], [0, 0.3, 1], [0, 0, 1.0]])), tissue(seed=9)
    screen, seen = Screen(overlays=False), []
    for at, rgb in enumerate([white, narrow, narrow, white, other]):
        screen.frame(picture := Picture(rgb, at), None, (), first=False)
        seen.append(screen.see(picture, at, cut=False).picture)
    assert [picture.light is not None for picture in seen] == [False, True, True, False, False]
    assert abs(seen[2].tissue.astype(int) - white).mean() < 5 < 15 < abs(narrow.astype(int) - white).mean()


def test_a_layer_stays_attached_to_the_scans_edge(fake):
    wide = tissue((200, 640)) // 2
    wide[90:110] += 100
    frames = [np.pad(wide[:, 100 - 3 * at : 340 - 3 * at], ((20, 20), (40, 40), (0, 0))) for at in range(15)]
    layer = np.pad(np.ones((20, 240), np.uint8), ((110, 110), (40, 40)))
    last = played(source_of(frames), fake, drawings=drawn(layer))[-1]
    columns = np.flatnonzero(last.labels.any(0))
    assert (columns[0], columns[-1]) == pytest.approx((40, 279), abs=1.5) and last.objects[0].flags == ("clipped",)


def test_an_artery_that_leaves_the_picture_is_flagged_before_its_centroid_is_off(fake):
    frames, truths = sliding(20, step_px=5, centre=(220, 100))
    results = played(source_of(frames), fake, drawings=drawn(truths[0]))
    clipped = ["clipped" in result.objects[0].flags for result in results]
    assert not any(clipped[:12]) and all(clipped[15:])


def test_a_mask_with_no_answer_for_seconds_is_stale():
    frames, truths = sliding(12)
    results = twin.play(fakes.fake(), frames, truths[0], 3, 99)
    assert ["stale" in result.objects[0].flags for result in results] == [False] * 10 + [True] * 2


def test_an_object_that_fills_the_frame_is_followed(segmenter):
    frames, _ = sliding(6, step_px=4)
    results = [segmenter.step(rgb, None if at else np.ones((240, 320), np.uint8)) for at, rgb in enumerate(frames)]
    assert min(result.labels.mean() for result in results) > 0.9


def test_with_many_objects_the_model_goes_to_the_doubtful_ones_and_starves_none(segmenter, monkeypatch):
    phantom, asked, measure = Phantom((240, 320), 8), [], segmenter.models.model.measure
    monkeypatch.setattr(segmenter.models.model, "measure", lambda one: asked.append({*one.tracks}) or measure(one))
    twin.play(segmenter, [phantom.frame(at)[0] for at in range(20)], phantom.frame(0)[1], 10, 0.2)
    assert max(map(len, asked[2:])) == segmenter.settings.model.objects and len(set.union(*asked[2:])) == 8
