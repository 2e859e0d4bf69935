"""The rules for fusing, losing and finding, each on one answer that is written out."""

from dataclasses import replace

import numpy as np
import pytest

from segcast.configs.settings import ConfidenceSettings
from segcast.engine.sam import Candidates
from segcast.modes.track.predictions import predictions
from segcast.phantom import Phantom
from segcast.prompters.geometry import Window, dice, sdf_of
from segcast.tracking import appearance, distractors, fusion
from segcast.tracking.confidence import judged
from segcast.tracking.picture import Picture
from segcast.tracking.track import Keyframe, Track

RGB, LABELS = Phantom((240, 320)).frame(0)
MASK = LABELS == 1
CORNER = np.pad(np.ones((50, 60), bool), ((0, 190), (0, 260)))


@pytest.fixture
def features(segmenter):
    return segmenter.models.student.features(Picture(RGB))


@pytest.fixture
def track(features):
    keyframe = Keyframe(Picture(RGB), MASK)
    return appearance.learn(Track((keyframe,), keyframe.sdf), features, 0)


def prediction(mask, iou=0.9, presence=8.0, prompted=False):
    return fusion.Prediction(sdf_of(mask), iou, presence, None, prompted)


def fused(track, features, *answer, **how):
    def judge(candidate):
        return judged(appearance.examine(candidate, features), ConfidenceSettings())

    return fusion.fuse(track, prediction(*answer, **how), features, 1, judge)


def shift_px(track):
    return np.argwhere(track.sdf > 0).mean(0)[1] - np.argwhere(MASK).mean(0)[1]


def test_sam_has_more_weight_the_rougher_flows_way_was_and_the_surer_it_is(track, features):
    def shift(error_px, iou):
        return shift_px(fused(replace(track, error_px=error_px, age_s=1), features, np.roll(MASK, 8, 1), iou))

    assert shift(0, 0.9) == pytest.approx(0, abs=0.2) and shift(50, 0.9) == pytest.approx(8, abs=0.5)
    assert shift(2, 0.7) < shift(2, 0.9) < 7.5


def test_masks_that_do_not_overlap_are_never_mixed(track, features):
    kept = fused(track, features, CORNER)
    assert kept.sdf is track.sdf and kept.appearance.memory.misses == 1
    smeared = appearance.examine(replace(track, sdf=sdf_of(CORNER), error_px=50), features)
    assert dice(fused(smeared, features, MASK).sdf > 0, MASK) > 0.99


def test_an_object_that_sam_keeps_missing_is_doubted_and_nothing_is_forgotten(track, features):
    missed, scores = track, []
    for _ in range(6):
        scores.append((missed := fused(missed, features, MASK, iou=0.1, presence=-3)).score)
    assert scores == sorted(scores, reverse=True) and scores[-1] < fused(track, features, MASK).score - 0.15
    assert missed.sdf is track.sdf and missed.appearance[:2] == track.appearance[:2]


def test_sams_surest_candidate_is_taken_without_its_specks():
    def bar(width_px):
        return np.pad(np.ones((40, width_px), bool), ((28, 28), (8, 88 - width_px)))

    speckled = bar(40) | np.pad(np.ones((4, 4), bool), (2, 90))
    logits = np.stack([*map(sdf_of, (bar(80), bar(80), speckled, bar(4)))])
    answer = Candidates(logits, np.array([0.99, 0.8, 0.85, 0.1]), 8.0, range(4))
    (found,) = predictions([answer], [None], Window.whole((96, 96)), (96, 96), 0)
    assert np.array_equal(found.sdf > 0, bar(40))


def test_a_prompted_answer_does_not_vouch_for_presence(track, features):
    doubted = fused(track, features, MASK, presence=0.5)
    assert fused(doubted, features, MASK, prompted=True).evidence.presence == 0.5
    assert fused(doubted, features, MASK).evidence.presence == 8


@pytest.mark.parametrize(("mask", "iou", "found"), [(MASK, 0.9, True), (MASK, 0.4, False), (CORNER, 0.99, False)])
def test_a_lost_object_is_found_only_by_a_sure_answer_that_resembles_it(track, features, mask, iou, found):
    assert bool(fused(replace(track.restarted(None), lost=True), features, mask, iou).confidence) == found


def test_what_stood_beside_the_object_is_refused_and_followed_as_a_distractor(track, features):
    offered, distractor = distractors.split_distractors(sdf_of(MASK | CORNER), track, features)
    assert np.array_equal(offered > 0, MASK) and np.array_equal(distractor > 0, CORNER)


def test_a_distractor_that_sam_outlines_again_sheds_its_drift_and_others_stay(track, features):
    drifted, other = np.roll(CORNER, 8, 1), CORNER[::-1, ::-1]
    known = replace(track, distractor=sdf_of(drifted | other))
    assert np.array_equal(distractors.split_distractors(sdf_of(CORNER), known, features)[1] > 0, CORNER | other)
