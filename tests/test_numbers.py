"""The numbers that users read, on phantoms whose true ones are known."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from benchmarks import common, phantoms, readings
from segcast import Control, Mark, Segmenter, Spacing, shape_of
from segcast.formats.annotations import read_drawings
from segcast.measures.discs import is_ventricular, volume
from segcast.measures.ejection import Pulse
from segcast.measures.shapes import PINHOLE, SPECK, clean_mask, measure
from segcast.project.drawings import Drawings
from segcast.prompters import lines
from segcast.prompters.centre_lines import centre_line
from segcast.prompters.geometry import sdf_of
from segcast.study.measuring import measure_masks
from segcast.study.summary import area_change
from segcast.wire import requests
from tests import fakes
from tests.helpers import go_to, idle, on_screen, overlap, played, rows_of, scripted, segcast, until, viewing

Y, X = np.mgrid[:300, :400]
ENDS = "_low", "", "_high"


@pytest.fixture(scope="module")
def quick():
    return Segmenter(model={"every": 8})


@pytest.mark.parametrize(("side", "change", "lasting"), [(112, 0.5, 0.8), (112, 0, 0), (600, 0.2, 0), (600, 0.5, 1)])
def test_a_contraction_is_neither_damped_nor_inflated(quick, side, change, lasting):
    frames, truths = zip(*phantoms.chamber(side, change, lasting), strict=True)
    *_, result = readings.played(quick, frames, truths[0], 50, live=False)
    assert 1 - result.objects[0].measures.area / truths[0].sum() == pytest.approx(change, abs=0.03)


@pytest.mark.parametrize("degrees", [0, 30])
def test_the_discs_of_an_ellipse_make_a_spheroid(degrees):
    x, y, turn = 0.3 * (X - 200), 0.4 * (Y - 150), np.radians(degrees)
    mask = ((x * np.cos(turn) + y * np.sin(turn)) / 22) ** 2 + ((y * np.cos(turn) - x * np.sin(turn)) / 42) ** 2 < 1
    assert volume(mask, Spacing(0.3, 0.4)) == pytest.approx(4 / 3 * np.pi * 22**2 * 42 / 1000, rel=0.01)


def pulse_of(volumes, doubtful=(), drawn=()):
    pulse = Pulse()
    for frame, size in enumerate(volumes):
        pulse.add(frame, frame / 50, size, frame in drawn, 0.2 if frame in doubtful else 0.9, None)
    return pulse


def beating(fraction, beats=4):
    """From mid-systole. The ventricle overshoots and pauses while it fills."""
    one = np.interp(range(50), (0, 16, 27, 33, 42, 50), (1, 0, 0.8, 0.62, 0.68, 1))
    return np.tile(100 - fraction * (1 - one), beats)[8:]


@pytest.mark.parametrize("fraction", [18, 60])
def test_whole_beats_are_found_and_a_partial_one_or_a_pause_is_none(fraction):
    pulse = pulse_of(beating(fraction))
    assert [(beat.ed_frame, beat.es_frame) for beat in pulse.beats] == [(42, 58), (92, 108), (142, 158)]
    assert pulse.heart.ejection_fraction == fraction


def test_the_first_beat_counts_if_it_was_traced_at_its_start():
    volumes = 70 + 30 * np.cos(np.arange(62) * np.pi / 16)
    assert pulse_of(volumes, drawn=[0]).heart.ejection_fraction == 60
    assert pulse_of(volumes[5:], drawn=[0]).heart.ejection_fraction is None


def test_doubtful_beats_are_left_out():
    swollen = beating(60, 6)
    swollen[125:165] *= 1.4
    assert [beat.ed_frame for beat in pulse_of(swollen, doubtful=[50]).beats] == [92, 192, 242]


@pytest.mark.parametrize(
    ("pulse", "reason"),
    [
        (pulse_of(100 + np.random.default_rng(0).normal(size=200)), "no whole beat"),
        (pulse_of(np.linspace(100, 40, 18), drawn=[0]), "no whole beat"),
        (pulse_of(beating(60), doubtful=range(200)), "confidence"),
        (pulse_of(np.r_[beating(70, 2), beating(32, 2)[42:]]), "disagree"),
        (pulse_of(beating(60, 2)), "no periodic beat"),
        (pulse_of(beating(30) + np.random.default_rng(0).normal(0, 2, 192)), "over 12 points"),
        *((pulse_of(np.random.default_rng(seed).normal(100, 3, 500)), "") for seed in range(5)),
    ],
)
def test_with_no_trustworthy_beat_there_is_a_reason_and_no_number(pulse, reason):
    assert (pulse.heart.ejection_fraction, pulse.beats) == (None, []) and reason in pulse.heart.reason


def test_a_figure_has_limits_and_asks_for_the_tracing_that_narrows_them():
    once, twice = (pulse_of(beating(60), drawn=drawn).heart for drawn in ([42], [42, 158]))
    assert (once.trace_at, twice.trace_at) == (158, None)
    assert 48 < once.limits[0] < twice.limits[0] < 60 < twice.limits[1] < once.limits[1] < 72


@pytest.mark.parametrize(("frame", "times", "fraction"), [(58, 1, 60), (54, 1, 60), (58, 1.6, 36), (108, 0.8, 68)])
def test_a_tracing_corrects_the_tracked_volume_of_its_own_frame(frame, times, fraction):
    volumes = 70 + 30 * np.cos(np.interp(np.arange(8, 200) % 50, (0, 16, 50), (0, np.pi, 2 * np.pi)))
    volumes[frame] *= times
    pulse = pulse_of(volumes, drawn=[42, frame])
    assert [beat.ejection_fraction for beat in pulse.beats] == pytest.approx([fraction] * 3, abs=2.5)


@pytest.mark.parametrize("wobble", [-3, 3])
def test_a_wobble_before_a_tracing_changes_neither_the_figure_nor_that_beat(wobble):
    volumes = 88 + 12 * np.cos(np.arange(150) * np.pi / 20)
    volumes[19] += wobble
    pulse = pulse_of(volumes, drawn=[0, 20])
    assert pulse.heart.ejection_fraction == pytest.approx(24, abs=0.5)
    assert (pulse.beats[0].ed_volume, pulse.beats[0].es_volume) == (100, pytest.approx(76, abs=0.2))


@pytest.mark.parametrize("least", [40, 85])
def test_two_tracings_are_a_beat_in_either_order(least):
    for volumes in (np.linspace(100, least, 18), np.linspace(least, 100, 18)):
        assert pulse_of(volumes, drawn=[0, 17]).heart.ejection_fraction == 100 - least


def test_a_tracing_before_the_end_of_systole_leaves_the_figure_right_and_a_take_keeps_it(endpoint, tmp_path):
    frames, truths = zip(*phantoms.chamber(112, 0.45, 0.8, frames=100), strict=True)
    video, control = common.write_video(tmp_path / "heart.mp4", frames, fps=50), Control(endpoint)
    drawings = Drawings.of((at, truths[at].view(np.uint8)) for at in (34, 44))
    with viewing(video, fakes.fake("echo"), endpoint, tmp_path / "out", drawings=drawings):
        control.send(requests.Track(0))
        idle(control)
        until(lambda: on_screen(control, 50).objects[0].heart.limits)
        control.send(requests.Take("a4c", go_to(control, 50)))
    low, figure, high = (float(rows_of(tmp_path / "out/takes.csv")[0][f"ejection_fraction{end}"]) for end in ENDS)
    assert low < figure == pytest.approx(100 * (1 - 0.55**1.5), abs=5) and figure < high


@pytest.mark.parametrize(
    ("across", "down", "shaped"), [(40, 80, True), (80, 40, False), (60, 60, False), (15, 90, False)]
)
def test_only_a_ventricles_shape_counts(across, down, shaped):
    assert is_ventricular(np.hypot((X - 200) / across, (Y - 150) / down) < 1, None) == shaped


def test_batch_gives_the_ejection_fraction_from_a_tracing_in_mid_beat(tmp_path):
    (clips := tmp_path / "clips").mkdir()
    frames, truths = zip(*phantoms.chamber(112, 0.45, 0.8, frames=100), strict=True)
    common.write_video(clips / "heart.mp4", frames, fps=50)
    common.save(truths[42].view(np.uint8), clips / "heart.png")
    (clips / "all.csv").write_text("source,annotation,frame,spacing\nheart.mp4,heart.png,42,1.2\n")
    process = segcast("batch", clips / "all.csv", "--preset", "echo", "--record", "--out", out := tmp_path / "out")
    assert "Clip 1 of 1 is done: heart" in process.stdout
    (row,), beats = rows_of(out / "summary.csv"), rows_of(out / "clips/heart/beats.csv")
    assert float(row["ejection_fraction"]) == pytest.approx(100 * (1 - 0.55**1.5), abs=3) and row["beats"] == "2"
    assert [int(beat["ed_frame"]) for beat in beats] == pytest.approx([34, 68], abs=2) and beats[0]["unit"] == "mL"
    assert json.loads((out / "clips/heart/summary.json").read_text())["ejection_fraction"] == float(
        row["ejection_fraction"]
    )
    assert (out / "clips/heart/volume.png").exists() and (out / "clips/heart/overlay.mkv").exists()


def test_a_real_ventricle_keeps_its_size_from_beat_to_beat(segmenter, shared):
    """The clip is half a beat. Played there and back at two speeds, flow's errors do not cancel."""
    frames, truths = common.load(shared / "data/echo/0005_4CH")
    beat, noise = [*range(len(frames)), *range(len(frames) - 3, 0, -3)], np.random.default_rng(0)
    *_, result = readings.twin.play(
        segmenter, [common.noisy(frames[at], noise) for at in [*beat * 4, 0]], truths[0], 50, 99
    )
    assert (result.labels == 1).sum() / (truths[0] == 1).sum() == pytest.approx(1, abs=0.04)


