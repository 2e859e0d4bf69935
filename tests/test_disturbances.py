"""Real recordings under what scanners, towers and hands do to them. Answers come late, as on two cores."""

from functools import cache

import numpy as np
import pytest

from benchmarks import calibration, records
from benchmarks.records import Record
from segcast import Segmenter

segmenter_for = cache(Segmenter)


def scores(shared, clip, kind):
    trial = records.trial_of(shared / "data" / clip, kind)
    return records.scores(records.record(segmenter_for(trial.preset), trial))


@pytest.mark.parametrize(
    ("clip", "kind", "least"),
    [
        ("echo/0005_4CH", "Doppler on", 0.85),
        ("carotid/0022", "Doppler off", 0.85),
        ("carotid/0036", "calipers", 0.88),
        ("carotid/0032", "white calipers", 0.88),
        ("echo/0012_2CH", "trace", 0.88),
        ("echo/0014_4CH", "flip", 0.88),
        ("echo/0001_4CH", "deeper", 0.88),
        ("carotid/0032", "squeeze", 0.8),
        ("polyp/12", "small", 0.88),
        ("polyp/12", "narrow band", 0.88),
        ("polyp/12", "instrument", 0.8),
    ],
)
def test_the_target_is_kept_hold_of(shared, clip, kind, least):
    assert scores(shared, clip, kind)["dice"] > least


def test_the_fit_finds_the_witness_that_tells_and_gives_none_a_weight_against_its_sense():
    said = np.random.default_rng(0).random((400, 2))
    dices = 1 / (1 + np.exp(1 - 3 * said[:, 0] + said[:, 1]))
    made = [
        Record("suite", "clip", "as recorded", at, 1, True, dice, 1, dice, {"tells": first, "lies": second})
        for at, (dice, (first, second)) in enumerate(zip(dices, said, strict=True))
    ]
    assert calibration.fit(made) == pytest.approx({"bias": -1.4, "tells": 2.8, "lies": 0}, abs=0.2)
