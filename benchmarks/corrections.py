"""What corrections gain, on the frames that the viewer suggests and on evenly spaced ones, and what they spoil.

A correction is the true mask of the labelled frame nearest to the one that is chosen. It counts as a Dice of 1.
"""

import argparse
import json
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks import common
from segcast import Segmenter
from segcast.follower import Follower
from segcast.marking.drawings import Drawings
from segcast.modes.loading import Models
from segcast.prompters.geometry import dice
from segcast.reviewing.passes import followed
from segcast.reviewing.reel import Reel
from segcast.tracking.picture import Picture

CORRECTIONS = 3
GOOD, WORSE = 0.8, 0.05


class Clip:
    def __init__(self, folder: Path, models: Models) -> None:
        self._frames, truths = common.load(folder)
        self.truths = {at: truth == 1 for at, truth in zip(common.labelled(folder), truths, strict=True)}
        self.last, self._models, self._fps = max(self.truths), models, common.fps(folder)
        self._first = Drawings.of([(0, self.truths[0].view(np.uint8))])
        self.reel = Reel(self._first)
        self.reel.want(0, self.last)

    def scores(self, corrected: list[int]) -> dict[int, float]:
        """The Dice of each later labelled frame, once these are drawn too."""
        drawings = self._first
        for position in corrected:
            drawings = drawings.drawn(position, {1: self.truths[position]}, drawings.roster)
        self.reel.edited(drawings)
        self._track()
        for position in range(self.last + 1):
            self.reel.settle(position)
        return {
            at: 1.0 if at in corrected else dice(self.reel.tracked(at)[1].mask.decode(), truth)
            for at, truth in self.truths.items()
            if at
        }

    def nearest(self, position: float, besides: list[int]) -> int:
        return min(self.truths.keys() - {0, *besides}, key=lambda at: (abs(at - position), at))

    def _track(self) -> None:
        for errand in self.reel.errands:
            step, origin = 1 if errand.stop >= errand.start else -1, Picture(self._frames[errand.origin])
            way = range(errand.start, errand.stop + step, step)
            pictures = [(at, Picture(self._frames[at], abs(at - errand.origin) / self._fps)) for at in way]
            found = followed(errand, Follower(self._models), self._first.roster, lambda p=origin: p, pictures)
            for position, sightings in zip(way, found, strict=True):
                errand.note(position, sightings)


def measure(clip: Clip) -> dict[str, float]:
    suggested: list[int] = []
    even: list[int] = []
    history = [clip.scores([])]
    for number in range(1, CORRECTIONS + 1):
        doubtful = clip.reel.timeline.most_doubtful(clip.reel.drawings, range(clip.last + 1))
        suggested.append(clip.nearest(doubtful, suggested))
        even.append(clip.nearest(clip.last * number / (CORRECTIONS + 0.5), even))
        history.append(clip.scores(suggested))
    good = [(then[at], now[at]) for then, now in pairwise(history) for at in then if GOOD <= then[at] < 1]
    means = {"none": history[0], "suggested": history[-1], "even": clip.scores(even)}
    return {name: round(float(np.mean(list(scores.values()))), 3) for name, scores in means.items()} | {
        "good": len(good),
        "spoilt": sum(now < then - WORSE for then, now in good),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="its clips' object 1 is corrected")
    parser.add_argument("--every", type=int, default=8, help="`model.every`")
    options = parser.parse_args()
    models = Segmenter(common.PRESETS[options.suite.name], model={"every": options.every}).models
    rows = []
    for folder in common.clips(options.suite):
        rows.append(measure(Clip(folder, models)))
        print(folder.name, json.dumps(rows[-1]), flush=True)
    for name, half in (("tuning", rows[::2]), ("held out", rows[1::2]), ("all", rows)):
        print(name, {key: round(float(np.mean([row[key] for row in half])), 3) for key in rows[0]})


if __name__ == "__main__":
    main()