def test_edges_do_not_shield_a_stray_piece_from_sam(segmenter, phantom):
    def add_stray_piece(loop, result):
        if result.frame == 2:
            tracks, mask = loop.session.present.tracks, result.labels > 0
            mask[110:125, 250:270] = True
            tracks[1] = replace(tracks[1], sdf=sdf_of(mask))

    frames = [phantom.frame(at)[0] for at in range(20)]
    *_, result = readings.twin.play(segmenter, frames, phantom.frame(0)[1], 30, 0.1, add_stray_piece)
    assert overlap(result, phantom.frame(19)[1]) > 0.985


def test_drift_is_no_area_change():
    rows = [{"frame": at, "source_time": at / 50 + 1, "area": 100 + at / 10} for at in range(500)]
    assert area_change(rows) < 7
    rows = [row | {"area": row["area"] * (0.8 + 0.2 * np.cos(row["frame"] / 8))} for row in rows]
    assert area_change(rows) == pytest.approx(40, abs=3)


@pytest.mark.parametrize("grain", [0.7, 1.5])
def test_pinholes_specks_and_a_ragged_rim_change_no_measure(grain):
    random, depth = np.random.default_rng(0), 36 - np.hypot(X - 200, Y - 150)
    ripples = cv2.GaussianBlur(random.normal(size=X.shape), (0, 0), grain)
    mask = depth + 1.5 * ripples / ripples.std() > 0
    for x, y in random.integers(-20, 20, (10, 2)):
        mask[150 + y : 154 + y, 200 + x : 204 + x] = False
    mask[20:24, 20:24] = True
    clean, rough = measure(depth > 0), measure(mask)
    for name in ("area", "perimeter", "long_axis", "mean_thickness"):
        assert getattr(rough, name) == pytest.approx(getattr(clean, name), rel=0.04), name


