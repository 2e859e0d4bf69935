"""A live run's twin, for quick and repeatable experiments: no threads, and answers as late as a schedule says.

With `--answers`, SAM's masks are kept from the first run and replayed in later ones. That is several times faster, and
right for work on the fast lane, but SAM then no longer hears of what changed.
"""

import argparse
import json
import math
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from benchmarks import common
from segcast import Result, Segmenter
from segcast.labels import ids, masks
from segcast.modes.track.model import TrackModel
from segcast.stream.pacing import KEEPS_UP
from segcast.tracking.picture import Picture

ANSWER_S, EACH_OBJECT_S = 0.125, 0.055
"""What an answer takes on one core at 320 px. Both grow with the square of the size."""


class Replaying(TrackModel):
    """Runs SAM only for an object and a frame that it has not kept an opinion of."""

    kept: dict

    def _corrected(self, tracks, window, job, view):
        if not all((job.frame, label) in self.kept for label in tracks):
            return super()._corrected(tracks, window, job, view)
        opinions = [self.kept[job.frame, label] for label in tracks]
        return self._taken(tracks, opinions, job.picture, view)

    def _opinions(self, features, queries, tracks, window, job):
        opinions = super()._opinions(features, queries, tracks, window, job)
        self.kept |= {(job.frame, label): opinion for label, opinion in zip(tracks, opinions, strict=True)}
        return opinions


def play(
    segmenter: Segmenter, frames: Iterable[np.ndarray], annotation: np.ndarray, fps: float, answer_s: float
) -> Iterator[Result]:
    """Each frame's result, if an answer takes this long."""
    segmenter.reset()
    follower, registry = segmenter.follower, segmenter.registry.including(dict.fromkeys(ids(annotation)))
    tracker, pending, due = follower.tracker, None, 0
    late = 0 if answer_s * fps < KEEPS_UP else math.ceil(answer_s * fps)
    for index, rgb in enumerate(frames):
        follower.advance(picture := Picture(rgb, index / fps), index)
        if not index:
            follower.annotate(masks(annotation), picture, registry)
            follower.settle(fit=False)
        if pending and index >= due:
            tracker.merge(pending)
            pending = None
        if tracker.wants_look:
            tracker.look()
        if not pending and tracker.wants_answer:
            pending, due = segmenter.models.lane.infer(tracker.job()), index + late
            if not late:
                tracker.merge(pending)
                pending = None
        yield follower.result(registry, None, run="", captured_at=0)


def score(segmenter: Segmenter, suite: Path, slower: float = 1, answers: Path | None = None) -> dict:
    with tempfile.TemporaryDirectory() as out:
        for clip in common.clips(suite):
            frames, truths = common.load(clip)
            if answers:
                segmenter.models.lane = model = Replaying(
                    segmenter.models.sam, segmenter.models.student, segmenter.settings
                )
                file = answers / f"{suite.name}-{clip.name}.pickle"
                model.kept = pickle.loads(file.read_bytes()) if file.exists() else {}
            answer_s = (
                slower * (ANSWER_S + EACH_OBJECT_S * len(ids(truths[0]))) * (segmenter.models.sam.size / 320) ** 2
            )
            results = play(segmenter, frames, truths[0], common.fps(clip), answer_s)
            common.write(results, common.labelled(clip), Path(out, clip.name))
            if answers:
                answers.mkdir(exist_ok=True)
                file.write_bytes(pickle.dumps(model.kept))
        return common.score(suite, Path(out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("suites", nargs="*", default=common.SUITES)
    parser.add_argument("--config", type=Path, help="settings to change")
    parser.add_argument("--slower", type=float, default=1, help="make answers this many times as late")
    parser.add_argument("--answers", type=Path, metavar="DIR", help="keep SAM's masks here, and replay them")
    options = parser.parse_args()
    for name in options.suites:
        segmenter = Segmenter(common.PRESETS[name], options.config)
        print(name, json.dumps(score(segmenter, options.data / name, options.slower, options.answers)), flush=True)


if __name__ == "__main__":
    main()
