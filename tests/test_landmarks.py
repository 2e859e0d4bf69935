"""Landmarks, and a layer's thickness from one."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from benchmarks import common, landmarks, layers, phantoms, twin
from segcast import Control, InputError, Mark, Result, Rle, Segmenter, Spacing, shape_of
from segcast.configs import values
from segcast.formats.annotations import read_drawings
from segcast.measures.sections import with_sections
from segcast.project.drawings import Drawings, PlacedCaliper
from segcast.project.results import measured
from segcast.prompters import edges, lines
from segcast.prompters.centre_lines import centre_line
from segcast.prompters.geometry import sdf_of
from segcast.study.exchange import export_clip
from segcast.study.measuring import measure_masks
from segcast.tracking.edits import Resume
from segcast.tracking.picture import Picture
from segcast.tracking.track import Keyframe
from segcast.tracking.tracker import NewFrame, Tracker
from segcast.wire import Object, requests
from tests import fakes
from tests.helpers import go_to, idle, on_screen, rows_of, segcast, viewing
from tests.scans import sliding, tissue

Y, X = np.mgrid[:300, :400]
WEDGE = (abs(Y - 150) < 0.1 * (X - 50)) & (X < 350)
TURNS = [lambda image: image, np.fliplr, np.transpose, lambda image: np.flipud(image.T)]


def readings(mask, *dots, at=(1, 2, 3)):
    objects = [Object(2 + n, "", "tracked", 1, Rle.of(dot), landmark=True) for n, dot in enumerate(dots)]
    objects = Object(1, "", "tracked", 1, Rle.of(mask)), *objects
    result = measured(Result(run="", frame=0, size=mask.shape, captured_at=0, objects=objects), Spacing(0.03, 0.03))
    return [s.reading and s.reading.thickness for s in with_sections(result, at).objects[0].thickness_at]


@pytest.mark.parametrize("turn", TURNS)
def test_a_wedge_reads_the_same_whichever_way_it_faces(turn):
    near, far = lines.dot((50, 150), X.shape), lines.dot((390, 20), X.shape)
    found = readings(turn(WEDGE).copy(), turn(far).copy(), turn(near).copy(), at=(1, 3, 8.9, 9.5))
    assert found == [pytest.approx(0.2 * mm, abs=0.04) for mm in (1, 3, 8.9)] + [None]


def test_the_landmarks_own_place_is_read_and_one_in_the_middle_gives_no_direction():
    assert readings(WEDGE, lines.dot((351, 150), X.shape), at=(0,)) == [pytest.approx(1.8, abs=0.04)]
    assert readings(WEDGE, lines.dot((200, 150), X.shape), at=(0, 1)) == [pytest.approx(0.9, abs=0.04), None]


def test_there_is_no_reading_while_a_landmark_is_lost():
    assert readings(WEDGE, lines.dot((390, 20), X.shape), X < 0) == [None] * 3


@pytest.mark.parametrize("slant", [0, 0.6])
def test_a_layer_that_is_cut_off_keeps_its_thickness_up_to_the_cut(slant):
    line = centre_line(mask := (abs(Y - 150) < 40.5) & (abs(X - 200) < 150 + slant * (Y - 150)))
    assert line.thickness == pytest.approx(81, abs=1.5)
    assert cv2.dilate(mask.view(np.uint8), None)[tuple(line.points.round().astype(int).T[::-1])].all()


def test_a_ring_is_measured_across_its_wall():
    ring = abs(np.hypot(X - 200, Y - 150) - 110) < 0.35 / 0.03
    assert 0.03 * centre_line(ring).thickness == pytest.approx(0.7, abs=0.03)
    assert readings(ring, lines.dot((200, 40), X.shape), at=(1, 30)) == pytest.approx([0.7] * 2, abs=0.03)


def test_the_real_muscle_is_as_thick_at_the_scans_edge_as_its_observers_say(shared):
    thickness = centre_line(common.load(shared / "data/muscle/jumping")[1][0] > 0).thickness
    assert 0.087 * thickness[0] == pytest.approx(19.0, abs=0.3)


@pytest.mark.parametrize(
    "layer",
    [
        phantoms.Layer(0.8, 1.5, levels=layers.TISSUES["on bone"], grain_px=3),
        phantoms.Layer(2, 0.7, levels=layers.TISSUES["on shadow"], lasting=0, mirrored=True),
    ],
)
def test_a_layer_is_followed_as_its_thickness_changes_with_no_motion(segmenter, layer):
    assert layers.layer_errors(segmenter, layer, live=True, count=40).max() < 0.1


def test_a_layer_that_swells_in_one_place_is_followed_there(fake):
    truths = [
        (abs(X - 200) < 170) & (Y >= 120) & (150 + at / 2 * np.exp(-(((X - 200) / 50) ** 2)) > Y) for at in range(30)
    ]
    frames = [
        phantoms.shown(np.where(truth, 55, 130), s)
        for truth, s in zip(truths, phantoms.Speckle(X.shape, 1.2, 0.5), strict=False)
    ]
    found = twin.play(fake, frames, truths[0].view(np.uint8), 30, 0.2)[-1].labels
    assert found[:, [60, 200]].sum(0) == pytest.approx(truths[-1][:, [60, 200]].sum(0), abs=3.3)


def test_a_landmark_is_followed_is_lost_and_is_found_again_elsewhere():
    segmenter, (frames, _) = Segmenter(), sliding(12)
    frames[6:9] = [np.zeros_like(frames[0])] * 3
    found = [segmenter.step(rgb, None if at else Mark(point=(130.3, 95))).objects[0] for at, rgb in enumerate(frames)]
    step = np.subtract(found[1].points[0], found[0].points[0])
    assert [one.state for one in found] == ["tracked"] * 6 + ["lost"] * 3 + ["tracked"] * 3
    assert step[0] > 1 and found[11].points[0] == pytest.approx((130.3, 95) + 11 * step.round(), abs=1)
    assert (found[0].kind, found[0].measures.centroid_x) == ("landmark", pytest.approx(130.8, abs=0.3))


def places(segmenter, frames, point):
    """Of a landmark that is drawn on the first frame. They are NaN while it is lost."""
    segmenter.reset()
    found = [segmenter.step(rgb, None if at else Mark(point=point)).objects[0] for at, rgb in enumerate(frames)]
    return np.array([one.points[0] if one.points else (np.nan, np.nan) for one in found])


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_landmark_is_not_found_in_other_tissue_and_is_back_within_three_frames_of_its_own(segmenter, seed):
    frames = sliding(14)[0]
    frames[4:9] = [np.roll(tissue(seed=seed), at, 1) for at in range(5)]
    found = places(segmenter, frames, (140, 100))
    assert np.isnan(found[4:9]).all()
    assert found[11:] == pytest.approx(np.array([(151, 100), (152, 100), (153, 100)]), abs=1.5)


def test_a_landmark_that_has_left_the_picture_is_lost_until_it_comes_back(segmenter):
    order = np.array([*common.there_and_back(30), 0])
    frames, truth = sliding(30, step_px=4)[0], 260 + 4 * order
    x = places(segmenter, [frames[at] for at in order], (260, 100))[:, 0]
    assert np.isnan(x[truth > 330]).all() and x[truth < 290] == pytest.approx(truth[truth < 290], abs=2)


def test_a_landmark_follows_a_jump(segmenter):
    found = places(segmenter, sliding(4, step_px=45)[0], (140, 100))
    assert found == pytest.approx(np.array([(140 + 45 * at, 100) for at in range(4)]), abs=1.5)


def test_a_landmark_that_was_hidden_through_a_flip_is_found_on_the_other_side(segmenter):
    frames = sliding(16)[0]
    for rgb in frames[4:10]:
        rgb[60:140, 105:185] = 0
    found = places(segmenter, [*frames[:7], *map(np.fliplr, frames[7:])], (140, 100))
    assert np.isnan(found[5:10]).all() and found[15] == pytest.approx((319 - 155, 100), abs=1.5)


def test_a_landmark_that_has_strayed_is_put_back_when_its_scene_returns(fake):
    tracker, pictures = Tracker(fake.models.student, fake.settings), map(Picture, sliding(2)[0], (0, 0.1))
    drawn, strayed = (lines.dot(np.array(point), (240, 320)) for point in ((140, 100), (230, 170)))
    tracker.step(NewFrame(first := next(pictures), 0), [(1, Keyframe(first, drawn, "landmark")), (1, Resume(strayed))])
    tracker.step(NewFrame(next(pictures), 1))
    assert tracker.present.tracks[1].points[0] == pytest.approx((141, 100), abs=1.5)


@pytest.mark.parametrize("clip", ["echo/0012_4CH", "carotid/0026"])
def test_real_landmarks_come_back_after_an_undo_or_an_interruption_and_nowhere_else(fake, shared, clip):
    feed = landmarks.played(shared / "data" / clip)
    plain, *runs = (np.array([*landmarks.errors(fake, feed, event, tissue())]) for event in landmarks.EVENTS[:4])
    for errors in runs:
        assert (errors > landmarks.FAR).mean() <= (plain > landmarks.FAR).mean()
        assert (errors < landmarks.NEAR).mean() > 0.8 * (plain < landmarks.NEAR).mean() > 0.3


@pytest.mark.parametrize("point", [(0, 0), (0, 7.4), (399, 298.6), (200.5, 100.5)])
def test_a_landmark_keeps_its_place_at_the_pictures_edge(point):
    assert lines.place_of(lines.dot(np.array(point), X.shape)) == pytest.approx(point, abs=0.5)


def shapes(*listed):
    named = [{"label": label, "shape_type": kind, "points": points} for label, kind, points in listed]
    return json.dumps({"imageHeight": 480, "imageWidth": 640, "shapes": named})


def test_points_get_the_last_ids_and_take_no_pixels(tmp_path):
    points = [("margin", "point", [[20, 20]]), ("margin", "point", [[50, 20]])]
    (tmp_path / "a.json").write_text(shapes(*points, ("gum", "rectangle", [[10, 10], [90, 30]])))
    (tmp_path / "a.xml").write_text(
        """<annotations><image id="0" name="frame_000000" width="640" height="480"><points label="margin"
        points="20,20;50,20"/><box label="gum" xtl="10" ytl="10" xbr="90" ybr="30"/></image></annotations>"""
    )
    for drawings in map(read_drawings, (tmp_path / "a.json", tmp_path / "a.xml")):
        assert drawings.registry.names == {1: "gum", 2: "margin", 3: "margin 2"}
        assert drawings.registry.kinds == {2: "landmark", 3: "landmark"} and drawings.masks(0)[1].sum() == 1600


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A folder with a clip of a layer of 1 mm, which is drawn with its margin."""
    clips = tmp_path_factory.mktemp("clips")
    frames, truths, margins = zip(*phantoms.Layer(1, 1).frames(8), strict=True)
    common.write_video(clips / "gum.mp4", frames)
    outline = (edges.outline(sdf_of(truths[0]))[0] + 0.5).tolist()
    (clips / "gum.json").write_text(shapes(("=gum", "polygon", outline), ("margin", "point", [margins[0]])))
    (clips / "all.csv").write_text("source,annotation,spacing\ngum.mp4,gum.json,0.03\n")
    return clips