@pytest.mark.parametrize("seed", range(20))
def test_cleaning_goes_by_the_true_count_of_pixels_however_pieces_and_holes_nest(seed):
    random = np.random.default_rng(seed)
    mask = cv2.GaussianBlur(random.normal(size=(40, 50)), (0, 0), random.uniform(0.3, 2)) > random.uniform(-0.1, 0.1)
    gaps = cv2.connectedComponents(np.pad(np.uint8(~mask), 1, constant_values=1), connectivity=4)[1]
    pinholes = (np.bincount(gaps.ravel())[gaps] < PINHOLE * mask.sum())[1:-1, 1:-1]
    pieces = cv2.connectedComponents(np.uint8(mask | pinholes))[1]
    areas = np.bincount(pieces.ravel())[pieces] * (pieces > 0)
    assert np.array_equal(clean_mask(mask), areas >= SPECK * areas.max())


def test_a_real_hole_counts():
    ring = abs(np.hypot(X - 200, Y - 150) - 80) < 10
    assert (measure(ring).area, measure(ring).mean_thickness) == pytest.approx((ring.sum(), 20), rel=0.05)


def test_the_centre_line_and_thickness_of_a_bent_wedge(segmenter):
    radius, angle = np.hypot(0.1 * (X - 200), 0.15 * (Y - 290)), np.arctan2(0.1 * (X - 200), 0.15 * (290 - Y))
    segmenter.spacing = Spacing(0.1, 0.15)
    result = segmenter.step(np.zeros((300, 400), np.uint8), (abs(radius - 20) < 1 + angle / 2) & (abs(angle) < 0.8))
    shape = shape_of(result, 1)
    x, y = (shape.centre_line[8:-8] - (20.05, 0.15 * 290.5)).T
    assert np.hypot(x, y) == pytest.approx(20, abs=0.08) and shape.distance[-1] == pytest.approx(32, abs=0.4)
    assert shape.thickness[8:-8] == pytest.approx(2 + np.arctan2(x, -y), abs=0.15)
    assert lines.length_along(shape.outline)[-1] == pytest.approx(result.objects[0].measures.perimeter, rel=0.02)


