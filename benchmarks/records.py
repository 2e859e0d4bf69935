"""Plays a trial through the real loop under a simulated delay, and records each object on each labelled frame."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import disturbances, trials, twin
from benchmarks.trials import Trial
from segcast import Result, Segmenter
from segcast.labels import UNLABELLED, ids
from segcast.prompters.geometry import dice, sdfs_to_labels
from segcast.stream.loop import Loop
from segcast.tracking.confidence import witnesses


class Record(NamedTuple):
    suite: str
    clip: str
    kind: str
    frame: int
    label: int
    present: bool
    dice: float
    confidence: float
    """Both are of what was published. A lost object has a confidence of 0."""
    guess_dice: float
    witnesses: dict[str, float]
    """Both are of the best guess, whether it was published or not. There are no witnesses if there was none."""


def trial_of(clip: Path, kind: str) -> Trial:
    return (trials.started if kind in trials.STARTS else disturbances.disturbed)(Trial.of(clip), kind)


def record(segmenter: Segmenter, trial: Trial, slower: float = 1) -> list[Record]:
    """With `slower` at 0, the model answers on every frame."""
    records, labels = [], ids(trial.truths[0])

    def note(loop: Loop, result: Result) -> None:
        if not result.frame or (truth := trial.truths.get(result.frame)) is None:
            return
        present, known = loop.session.present, truth != UNLABELLED
        for found in (found for found in result.objects if found.id in labels):
            track, true, mask = present.tracks[found.id], truth == found.id, result.labels == found.id
            guess = mask
            if track.sdf is not None and not found.confidence:
                guess = loop.session.framing.placed(sdfs_to_labels({1: track.sdf}, present.picture.size)) > 0
            said = {} if track.sdf is None else witnesses(track)
            names = trial.clip.parent.name, trial.clip.name, trial.kind, result.frame, found.id
            shown, guessed = dice(mask & known, true), dice(guess & known, true)
            records.append(Record(*names, bool(true.any()), shown, found.confidence, guessed, said))

    def answer_s(objects: int) -> float:
        return slower * twin.answer_s(segmenter, objects)

    twin.play(segmenter, trial.frames, trial.truths[0], trial.fps, answer_s, note)
    return records


def grouped(records: Iterable[Record], *fields: str) -> dict[tuple, list[Record]]:
    groups: dict[tuple, list[Record]] = {}
    for one in records:
        groups.setdefault(tuple(getattr(one, field) for field in fields), []).append(one)
    return groups


def scores(records: Iterable[Record]) -> dict[str, float]:
    """Means over trials, defined as score.py defines them. `silent` is the percentage of absences that got no mask."""
    records, figures = [*records], []
    for trial in grouped(records, "suite", "clip", "kind").values():
        gaps = [one.confidence - one.dice for one in trial if one.confidence]
        figures.append(
            {
                "dice": np.mean([one.dice for one in trial]),
                "missed": 100 * np.mean([not one.confidence for one in trial if one.present] or [0]),
                "miscalibration": np.mean(np.abs(gaps)) if gaps else np.nan,
                "misleading": 100 * sum(gap > 0.25 for gap in gaps) / len(trial),
            }
        )
    means = {name: np.nanmean([figure[name] for figure in figures]) for name in figures[0]}
    if absences := [not one.confidence for one in records if not one.present]:
        means["silent"] = 100 * np.mean(absences)
    return {name: round(float(value), 3 if name in ("dice", "miscalibration") else 1) for name, value in means.items()}
