"""The numbers that users read: a ventricle's area change and ejection fraction, and a thin layer's thickness."""

import argparse
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import common, phantoms, twin
from segcast import Result, Segmenter
from segcast.measures.shapes import measure
from segcast.project.drawings import Drawings, PlacedCaliper
from segcast.prompters.geometry import dice
from segcast.stream.plan import Plan
from segcast.stream.sources import open_source
from segcast.stream.startup import open_run

HALVES = {"tuning": slice(0, None, 2), "held-out": slice(1, None, 2), "all": slice(None)}
KEPT_AREA = 0.12
LIVE_ANSWER_S = 0.2


def agreement(errors: Iterable[float]) -> str:
    """A Bland-Altman plot's numbers, and the mean size of the errors."""
    errors = np.array(list(errors))
    bias, spread = errors.mean(), 1.96 * errors.std(ddof=1)
    return f"bias {bias:.1f}, limits {bias - spread:.1f} to {bias + spread:.1f}, mean error {abs(errors).mean():.1f}"


def played(
    segmenter: Segmenter, frames: list[np.ndarray], first: np.ndarray, fps: float, live: bool
) -> Iterator[Result]:
    if live:
        yield from twin.play(segmenter, frames, first, fps, LIVE_ANSWER_S)
        return
    segmenter.reset()
    for index, rgb in enumerate(frames):
        yield segmenter.step(rgb, None if index else first, seconds=1 / fps)


def area(options: argparse.Namespace) -> None:
    """The ventricle's fractional area change between a clip's two ends, less the true one."""
    segmenter = Segmenter(threads=options.threads)
    for suite in ("echo", "echonet"):
        errors, scores = [], []
        for clip in common.clips(options.data / suite)[HALVES[options.half]]:
            frames, (first, *_, last) = common.load(clip)
            *_, result = played(segmenter, frames, first, common.fps(clip), options.live)
            start, ours, true = ((labels == 1).sum() for labels in (first, result.labels, last))
            errors.append(100 * (min(start, true) / max(start, true) - min(start, ours) / max(start, ours)))
            scores.append(dice(result.labels == 1, last == 1))
        print(f"{suite}: {agreement(errors)}; Dice at the end {np.mean(scores):.3f}", flush=True)


def ejection(options: argparse.Namespace) -> None:
    """On whole recordings, from the end-diastolic tracing. With --live, they play at their own rate."""
    segmenter, errors, kept = Segmenter("echo", threads=options.threads), [], []
    for clip in (clips := common.clips(options.data / "echonet")[HALVES[options.half]]):
        facts, truths, areas = json.loads((clip / "clip.json").read_text()), common.load(clip)[1], {}
        traced = sorted(zip(facts["traced_frames"], truths, strict=True), key=lambda pair: -int(pair[1].sum()))
        plan = Plan(
            open_source(str(clip / "whole.avi")),
            segmenter.settings,
            Drawings.of(traced[: options.tracings]),
            every_frame=not options.live,
        )
        with open_run(plan, segmenter.models) as loop:
            loop.sink.on_result.append(
                lambda result, _, areas=areas: areas.update({result.position: result.labels.sum()})
            )
            loop.run()
        pulse = loop.sink.hearts.curves[1].pulse
        kept += [abs(areas[beat.ed_frame] / traced[0][1].sum() - 1) <= KEPT_AREA for beat in pulse.found.values()]
        errors += [] if pulse.heart.reason else [pulse.heart.ejection_fraction - facts["ejection_fraction"]]
        print(
            clip.name,
            round(facts["ejection_fraction"]),
            pulse.heart.reason or [b.ejection_fraction for b in pulse.beats],
            flush=True,
        )
    print(f"A figure for {len(errors)} of {len(clips)}: {agreement(errors)}")
    print(f"{sum(kept)} of {len(kept)} beats, doubtful ones included, keep their end-diastolic area")


def chambers(options: argparse.Namespace) -> None:
    segmenter = Segmenter(threads=options.threads)
    for side, lasting in itertools.product((112, 600), (1, 0.8, 0)):
        errors = []
        for change in (0, 0.2, 0.5):
            frames, truths = zip(*phantoms.chamber(side, change, lasting, seed=options.seed), strict=True)
            *_, result = played(segmenter, frames, truths[0].view(np.uint8), 50, options.live)
            errors.append(
                round(100 * (int(truths[-1].sum()) - result.objects[0].measures.area) / int(truths[0].sum()), 1)
            )
        print(f"{side} px, speckle lasting {lasting}: errors of {errors} points at 0, 20 and 50%", flush=True)


def layer_errors(segmenter: Segmenter, layer: phantoms.Frames, live: bool) -> tuple[float, float]:
    """The largest errors of `mean_thickness` and of a caliper across the middle, in millimetres."""
    (frames, truths), mm, errors = zip(*layer, strict=True), phantoms.LAYER_MM_PER_PX, []
    drawings = replace(
        Drawings.of([(0, truths[0].view(np.uint8))]), calipers={1: PlacedCaliper(0, (320, 200), (320, 300))}
    )
    results = twin.play(segmenter, frames, drawings, 30, LIVE_ANSWER_S if live else 0)
    for result, truth in zip(results[1:], truths[1:], strict=True):
        if (found := result.objects[0]).caliper is None:
            errors.append((np.inf, np.inf))
        else:
            true = measure(truth).mean_thickness, truth[:, 315:326].sum(0).mean()
            errors.append(mm * abs(np.subtract((found.measures.mean_thickness, found.caliper.thickness), true)))
    return tuple(np.max(errors, 0).round(3).tolist())


def layers(options: argparse.Namespace) -> None:
    segmenter = Segmenter(threads=options.threads)
    for (start, end), lasting, bright in itertools.product(((0.7, 2), (2, 0.7)), (0.9, 0), (False, True)):
        errors = layer_errors(segmenter, phantoms.layer(start, end, lasting, bright, seed=options.seed), options.live)
        print(
            f"{start} to {end} mm, speckle lasting {lasting}, {'bright' if bright else 'dark'}: {errors} mm", flush=True
        )


def main() -> None:
    scenarios = {scenario.__name__: scenario for scenario in (area, ejection, chambers, layers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("data", type=Path, nargs="?", help="for `area` and `ejection`")
    parser.add_argument("--half", choices=HALVES, default="held-out", help="the settings were chosen on `tuning`")
    parser.add_argument("--live", action="store_true", help="with SAM's answers as late as on two cores")
    parser.add_argument("--tracings", type=int, choices=(1, 2), default=1)
    parser.add_argument("--seed", type=int, default=1, help="the settings were chosen on 0")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    scenarios[options.scenario](options)


if __name__ == "__main__":
    main()
