"""When an object is lost, and what may be taken for it."""

import cv2
import numpy as np
import pytest

from benchmarks import common, fades, twin
from segcast import Segmenter, configs
from segcast.configs.settings import ConfidenceSettings
from segcast.phantom import Phantom
from segcast.prompters.geometry import Window, dice, sdf_of
from segcast.tracking import appearance
from segcast.tracking.confidence import judged, witnesses
from segcast.tracking.picture import Picture
from segcast.tracking.track import Request, Track
from tests.helpers import overlap

SETTINGS = ConfidenceSettings()


def test_it_takes_more_to_be_found_than_to_stay_and_a_lost_track_keeps_its_guess():
    track, states = Track((), sdf_of(np.pad(np.ones((9, 9), bool), 9))), []
    weights = dict.fromkeys(witnesses(track), 0) | {"overlap": 1}
    settings = ConfidenceSettings(lost_below=0.35, found_above=0.6, bias=0, **weights)
    for score in (0.9, 0.5, 0.3, 0.5, 0.9):
        track = judged(track.witnessed(overlap=np.log(score / (1 - score))), settings)
        states.append(track.confidence)
        assert track.sdf is not None
    assert states == pytest.approx([0.9, 0.5, 0, 0, 0.9])


@pytest.mark.parametrize("preset", ["ultrasound", "endoscope"])
@pytest.mark.parametrize(
    "doubt", ["to_annotation", "to_templates", "agreement", "brightness", "correlation", "presence", "iou"]
)
def test_no_witness_alone_loses_an_object(preset, doubt):
    track = Track((), sdf_of(np.pad(np.ones((9, 9), bool), 9))).witnessed(**{doubt: 0})
    assert judged(track, configs.load(preset).confidence).confidence > 0.5


@pytest.mark.parametrize("method", ["fused", "flow"])
def test_a_target_that_fades_is_lost_and_is_found_when_it_returns(phantom, method):
    segmenter, claims = Segmenter(track={"method": method}), []
    for index, share in enumerate([0, 0, 0.2, 0.4, 0.6, 0.8, 1, 1, 1, 1, 0, 0, 0]):
        (rgb, truth), without = phantom.frame(index % 4), phantom.frame(index % 4, hidden=True)[0]
        result = segmenter.step(
            cv2.addWeighted(rgb, 1 - share, without, share, 0), None if index else truth, seconds=0.1
        )
        claims.append(result.objects[0].confidence)
        assert result.labels.any() == (result.objects[0].state == "tracked") == (claims[-1] >= SETTINGS.lost_below)
    assert 0.8 < claims[1] < 1
    assert claims[7:10] == [0, 0, 0]
    assert overlap(result, truth) > 0.9


@pytest.mark.parametrize("second_opinion", [True, False])
def test_a_second_opinion_brings_back_a_track_that_has_learnt_something_else(phantom, second_opinion):
    segmenter = Segmenter(track={"second_opinion": second_opinion, "drawings": 0, "crop": 10})
    segmenter.step(*phantom.frame(0))
    rgb, truth = phantom.frame(1)
    picture, elsewhere = Picture(rgb, 1 / 30), np.pad(np.ones((60, 70), bool), ((10, 170), (10, 240)))
    features = segmenter.models.student.features(picture)
    drifted = segmenter.session.present.tracks[1].restarted(picture.sdf_of(elsewhere))
    for clock_s in (0, 1, 2):
        drifted = appearance.learn(drifted, features, clock_s)
    found = segmenter.models.model.measure(Request(1, picture, features, {1: drifted}, {}))[1]
    assert (dice(found.sdf > 0, picture.sdf_of(truth > 0) > 0) > 0.85) == second_opinion


def test_a_long_freeze_does_not_age_a_mask(segmenter, phantom):
    segmenter.step(*phantom.frame(0))
    segmenter.step(phantom.frame(0)[0], seconds=600)
    assert segmenter.step(phantom.frame(1)[0]).objects[0].confidence > 0.8


