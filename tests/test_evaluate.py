import csv
import math
import shutil

import numpy as np
import pytest

from benchmarks.common import save
from segcast import InputError
from segcast.study.evaluate import evaluate, find_clips
from segcast.study.metrics import score
from tests.helpers import segcast


@pytest.fixture
def labelled(clip, phantom, tmp_path):
    for index in (0, 2, 4):
        save(255 * phantom.frame(index)[1], tmp_path / f"one/masks/{index:05d}.png")
    shutil.copy(clip / "video.mp4", tmp_path / "one")
    return tmp_path


def test_scores_of_known_shapes():
    truth, predicted = np.zeros((2, 60, 80), bool)
    truth[10:30, 10:30] = predicted[10:30, 10:35] = True
    assert score(predicted, truth) == pytest.approx((8 / 9, 0.8, 5, 25))


def test_empty_masks_have_defined_scores():
    empty, full = np.zeros((30, 40), bool), np.ones((30, 40), bool)
    assert score(empty, empty) == (1, 1, 0, 0)
    assert score(empty, full) == (0, 0, math.hypot(30, 40), -100)
    assert score(full, empty) == (0, 0, 50, 100)


def test_truth_after_the_first_frame_never_reaches_the_tracker(labelled, segmenter, monkeypatch):
    scored = []
    monkeypatch.setattr("segcast.study.evaluate.score", lambda ours, true: scored.append(ours) or score(ours, true))

    def run():
        (clip,) = find_clips(labelled)
        return [scores.dice for *_, scores in evaluate(clip, segmenter.models)], scored[-1]

    scores, labels = run()
    for index in (2, 4):
        save(
            255 * np.random.default_rng(index).integers(0, 2, (240, 320), np.uint8),
            labelled / f"one/masks/{index:05d}.png",
        )
    scrambled, same = run()
    assert np.array_equal(labels, same)
    assert min(scores) > 0.95 > 0.2 > max(scrambled)


def test_the_command_writes_scores_and_a_plot(labelled, clip):
    process = segcast("eval", labelled / "one", "--out", labelled / "out")
    assert process.returncode == 0 and "HD95" in process.stdout
    rows = list(csv.DictReader((labelled / "out/scores.csv").read_text().splitlines()))
    assert [(row["frame"], float(row["dice"]) > 0.95) for row in rows] == [("2", True), ("4", True)]
    assert (labelled / "out/one.png").read_bytes().startswith(b"\x89PNG")


def test_a_folder_with_no_clip_says_what_a_clip_is(tmp_path):
    with pytest.raises(InputError, match="a clip is a folder with video"):
        find_clips(tmp_path)