def test_a_batch_gives_each_clips_thickness_and_shows_where(study, tmp_path):
    out = tmp_path / "out"
    segcast("batch", study / "all.csv", "--at", "1,2.5", "--out", out)
    layer, landmark = rows_of(out / "summary.csv")
    assert [float(layer[f"thickness_at_{mm}"]) for mm in ("1", "2.5")] == pytest.approx([1, 1], abs=0.06)
    assert float(layer["thickness_at_1_spread"]) < 0.05 and landmark["thickness_at_1"] == ""
    assert float(landmark["path_length"]) == pytest.approx(0.25, abs=0.12)
    assert (out / "clips/gum/thickness.png").exists() and (out / "clips/gum/lines.png").exists()
    rows = rows_of(out / "clips/gum/measurements.csv")
    export_clip(str(study / "gum.mp4"), out / "clips/gum", tmp_path / "slicer", None)
    for number, masks in enumerate((out / "clips/gum", tmp_path / "slicer/clip.seg.nrrd")):
        measure_masks(masks, None, again := tmp_path / f"{number}.csv", None, at=(2.5,))
        pairs = zip(rows[::2], rows_of(again)[::2], strict=True)
        assert all(abs(float(old["thickness_at_2.5"]) - float(new["thickness_at_2.5"])) < 0.02 for old, new in pairs)
    assert "kept" in segcast("batch", study / "all.csv", "--at", "4", "--out", out).stdout
    segcast("batch", study / "all.csv", "--out", out)
    for table in (out / "summary.csv", out / "clips/gum/measurements.csv"):
        assert float(rows_of(table)[0]["thickness_at_4"]) == pytest.approx(1, abs=0.06)
    assert rows_of(out / "summary.csv")[0]["thickness_at_4_frames"] == "8"
    measure_masks(out, None, tmp_path / "all.csv", None)
    assert rows_of(tmp_path / "all.csv") == [
        {"clip": "gum"} | row for row in rows_of(out / "clips/gum/measurements.csv")
    ]


