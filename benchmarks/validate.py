"""Scores every suite and the imitated disturbances under a simulated delay, on clips that the fit left out.

Each trial is played twice. The first play, with the presets as they are, gathers the witnesses. The confidence is then
fitted on every second clip and the others are played with it, and the other way round.
"""

import argparse
import copy
import dataclasses
import json
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
from msgspec.structs import replace

from benchmarks import ablations, calibration, common, disturbances, records, trials
from benchmarks.records import Record, grouped, scores
from segcast import Segmenter, configs
from segcast.modes.loading import cores

CLIPS_DISTURBED = 2
"""Each disturbance is imitated on this many clips of a suite, and the next one on the next clips. Fades are imitated on
all, since they are nearly the only absences that the fit sees."""


class Job(NamedTuple):
    clip: Path
    kind: str
    half: int
    preset: str
    weights: dict[str, float] = {}  # noqa: RUF012
    slower: float = 1
    without: str | None = None


def jobs(options: argparse.Namespace) -> Iterator[Job]:
    for suite in options.suites:
        clips, preset = common.clips(options.data / suite), options.preset or common.PRESETS[suite]
        chosen = [(at, kind) for kind in trials.STARTS[: options.starts] for at in range(len(clips))]
        for number, kind in enumerate(disturbances.BY_SUITE.get(suite, ()) if options.disturbances else ()):
            count = len(clips) if kind in disturbances.FADES else CLIPS_DISTURBED
            chosen += [((CLIPS_DISTURBED * number + at) % len(clips), kind) for at in range(count)]
        yield from (Job(clips[at], kind, at % 2, preset, slower=options.slower) for at, kind in chosen)


@cache
def _segmenter(preset: str, live: bool) -> Segmenter:
    cv2.setNumThreads(1)
    return Segmenter(configs.load(preset, live=live), threads=1)


def _play(job: Job) -> list[Record]:
    segmenter = _segmenter(job.preset, live=job.slower > 0)
    settings = replace(segmenter.settings, confidence=replace(segmenter.settings.confidence, **job.weights))
    with ablations.without(job.without, settings) as settings:
        lent, model = copy.copy(segmenter), copy.copy(segmenter.models.model)
        if settings.mode == "track":
            model.settings = settings
        lent.settings, lent.models = settings, dataclasses.replace(segmenter.models, settings=settings, model=model)
        return records.record(lent, records.trial_of(job.clip, job.kind), job.slower)


def play(wanted: list[Job]) -> list[list[Record]]:
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as workers:
        return [*workers.map(_play, wanted)]


def report(title: str, played: list[list[Record]]) -> None:
    print(f"# {title}")
    for (suite, kind), found in grouped((one for trial in played for one in trial), "suite", "kind").items():
        print(f"{suite}, {kind}:", json.dumps(scores(found)), flush=True)


def fitted(wanted: list[Job], played: list[list[Record]], preset: str, halves: tuple[int, ...]) -> dict[str, float]:
    chosen = (trial for job, trial in zip(wanted, played, strict=True) if job.preset == preset and job.half in halves)
    return calibration.fit([one for trial in chosen for one in trial])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("suites", nargs="*", default=common.SUITES)
    parser.add_argument("--starts", type=int, default=len(trials.STARTS), help=f"the first N of: {trials.STARTS}")
    parser.add_argument("--disturbances", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--slower", type=float, default=1, help="times the model's delay; 0 is every frame")
    parser.add_argument("--preset", help="in place of each suite's own")
    parser.add_argument("--once", action="store_true", help="stop after the first play")
    parser.add_argument(
        "--without", nargs="+", choices=ablations.RULES, default=(), help="ablate each of these instead"
    )
    options = parser.parse_args()

    report("As the presets are", played := play(wanted := [*jobs(options)]))
    for rule in options.without:
        report(f"Without {rule}", play([job._replace(without=rule) for job in wanted]))
    presets = dict.fromkeys(job.preset for job in wanted if not options.without)
    for preset in presets:
        print(f"# Fitted on all clips, for {preset}\n[confidence]")
        print(*(f"{name} = {value}" for name, value in fitted(wanted, played, preset, (0, 1)).items()), sep="\n")
    if presets and not options.once:
        weights = {(preset, half): fitted(wanted, played, preset, (1 - half,)) for preset in presets for half in (0, 1)}
        report("On clips left out", play([job._replace(weights=weights[job.preset, job.half]) for job in wanted]))


if __name__ == "__main__":
    main()