def test_a_lost_object_does_not_send_the_others_to_the_whole_frame(segmenter, monkeypatch):
    phantom, windows, encode = Phantom(objects=4), [], segmenter.models.model._encode
    rgb, truth = phantom.frame(0)
    segmenter.step(rgb, truth * np.isin(truth, (1, 4)))
    monkeypatch.setattr(
        segmenter.models.model, "_encode", lambda at, window: windows.append(window) or encode(at, window)
    )
    for index in range(1, 6):
        windows.clear()
        rgb, truth = phantom.frame(index)
        rgb[240:, 330:] = phantom.frame(index, hidden=True)[0][240:, 330:]
        result = segmenter.step(rgb)
    assert [found.state for found in result.objects] == ["tracked", "lost"]
    assert windows[0].width < 256 and overlap(result, truth) > 0.93


def check_lost_and_found(segmenter, script, answer_s):
    """Lost within half a second of having gone, and found within one of being whole again."""
    frames = script.frames[: script.gone.stop + round(fades.FPS * (fades.FADE_S + 1))]
    results = twin.play(segmenter, frames, script.truths[0].view(np.uint8), fades.FPS, answer_s)
    delays = fades.delays(script, {result.frame: result for result in results})
    assert -0.5 < delays["lost_s"] <= 0.5
    assert delays["found_s"] < 1


@pytest.mark.parametrize("kind", fades.KINDS)
def test_a_real_ventricle_that_fades_is_lost_within_half_a_second(segmenter, shared, kind):
    check_lost_and_found(segmenter, fades.script(shared / "data/echo/0005_4CH", kind), answer_s=0.4)


@pytest.mark.parametrize("painted", [False, True])
def test_a_lumen_that_is_as_bright_as_its_wall_is_in_doubt_unless_colour_hides_it(segmenter, phantom, painted):
    (rgb, truth), student = phantom.frame(0), segmenter.models.student
    drawn, filled = Picture(rgb), phantom.frame(0, hidden=True)[0]
    track = appearance.learn(Track(sdf=drawn.sdf_of(truth > 0)), student.features(drawn), 0)
    filled[(truth > 0) & painted] = 255, 130, 130
    said = [witnesses(appearance.examine(track, student.features(p))) for p in (drawn, Picture(filled, overlays=True))]
    assert said[0]["brightness"] == 0
    assert said[1]["brightness"] > -0.05 if painted else said[1]["brightness"] < -0.3


@pytest.mark.parametrize(
    ("clip", "kind"),
    [
        ("09", "local"),
        ("15", "local"),
        ("15", "other"),
        pytest.param("12", "local", marks=pytest.mark.xfail(reason="A bright mound comes in where the polyp was")),
    ],
)
def test_a_real_polyp_that_fades_is_lost_within_half_a_second(shared, clip, kind):
    segmenter = Segmenter(configs.load("endoscope", live=True))
    check_lost_and_found(segmenter, fades.script(shared / "data/polyp" / clip, kind), answer_s=0.15)


@pytest.mark.parametrize("answer_s", [0, 0.3])
def test_a_real_twin_that_was_in_view_all_along_is_never_taken_for_it(segmenter, shared, answer_s):
    frames, truths = common.load(shared / "data/echo/0001_2CH")
    order, box = common.there_and_back(len(frames)), Window.around(truths[0]).grown(20, truths[0].shape).slices
    shown = []
    for index in range(36):
        half = frames[order[2 * index % len(order)]][box]
        shown.append(np.hstack([half * (not 8 <= index < 28), half]))
    marked = np.pad(truths[0][box] == 1, ((0, 0), (0, half.shape[1])))
    results = list(twin.play(segmenter, shown, marked.view(np.uint8), 10, answer_s))
    assert not any(result.labels[:, half.shape[1] :].any() for result in results)
    assert {result.objects[0].state for result in results[9:28]} == {"lost"}
    assert dice(results[-1].labels > 0, marked) > 0.8
