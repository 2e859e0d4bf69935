"""The student in the real-time loop, and runs that show SAM only some frames."""

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file

from benchmarks import common, twin
from segcast import Segmenter, configs
from segcast.configs.settings import STUDENT, STUDENT_SIZE
from segcast.engine import mobilenet, probe, weights
from segcast.engine.stage import Eager
from segcast.phantom import Phantom
from segcast.prompters.geometry import dice, sdf_to_mask
from segcast.tracking import student
from segcast.tracking.picture import Picture
from tests.helpers import drawn, overlap, played, scripted


def test_the_network_gives_timms_features():
    theirs = timm.create_model("mobilenetv3_large_100", features_only=True).eval()
    theirs.load_state_dict(load_file(weights.fetch(STUDENT) / "model.safetensors"), strict=False)
    ours, rgb = mobilenet.load().module, torch.from_numpy(Phantom(STUDENT_SIZE).frame(0)[0])[None].float()
    for level, true in zip(ours(rgb)[1:], theirs(ours.normalise(rgb))[:4], strict=True):
        torch.testing.assert_close(level.movedim(3, 1)[:, -true.shape[1] :], true, atol=1e-3, rtol=1e-3)


def test_a_head_can_take_one_hue_from_between_two_others(segmenter):
    hues = np.array([(200, 60, 60), (200, 110, 60), (200, 160, 60)], np.uint8)
    first, later = (np.random.default_rng(seed).integers(0, 3, (8, 10)).repeat(32, 0).repeat(32, 1) for seed in (0, 1))
    marked, see = Picture(hues[first]), segmenter.models.student.features
    head = student.train(None, see(marked), marked.sdf_of(first == 1))
    assert dice(see(Picture(hues[later])).response(head.weights) > 0, later[::2, ::2] == 1) > 0.97


def test_a_wrong_engine_for_it_is_refused():
    class Wrong(Eager):
        def compile(self, stage, objects):
            return lambda pixels: stage.module(pixels.flip(1))

    with pytest.raises(ArithmeticError, match="student stage is"):
        probe.check_extractor(stage := mobilenet.load(), Wrong().compile(stage, 1), Wrong())


@pytest.mark.parametrize("preset", ["ultrasound", "endoscope", "surgery", "oralsam"])
def test_download_fetches_its_weights(preset):
    assert STUDENT in configs.load(preset).models


def test_one_lesson_is_enough_to_redraw_a_mask_that_has_slipped(segmenter, phantom):
    (first, marked), (later, truth) = phantom.frame(0), phantom.frame(15)
    head = student.train(None, segmenter.models.student.features(Picture(first)), Picture(first).sdf_of(marked > 0))
    slipped = Picture(later).sdf_of(np.roll(truth > 0, 12, 1))
    response = segmenter.models.student.features(Picture(later)).response(head.weights)
    (score,) = student.scores([response], [student.expected_distances(slipped, None)])
    assert dice(slipped > 0, truth > 0) < 0.85 < 0.93 < dice(sdf_to_mask(score, truth.shape), truth > 0)


def test_no_seam_opens_between_objects_that_touch():
    unsure = np.full(student.GRID, -0.25, np.float32)
    on_the_outline = np.zeros(student.GRID, np.float32)
    assert student.scores([unsure], [on_the_outline])[0].max() < 0
    assert student.scores([unsure, unsure - 0.1], [on_the_outline] * 2)[0].min() > 0


def test_sam_sees_every_nth_frame_and_each_that_is_marked(phantom):
    segmenter = Segmenter(model={"every": 4})
    keys = drawn(phantom.frame(0)[1])
    results = played(scripted(phantom, range(10)), segmenter, drawings=keys)
    assert [result.model_frame for result in results] == [0, 0, 0, 0, 4, 4, 4, 4, 8, 8]
    assert min(overlap(result, phantom.frame(result.frame)[1]) for result in results) > 0.95

    segmenter.reset()
    steps = [segmenter.step(*phantom.frame(index)[: 2 if index in (0, 2) else 1]) for index in range(8)]
    assert [result.model_frame for result in steps] == [0, 0, 2, 2, 2, 2, 6, 6]


def test_a_fast_runner_is_followed_with_late_answers_only_thanks_to_the_student(shared):
    frames, truths = common.load(shared / "data/davis/parkour")
    scores = {}
    for trust in (0, configs.load("endoscope").track.student_trust):
        segmenter = Segmenter("endoscope", track={"student_trust": trust})
        results = twin.play(segmenter, frames[:50], truths[0], fps=24, answer_s=0.3)
        scores[bool(trust)] = np.mean([overlap(result, truths[result.frame]) for result in results])
    assert scores[False] + 0.1 < 0.85 < scores[True]