def test_a_slip_is_undone_and_a_take_keeps_the_thickness_after_reopening(study, endpoint, tmp_path):
    video, out, control, fake = study / "gum.mp4", tmp_path / "out", Control(endpoint), fakes.fake(at=(1,))
    drawings = read_drawings(study / "gum.json")
    with viewing(video, fake, endpoint, out, drawings=drawings, spacing=Spacing(0.03, 0.03)):
        control.send(requests.Track(0))
        idle(control)
        before = on_screen(control, 5).objects
        control.send(requests.Correct(go_to(control, 5), Mark(2, point=(220, 220))))
        assert on_screen(control, 5).objects[0].thickness_at[0].reading.start[0] > 240
        control.send(requests.Undo())
        idle(control)
    with viewing(video, fake, endpoint, out):
        assert on_screen(control, 5).objects == before
        control.send(requests.Take("first", go_to(control, 5)))
    taken = float(rows_of(out / "takes.csv")[0]["thickness_at_1"])
    assert taken == before[0].thickness_at[0].reading.thickness == pytest.approx(1, abs=0.08)
    with viewing(video, fakes.fake(at=(2,)), endpoint, out):
        control.send(requests.Annotate(go_to(control, 0), (Mark(point=(90, 40)),)))
        control.send(requests.Take("second", go_to(control, 0)))
    assert [row["thickness_at_1"] for row in rows_of(out / "takes.csv") if row["take"] == "second"] == [""]


