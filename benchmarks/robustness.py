"""What happens over time: a clip played again and again, and a second key frame."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import common
from segcast import Segmenter
from segcast.labels import ids
from segcast.project.drawings import Drawings
from segcast.prompters.geometry import dice
from segcast.stream.plan import Plan
from segcast.stream.sources import open_source
from segcast.stream.startup import open_run

PASSES = 20


def mean_dice(labels: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean([dice(labels == label, truth == label) for label in ids(truth)]))


def drift(clip: Path) -> None:
    """Forward and back twenty times, with fresh noise on each frame."""
    (frames, truths), segmenter, random = common.load(clip), Segmenter(threads=1), np.random.default_rng(0)
    passes = []
    for turn in range(PASSES):
        scores = []
        for index in common.there_and_back(len(frames)):
            result = segmenter.step(common.noisy(frames[index], random), None if turn or index else truths[0])
            scores.append(mean_dice(result.labels, truths[index]))
        passes.append(round(float(np.mean(scores)), 3))
    print(f"Dice by pass: {passes}; first less last: {passes[0] - passes[-1]:.3f}")


def keys(suite: Path) -> None:
    """One key frame at the start, against a second at the end. Only the frames between are scored."""
    segmenter, scores = Segmenter(threads=1), {1: [], 2: []}
    for clip in common.clips(suite)[::3]:
        truths = common.load(clip)[1]
        drawn = [(0, truths[0]), (len(truths) - 1, truths[-1])]
        for count, means in scores.items():
            plan = Plan(
                open_source(str(clip / "video.mp4")), segmenter.settings, Drawings.of(drawn[:count]), every_frame=True
            )
            with open_run(plan, segmenter.models) as loop:
                found = []
                loop.sink.on_result.append(lambda result, _, found=found: found.append(result.labels))
                loop.run()
            means.append(np.mean([mean_dice(*pair) for pair in zip(found[1:-1], truths[1:-1], strict=True)]))
    print(f"Dice with one key frame {np.mean(scores[1]):.3f}, with two {np.mean(scores[2]):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=["drift", "keys"])
    parser.add_argument("folder", type=Path, help="one clip for `drift`, and else a suite")
    options = parser.parse_args()
    {"drift": drift, "keys": keys}[options.scenario](options.folder)
