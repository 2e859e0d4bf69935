"""What corrections gain, on the frames that the viewer suggests and on evenly spaced ones, and what they spoil.

A correction is the true mask of the labelled frame nearest to the one that is chosen. It counts as a Dice of 1.
"""

import argparse
from collections import defaultdict
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks import common
from segcast import Result, Segmenter
from segcast.modes.loading import Models
from segcast.project import timeline
from segcast.project.drawings import Drawings
from segcast.project.passes import MaskPass
from segcast.project.propagation import Propagation
from segcast.project.registry import Registry
from segcast.project.session import TrackingSession
from segcast.project.store import FrameInfo, MaskStore
from segcast.project.stretches import Seed, stretches_of
from segcast.prompters.geometry import dice

CORRECTIONS = 3
STARTS = 3
"""Each clip is tracked from this many of its first labelled frames, and back from as many of its last."""
REGISTRY = Registry().including({1: None})
GOOD, WORSE = 0.8, 0.05


class Clip:
    def __init__(self, folder: Path, models: Models) -> None:
        self.frames, truths = common.load(folder)
        self.truths = {at: truth == 1 for at, truth in zip(common.labelled(folder), truths, strict=True)}
        self.models, self.fps, self._kept = models, common.fps(folder), {}

    def start_pass(self, seed: Seed) -> MaskPass:
        return MaskPass(seed, TrackingSession(self.models), self.frames.__getitem__, [], stills=False)

    def masks(self, seed: Seed, position: int) -> dict:
        """What a pass finds on a frame. Trials share their passes, since equal seeds give equal masks."""
        runner = self._kept.get(seed) or self._kept.setdefault(seed, self.start_pass(seed))
        while not runner.has_passed(position):
            runner.masks[runner.next] = runner.advance(runner.next, self.frames[runner.next], 1 / self.fps, print)
            runner.next += runner.direction
        return runner.masks[position]


class Trial:
    """A clip that is marked on one labelled frame, and tracked to another."""

    def __init__(self, clip: Clip, start: int, end: int) -> None:
        self._clip, self.frames = clip, range(min(start, end), max(start, end) + 1)
        self.store = MaskStore(Drawings(), partial(stretches_of, start=0, keyframes=1, referenced=()))
        self._propagation = Propagation(self.store, clip.start_pass)
        self._scored, self.history = [at for at in clip.truths if at in self.frames and at != start], []
        self._draw(start)

    def correct(self, position: float) -> None:
        left = [at for at in self._scored if at not in self.store.drawings.frames]
        self._draw(min(left, key=lambda at: abs(at - position)))

    def _draw(self, position: int) -> None:
        clip, propagation = self._clip, self._propagation
        self.store.edit(self.store.drawings.drawn(position, {1: clip.truths[position]}, REGISTRY))
        propagation.want(self.frames)
        propagation.plan()
        while job := propagation.next_job():
            at = job.runner.next
            blank = Result(run="", frame=at, position=at, size=clip.frames[at].shape[:2], captured_at=0)
            propagation.record(job, FrameInfo(blank, None, None), clip.masks(job.runner.seed, at))
        self.history.append({at: dice(self.store.masks(at)[1].mask.decode(), clip.truths[at]) for at in self._scored})


def measure(clip: Clip, start: int, end: int) -> dict[str, float]:
    suggested, even = Trial(clip, start, end), Trial(clip, start, end)
    for number in range(1, CORRECTIONS + 1):
        suggested.correct(timeline.most_doubtful(suggested.store, suggested.frames))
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
    parser.add_argument("--first-only", action="store_true", help="track from the first frame alone, which is quicker")
    options = parser.parse_args()
    models = Segmenter(
        common.PRESETS[options.suite.name], threads=options.threads, model={"every": options.every}
    ).models
    groups: dict[str, list[dict[str, float]]] = defaultdict(list)
    for number, folder in enumerate(common.clips(options.suite)):
        keys = sorted((clip := Clip(folder, models)).truths)
        ways = [(start, keys[-1]) for start in keys[:STARTS]] + [(start, keys[0]) for start in keys[-STARTS:]]
        rows = [measure(clip, *way) for way in ways[: 1 if options.first_only else None] if clip.truths[way[0]].any()]
        groups["from the first frame"].append(rows[0])
        groups["other clips" if number % 2 else "tuned on"] += rows
    for name, rows in groups.items():
        means = {key: round(float(np.mean([row[key] for row in rows])), 3) for key in rows[0]}
        print(f"{name}: {means}; suggested wins {sum(row['suggested'] > row['even'] for row in rows)} of {len(rows)}")


if __name__ == "__main__":
    main()
