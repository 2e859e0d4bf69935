"""Track mode through the public API, on real weights."""

import numpy as np
import pytest

from benchmarks import common
from segcast import InputError, Mark, Remove, Segmenter
from segcast.modes.track.predictions import without_specks
from segcast.phantom import Phantom
from segcast.prompters.geometry import Window, dice
from segcast.tracking.picture import Picture
from segcast.tracking.track import Keyframe
from segcast.tracking.tracker import Budget, NewFrame
from tests.helpers import overlap


def test_follows_the_phantom(segmenter, phantom):
    rgb, labels = phantom.frame(0)
    assert np.array_equal(segmenter.step(rgb, annotation=labels).labels, labels)
    for index in range(2, 16, 2):
        rgb, truth = phantom.frame(index)
        result = segmenter.step(rgb)
        assert overlap(result, truth) > 0.95
    assert (result.frame, result.model_frame, result.objects[0].state) == (7, 7, "tracked")


def test_objects_come_and_go_and_the_others_are_unharmed(segmenter):
    phantom = Phantom((240, 320), objects=2)
    for index in range(9):
        rgb, truth = phantom.frame(index)
        edits = {0: (truth == 1) * 7, 3: (truth == 2) * 3, 6: Remove(7)}
        result = segmenter.step(rgb, edits.get(index))
        expected = {7: 1} if index < 3 else {3: 2, 7: 1} if index < 6 else {3: 2}
        assert [found.id for found in result.objects] == list(expected)
        assert all(dice(result.labels == label, truth == true) > 0.92 for label, true in expected.items())


@pytest.mark.parametrize("objects", [1, 4, 16])
def test_one_encoding_and_one_decoding_a_frame(segmenter, monkeypatch, objects):
    phantom, calls = Phantom(objects=objects), []
    segmenter.step(*phantom.frame(0))
    for name in ("encode", "decode"):
        real = segmenter.models.sam.runners[name]
        monkeypatch.setitem(
            segmenter.models.sam.runners, name, lambda *x, real=real: calls.append(len(x[-1])) or real(*x)
        )
    rgb, truth = phantom.frame(1)
    result = segmenter.step(rgb)
    assert calls == [1, objects]
    assert min(overlap(result, truth, label) for label in range(1, objects + 1)) > 0.9


def test_black_then_noise_is_lost_and_the_object_is_found_again_elsewhere(segmenter):
    phantom, random = Phantom(), np.random.default_rng(0)
    segmenter.step(*phantom.frame(0))
    noise = [random.integers(0, 255, (480, 640, 3), np.uint8) for _ in range(3)]
    for rgb in [np.zeros((480, 640, 3), np.uint8)] * 2 + noise:
        result = segmenter.step(rgb)
        assert (result.objects[0].state, result.objects[0].confidence, result.labels.any()) == ("lost", 0, False)
    for index in (20, 21):
        rgb, truth = phantom.frame(index, shift=(80, 0))
        result = segmenter.step(rgb)
    assert overlap(result, truth) > 0.9


def test_a_look_alike_is_not_taken_for_a_vanished_object(segmenter):
    phantom = Phantom(objects=2)
    rgb, truth = phantom.frame(0)
    segmenter.step(rgb, truth == 1)
    for index in range(1, 7):
        rgb = phantom.frame(index)[0]
        rgb[:, :330] = phantom.frame(index, hidden=True)[0][:, :330]
        result = segmenter.step(rgb)
        assert not result.labels[:, 330:].any() and result.objects[0].confidence <= (0.4 if index == 1 else 0)


def test_a_speck_is_dropped_and_an_expected_second_part_is_kept():
    mask, expected = np.zeros((2, 60, 60), bool)
    mask[5:30, 5:30] = mask[40:43, 40:43] = mask[55:57, 5:7] = True
    expected[5:30, 5:30] = expected[41:44, 41:44] = True
    cleaned = without_specks(mask, expected)
    assert cleaned[10, 10] and cleaned[41, 41] and not cleaned[55, 5]


def test_a_label_in_two_parts_keeps_both(segmenter):
    phantom = Phantom((240, 320), objects=2)
    for index in range(4):
        rgb, truth = phantom.frame(index)
        result = segmenter.step(rgb, None if index else truth > 0)
    assert dice(result.labels == 1, truth > 0) > 0.93


def test_a_corner_of_a_repeated_frame_stays_where_it_is(segmenter):
    rgb, mask = Phantom((720, 1280)).frame(0)[0], np.zeros((720, 1280), np.uint8)
    mask[-61:, -95:] = 1
    segmenter.step(rgb, mask)
    for _ in range(3):
        assert np.array_equal(segmenter.step(rgb).labels, mask)


def test_sams_memory_goes_by_time_and_not_by_answers(segmenter, phantom):
    for index in range(12):
        segmenter.step(phantom.frame(index)[0], None if index else phantom.frame(0)[1], seconds=0.1)
    times = [clock_s for clock_s, _ in segmenter.session.present.tracks[1].appearance.memory.working]
    assert times == pytest.approx([1.1, 0.8, 0.5, 0.2])


def test_a_frozen_frame_does_not_creep(segmenter, phantom):
    segmenter.step(*phantom.frame(0))
    masks = [segmenter.step(phantom.frame(3)[0]).labels for _ in range(5)]
    assert all(np.array_equal(mask, masks[0]) for mask in masks)