@pytest.mark.parametrize("length", [40, 70, 130, 180])
def test_a_wide_shapes_centre_line_is_as_long_as_the_shape(length):
    wobble = 1 + 0.03 * np.sin(7 * (turns := np.linspace(0, 2 * np.pi, 300, endpoint=False)))
    outline = np.c_[length * np.cos(turns), 40 * np.sin(turns)] * wobble[:, None] + (200, 150)
    line = centre_line(cv2.fillPoly(np.zeros(X.shape, np.uint8), [np.int32(outline.round())], 1) > 0)
    assert (lines.length_along(line.points)[-1], line.thickness.max()) == pytest.approx((2 * length, 80), rel=0.06)


def test_a_lost_curve_is_found_when_its_picture_returns(segmenter):
    frames = [rgb for rgb, _ in phantoms.chamber(112, 0.5, 0.8, frames=70)]
    segmenter.step(frames[0], Mark(curve=((38, 45), (37.5, 56), (38, 66))))
    segmenter.session.present.tracks[1] = segmenter.session.present.tracks[1].restarted(None)
    *_, result = (segmenter.step(rgb, seconds=0.02) for rgb in frames[17:37])
    assert shape_of(result, 1).centre_line[:, 0].mean() == pytest.approx(38.5, abs=2)


def test_a_curve_follows_a_surface_that_bends_while_the_speckle_renews(quick):
    quick.reset()
    for index, speckle in zip(range(40), phantoms.Speckle(X.shape, 1.3, 0.7), strict=False):
        surface = 150 + index / 2 - index * np.cos((X[0] - 200) / 90) * 0.8
        rgb = phantoms.shown(60 + 150 * np.exp(-(((Y - surface) / 4) ** 2)), speckle)
        result = quick.step(rgb, None if index else Mark(curve=((80, 150), (320, 150))))
    (found,), line = result.objects, shape_of(result, 1).centre_line - 0.5
    assert abs(line[:, 1] - np.interp(line[:, 0], X[0], surface)).mean() < 1.5
    left, right = line[[0, -1], 0].round().astype(int)
    assert (left, right) == pytest.approx((80, 320), abs=20)
    true = lines.length_along(np.c_[X[0], surface][left : right + 1])[-1]
    assert (found.curve, found.measures.area, found.measures.length) == (True, 0, pytest.approx(true, rel=0.03))


LABELME = json.dumps(
    {
        "imageHeight": 240,
        "imageWidth": 320,
        "shapes": [{"label": "=needle", "shape_type": "linestrip", "points": [[40, 40], [100, 120], [200, 120]]}],
    }
)
CVAT = """<annotations><image id="0" name="frame_000000" width="320" height="240">
<polyline label="=needle" points="40,40;100,120;200,120"/></image></annotations>"""


@pytest.mark.parametrize(("name", "text"), [("a.json", LABELME), ("a.xml", CVAT)])
def test_a_polyline_is_a_curve_in_every_file(segmenter, phantom, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    played(scripted(phantom, range(2)), segmenter, drawings=read_drawings(tmp_path / name), out=tmp_path / "out")
    assert float(rows_of(tmp_path / "out/measurements.csv")[0]["length"]) == pytest.approx(200, rel=0.02)
    assert read_drawings(tmp_path / "out/masks.json").registry.kinds == {1: "curve"}
    measure_masks(tmp_path / "out", None, tmp_path / "points.csv", None, points=20)
    first, *_, last = (row for row in rows_of(tmp_path / "points.csv") if row["frame"] == "0")
    assert [float(row[key]) for row in (first, last) for key in "xy"] == pytest.approx([40, 40, 200, 120], abs=1.5)
    assert (first["name"], last["point"], last["state"], last["confidence"]) == ("'=needle", "19", "tracked", "1.0")