def test_distances_need_a_landmark(study, tmp_path):
    (tmp_path / "a.json").write_text(shapes(("gum", "rectangle", [[10, 10], [90, 30]])))
    with pytest.raises(InputError, match="no landmark"):
        measure_masks(tmp_path / "a.json", None, tmp_path / "a.csv", None, at=(1,))


@pytest.mark.parametrize("text", ["0.5,1,2", "0,5; 1; 2", "0.5 mm, 1 mm, 2 mm", "0.5 1 2 2"])
def test_distances_are_read_as_people_type_them(text):
    assert values.distances(text) == (0.5, 1, 2)


@pytest.mark.parametrize("text", ["1-3", "nan", ",".join(map(str, range(17)))])
def test_bad_distances_are_refused(text):
    with pytest.raises(InputError, match="such as 1,2,3"):
        values.distances(text)


def test_a_caliper_is_on_its_own_tissue_after_five_beats(fake, shared):
    frames, truths = common.load(shared / "data/echo/0003_4CH")
    beat, noise = [*range(len(frames)), *range(len(frames) - 3, 0, -3)], np.random.default_rng(0)
    x, y = np.argwhere(truths[0] == 1).mean(0)[::-1]
    drawings = replace(Drawings.of([(0, truths[0])]), calipers={1: PlacedCaliper(0, (x - 60, y), (x + 60, y))})
    first, *_, last = twin.play(fake, [common.noisy(frames[at], noise) for at in [*beat * 5, 0]], drawings, 50, 99)
    assert last.objects[0].caliper.start == pytest.approx(first.objects[0].caliper.start, abs=4)


def test_a_real_tongue_grows_no_spike_and_its_table_has_the_trackers_points(fake, shared):
    clip = shared / "data/tongue/Ultrax_TD_001"
    results = twin.play(fake, common.load(clip)[0][:430], read_drawings(clip / "first.json"), 121, 0.2)
    for result in results:
        angles = np.unwrap(np.arctan2(*np.diff(line := shape_of(result, 1).centre_line, axis=0).T))
        assert abs(angles[4:] - angles[:-4]).max() < np.radians(60)
        assert line == pytest.approx(lines.resample(np.add(result.objects[0].points, 0.5), len(line)))
    assert len(shape_of(results[-1], 1, 20).centre_line) == 20
