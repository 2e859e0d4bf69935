"""The rules for fusing, losing and finding, each on one answer that is written out."""

from dataclasses import replace

import numpy as np
import pytest

from segcast.engine.sam import Candidates
from segcast.modes.track.predictions import predictions
from segcast.phantom import Phantom
from segcast.prompters.geometry import Window, dice, sdf_of
from segcast.tracking import appearance, fusion, redetection
from segcast.tracking.confidence import confidence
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
    return appearance.learn(Track((keyframe,), keyframe.sdf, 1.0), features, 0)


def prediction(mask, iou=0.9, presence=8.0, prompted=False):
    return fusion.Prediction(sdf_of(mask), np.ones(mask.shape, np.float32), iou, presence, None, prompted)


def fused(track, features, *answer, **how):
    return fusion.fuse(track, prediction(*answer, **how), features, trust=1, clock_s=1)


def shift_px(track):
    return np.argwhere(track.sdf > 0).mean(0)[1] - np.argwhere(MASK).mean(0)[1]


def test_sam_has_more_weight_the_rougher_flows_way_was_and_the_surer_it_is(track, features):
    def shift(error_px, iou):
        return shift_px(fused(replace(track, error_px=error_px, age_s=1), features, np.roll(MASK, 8, 1), iou))

    assert shift(0, 0.9) == pytest.approx(0, abs=0.2) and shift(50, 0.9) == pytest.approx(8, abs=0.5)
    assert shift(2, 0.7) < shift(2, 0.9) < 7.5


def test_a_sure_answer_cuts_a_smear_off_however_sure_flow_is(track, features):
    smear = MASK | np.pad(np.ones((12, 90), bool), ((114, 114), (200, 30)))
    smeared = replace(track, sdf=sdf_of(smear))
    assert not (fused(smeared, features, MASK).sdf[:, 250:] > 0).any()
    assert (fused(smeared, features, MASK, iou=0.7).sdf[:, 250:] > 0).any()


def test_an_unsure_answer_that_spills_is_a_miss(track, features):
    kept = fused(replace(track, error_px=50, age_s=1), features, sdf_of(MASK) > -15.9, iou=0.55)
    assert kept.sdf is track.sdf and kept.appearance.memory.misses == 1


def test_masks_that_do_not_overlap_are_never_mixed(track, features):
    kept = fused(track, features, CORNER)
    assert kept.sdf is track.sdf and kept.appearance.memory.misses == 1
    smeared = appearance.score(replace(track, sdf=sdf_of(CORNER), error_px=50), features)
    assert dice(fused(smeared, features, MASK).sdf > 0, MASK) > 0.99


@pytest.mark.parametrize(("quality", "replaced"), [(1.0, False), (0.3, True)])
def test_an_unsure_answer_replaces_only_a_mask_that_is_doubted_more(track, features, quality, replaced):
    scrap = replace(track, sdf=sdf_of(sdf_of(MASK, 99) > sdf_of(MASK, 99).max() - 5), error_px=50, age_s=1)
    after = fused(replace(scrap, quality=quality), features, MASK, iou=0.5)
    assert (dice(after.sdf > 0, MASK) > 0.99) == replaced


def test_an_object_outlasts_one_answer_that_misses_it_and_is_lost_after_several(track, features):
    confidences = []
    for _ in range(6):
        confidences.append(confidence(track := fused(track, features, MASK, presence=-3)))
    assert confidences[0] > 0.5 and confidences == sorted(confidences, reverse=True)
    assert (confidences[-1], track.sdf, track.appearance.templates.lost) == (0, None, True)


@pytest.mark.parametrize(
    ("carried_px", "part_iou", "whole_px", "picked_px"),
    [(40, 0.5, 80, 40), (40, 0.2, 80, 80), (20, 0.5, 80, 80), (40, 0.5, 56, 56), (0, 0.5, 80, 80)],
    ids=["what it sits on", "a part that SAM disowns", "flow backs neither", "growth", "lost"],
)
def test_a_surer_whole_does_not_swallow_the_part_that_is_followed(carried_px, part_iou, whole_px, picked_px):
    def bar(width_px):
        return sdf_of(np.pad(np.ones((40, width_px), bool), ((28, 28), (8, 88 - width_px))))

    logits = np.stack([bar(whole_px), bar(whole_px), bar(40), bar(4)])
    answer = Candidates(logits, np.array([0.9, 0.9, part_iou, 0.1]), 8.0, range(4))
    prior = bar(carried_px) if carried_px else None
    (found,) = predictions([answer], [prior], Window.whole((96, 96)), (96, 96), 0)
    assert np.array_equal(found.sdf > 0, bar(picked_px) > 0)


def test_a_prompted_answer_does_not_vouch_for_presence(track, features):
    doubted = fused(track, features, MASK, presence=0.5)
    assert confidence(fused(doubted, features, MASK, prompted=True)) == pytest.approx(confidence(doubted))
    assert confidence(fused(doubted, features, MASK)) > confidence(doubted) + 0.1


@pytest.mark.parametrize(("mask", "iou", "found"), [(MASK, 0.9, True), (MASK, 0.4, False), (CORNER, 0.99, False)])
def test_a_lost_object_is_found_only_by_a_sure_answer_that_resembles_it(track, features, mask, iou, found):
    assert (fused(fusion.lose(track, 1), features, mask, iou).sdf is not None) == found


def test_a_lost_object_is_looked_for_where_the_picture_is_most_like_it(segmenter, track):
    moved = segmenter.models.student.features(Picture(np.roll(RGB, 70, 1)))
    x, y, width, height = redetection.likeliest_window(fusion.lose(track, 1), moved, MASK.shape)
    box = Window.around(np.roll(MASK, 70, 1))
    assert (x + width / 2, y + height / 2) == pytest.approx((box.x + box.width / 2, box.y + box.height / 2), abs=16)


def test_what_stood_beside_the_object_is_refused_and_followed_as_a_distractor(track, features):
    offered, distractor = redetection.split_distractors(sdf_of(MASK | CORNER), track, features)
    assert np.array_equal(offered > 0, MASK) and np.array_equal(distractor > 0, CORNER)
