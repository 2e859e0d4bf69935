"""What corrections gain, on the frames that the viewer suggests and on evenly spaced ones, and what they spoil.

A correction is the true mask of the labelled frame nearest to the one that is chosen. It counts as a Dice of 1.
"""

import argparse
from collections import defaultdict
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks import common
from segcast import Rle, Segmenter
from segcast.modes.loading import Models
from segcast.project.drawings import Drawings
from segcast.project.registry import Registry
from segcast.project.session import TrackingSession
from segcast.prompters.geometry import dice
from segcast.reviewing.passes import Errand, Pass, followed
from segcast.reviewing.reel import Reel
from segcast.reviewing.sightings import Sighting
from segcast.tracking.picture import Picture

CORRECTIONS = 3
STARTS = 3
"""Each clip is tracked from this many of its first labelled frames, and back from as many of its last."""
ROSTER = Registry().including({1: None})
GOOD, WORSE = 0.8, 0.05


class Clip:
    def __init__(self, folder: Path, models: Models) -> None:
        self._frames, truths = common.load(folder)
        self.truths = {at: truth == 1 for at, truth in zip(common.labelled(folder), truths, strict=True)}
        self._models, self._fps = models, common.fps(folder)
        self.found = cache(self._found)

    def _found(self, origin: int, step: int) -> dict[int, Sighting]:
        """The pass from a true mask, to the last labelled frame or back to the first."""
        way = range(origin, max(self.truths) + 1 if step > 0 else -1, step)
        errand = Errand(origin, origin, way[-1], {1: Pass(Rle.of(self.truths[origin]), origin, origin)})
        pictures = [(at, Picture(self._frames[at], abs(at - origin) / self._fps)) for at in way]
        found = followed(errand, TrackingSession(self._models), ROSTER, lambda: pictures[0][1], pictures)
        return {at: sightings[1] for at, sightings in zip(way, found, strict=True)}


class Trial:
    """A clip that is marked on one labelled frame, and tracked to another."""

    def __init__(self, clip: Clip, start: int, end: int) -> None:
        self._clip, self.frames = clip, range(min(start, end), max(start, end) + 1)
        self.reel, self._scored = Reel(Drawings()), [at for at in clip.truths if at in self.frames and at != start]
        self._draw(start)
        self.reel.want(start, end)
        self.history = [self._scores()]

    def correct(self, position: float) -> None:
        left = [at for at in self._scored if at not in self.reel.drawings.frames]
        self._draw(min(left, key=lambda at: abs(at - position)))
        self.history.append(self._scores())

    def _draw(self, position: int) -> None:
        self.reel.edited(self.reel.drawings.drawn(position, {1: self._clip.truths[position]}, ROSTER))

    def _scores(self) -> dict[int, float]:
        for errand in self.reel.errands:
            found = self._clip.found(errand.origin, step := 1 if errand.stop >= errand.start else -1)
            for position in range(errand.start, errand.stop + step, step):
                errand.note(position, {1: found[position]})
                self.reel.settle(position, [1])
        masks = {at: self.reel.tracked(at).get(1) for at in self._scored}
        return {at: dice(found.mask.decode(), self._clip.truths[at]) if found else 1.0 for at, found in masks.items()}


def measure(clip: Clip, start: int, end: int) -> dict[str, float]:
    suggested, even = Trial(clip, start, end), Trial(clip, start, end)
    for number in range(1, CORRECTIONS + 1):
        suggested.correct(suggested.reel.timeline.most_doubtful(suggested.reel.drawings, suggested.frames))
        even.correct(start + (end - start) * number / (CORRECTIONS + 0.5))
    good = [(then[at], now[at]) for then, now in pairwise(suggested.history) for at in then if GOOD <= then[at] < 1]
    means = {"none": even.history[0], "suggested": suggested.history[-1], "even": even.history[-1]}
    counts = {"good": len(good), "spoilt": sum(now < then - WORSE for then, now in good)}
    return {name: float(np.mean(list(scores.values()))) for name, scores in means.items()} | counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="its clips' object 1 is corrected")
    parser.add_argument("--every", type=int, default=8, help="`model.every`")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    models = Segmenter(
        common.PRESETS[options.suite.name], threads=options.threads, model={"every": options.every}
    ).models
    groups: dict[str, list[dict[str, float]]] = defaultdict(list)
    for number, folder in enumerate(common.clips(options.suite)):
        keys = sorted((clip := Clip(folder, models)).truths)
        ways = [(start, keys[-1]) for start in keys[:STARTS]] + [(start, keys[0]) for start in keys[-STARTS:]]
        rows = [measure(clip, *way) for way in ways if clip.truths[way[0]].any()]
        groups["from the first frame"].append(rows[0])
        groups["all starts, " + ("other clips" if number % 2 else "tuned on")] += rows
    for name, rows in groups.items():
        means = {key: round(float(np.mean([row[key] for row in rows])), 3) for key in rows[0]}
        print(f"{name}: {means}; suggested wins {sum(row['suggested'] > row['even'] for row in rows)} of {len(rows)}")


if __name__ == "__main__":
    main()