def test_a_reference_picture_stands_in_for_the_first_frame(segmenter, phantom):
    (reference, labels), (rgb, truth) = phantom.frame(0), phantom.frame(12)
    assert overlap(segmenter.step(rgb, labels, reference=reference), truth) > 0.93


def test_a_change_of_frame_size_is_survived(segmenter, phantom):
    segmenter.step(*phantom.frame(0))
    rgb, truth = (array.repeat(2, 0).repeat(2, 1) for array in phantom.frame(1))
    assert overlap(segmenter.step(rgb), truth) > 0.93


@pytest.mark.parametrize("how", ["box", "click"])
def test_a_box_or_a_click_marks_an_object(segmenter, phantom, how):
    rgb, truth = phantom.frame(0)
    x, y, width, height = Window.around(truth)
    mark = Mark(1, "cyst", box=(x, y, x + width, y + height)) if how == "box" else Mark(1, "cyst", inside=((160, 120),))
    result = segmenter.step(rgb, mark)
    assert overlap(result, truth) > 0.9
    assert result.objects[0].name == "cyst"


def test_a_late_measurement_is_carried_to_the_present(segmenter, phantom):
    segmenter.step(*phantom.frame(0))
    tracker, frames = (
        segmenter.session.tracker,
        [NewFrame(Picture(phantom.frame(at)[0], at / 30), at) for at in range(12)],
    )
    measurements = segmenter.models.model.measure(request := tracker.step(frames[1], budget=Budget(model_every=1))[1])
    for frame in frames[2:]:
        tracker.step(frame)
    tracked, truth = tracker.step(measurements=measurements)[0], phantom.frame(11)[1] > 0
    assert tracked.model_frame == 1
    assert dice(measurements[1].sdf > 0, truth) < 0.9 < 0.95 < dice(tracked.labels > 0, truth)
    assert tracked.tracks[1].age_s > request.tracks[1].corrected(measurements[1]).age_s


def test_an_edit_voids_the_measurement_of_its_own_object_and_of_no_other(segmenter):
    two = Phantom((240, 320), 2)
    segmenter.step(*two.frame(0))
    tracker, frame = segmenter.session.tracker, NewFrame(Picture(two.frame(1)[0], 1), 1)
    measurements = segmenter.models.model.measure(tracker.step(frame, budget=Budget(model_every=1))[1])
    corrected = np.roll(two.frame(1)[1] == 1, 90, 0)
    tracked, _ = tracker.step(changes=[(1, Keyframe(frame.picture, corrected))], measurements=measurements)
    assert np.array_equal(tracked.labels == 1, corrected)
    assert tracked.model_frame == 1 and tracked.tracks[2].appearance is measurements[2].appearance


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (np.ones((10, 10), np.uint8), "is 10x10, but its picture is 320x240"),
        (np.zeros((240, 320), np.uint8), "marks no object"),
        (np.arange(240 * 320).reshape(240, 320) % 200, "limit is 32"),
        (Remove(9), "no object 9"),
        (Mark(1), "needs a mask, a curve, a point, a box or a click"),
        (Mark(1, inside=((900, 5),)), "outside the 320x240 frame"),
        (Mark(255, inside=((5, 5),)), "outside 1 to 254"),
    ],
)
def test_a_bad_annotation_is_refused_and_changes_nothing(segmenter, phantom, annotation, cause):
    with pytest.raises(InputError, match=cause):
        segmenter.step(phantom.frame(0)[0], annotation)
    assert segmenter.step(phantom.frame(0)[0]).frame == 0


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), "0.2", None])
def test_a_bad_time_between_frames_is_refused(segmenter, phantom, seconds):
    with pytest.raises(InputError, match="a number of seconds above 0"):
        segmenter.step(*phantom.frame(0), seconds=seconds)


def test_fitting_is_repeatable_and_changes_the_answer(phantom):
    segmenter, runs = Segmenter(fit={"steps": 6, "views": 2, "least_gain": -1}), []
    for _ in range(2):
        segmenter.reset()
        segmenter.step(*phantom.frame(0))
        runs.append((*segmenter.session.tracker.adapters.values(), segmenter.step(phantom.frame(5)[0])))
    assert np.array_equal(runs[0][0], runs[1][0]) and runs[0][0][:, -256:].any()
    assert runs[0][1].objects == runs[1][1].objects
    assert overlap(runs[0][1], phantom.frame(5)[1]) > 0.95


def test_the_papers_method_on_the_first_sam(phantom):
    segmenter = Segmenter("oralsam", fit={"steps": 2, "views": 2})
    segmenter.step(*phantom.frame(0))
    rgb, truth = phantom.frame(6)
    assert overlap(segmenter.step(rgb), truth) > 0.85


@pytest.mark.parametrize(("name", "floor"), [("echo/0001_2CH", 0.92), ("carotid/0032", 0.93)])
def test_real_recordings(segmenter, shared, name, floor):
    frames, truths = common.load(shared / "data" / name)
    scores = [overlap(segmenter.step(rgb, None if i else truths[0]), truths[i]) for i, rgb in enumerate(frames)]
    assert np.mean(scores[1:]) > floor
