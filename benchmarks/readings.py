"""The numbers that users read: a ventricle's area change and ejection fraction."""

import argparse
import itertools
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks import common, phantoms, twin
from segcast import Result, Segmenter
from segcast.measures.discs import volume
from segcast.project.drawings import Drawings
from segcast.prompters.geometry import dice
from segcast.stream.plan import Plan
from segcast.stream.sources import Source, open_source
from segcast.stream.startup import open_run
from segcast.wire import Heart

HALVES = {"tuning": slice(0, None, 2), "held-out": slice(1, None, 2), "all": slice(None)}
WEAK = 45
LIVE_ANSWER_S = 0.2


def agreement(errors: Iterable[float]) -> str:
    """A Bland-Altman plot's numbers, and the mean size of the errors."""
    errors = np.array(list(errors))
    bias, spread = errors.mean(), 1.96 * errors.std(ddof=len(errors) > 1)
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


def _heart(segmenter: Segmenter, source: Source, drawings: Drawings, live: bool = False) -> Heart:
    with open_run(Plan(source, segmenter.settings, drawings, every_frame=not live), segmenter.models) as loop:
        loop.run()
    return loop.sink.hearts.curves[1].pulse.heart


def _report(title: str, hearts: list[tuple[Heart, float]]) -> None:
    given = [(heart, true) for heart, true in hearts if heart.limits]
    errors = [heart.ejection_fraction - true for heart, true in given]
    within = sum(heart.limits[0] <= true <= heart.limits[1] for heart, true in given)
    figures = f"{agreement(errors)}, worst {max(errors, key=abs):.1f}; {within} within their limits" if given else ""
    print(f"{title}: a figure for {len(given)} of {len(hearts)}. {figures}", flush=True)


def ejection(options: argparse.Namespace) -> None:
    """On whole recordings, from the end-diastolic tracing. With --live, they play at their own rate."""
    segmenter, hearts = Segmenter("echo", threads=options.threads), []
    for clip in common.clips(options.data / "echonet")[HALVES[options.half]]:
        facts, truths = json.loads((clip / "clip.json").read_text()), common.load(clip)[1]
        traced = sorted(zip(facts["traced_frames"], truths, strict=True), key=lambda pair: -int(pair[1].sum()))
        source, drawings = open_source(str(clip / "whole.avi")), Drawings.of(traced[: options.tracings])
        hearts.append((heart := _heart(segmenter, source, drawings, options.live), facts["ejection_fraction"]))
        print(clip.name, round(facts["ejection_fraction"]), heart.reason or heart.limits, flush=True)
    _report("Normal", [pair for pair in hearts if pair[1] >= WEAK])
    _report("Weak", [pair for pair in hearts if pair[1] < WEAK])


def weakened(options: argparse.Namespace) -> None:
    """Weak hearts, made from echo's clips by turning back part of the way through systole, three times over."""
    segmenter, hearts, random = Segmenter("echo", threads=options.threads), [], np.random.default_rng(options.seed)
    for clip in common.clips(options.data / "echo"):
        frames, truths = common.load(clip)
        fractions = np.array([100 - 100 * volume(t == 1, None) / volume(truths[0] == 1, None) for t in truths])
        turn = int(abs(fractions - random.uniform(20, 35)).argmin())
        # A beat keeps its length, so neighbouring frames are mixed.
        places = turn * (1 - np.cos(np.arange(130) * np.pi / 20)) / 2
        shown = [
            common.noisy(cv2.addWeighted(frames[int(at)], 1 - at % 1, frames[math.ceil(at)], at % 1, 0), random, 2)
            for at in places
        ]
        heart = _heart(segmenter, twin.source_of(shown, 50), Drawings.of([(0, np.uint8(truths[0] == 1))]))
        hearts.append((heart, fractions[turn]))
    _report("Weakened", hearts)


def no_hearts(options: argparse.Namespace) -> None:
    """Other things, followed with the `echo` preset. None should get a figure."""
    segmenter = Segmenter("echo", threads=options.threads)
    for suite in ("nerve", "carotid", "polyp"):
        marked = ((clip, np.uint8(common.load(clip)[1][0] == 1)) for clip in common.clips(options.data / suite))
        hearts = [_heart(segmenter, open_source(str(c / "video.mp4")), Drawings.of([(0, mask)])) for c, mask in marked]
        print(suite, Counter(heart.reason or "a figure" for heart in hearts), flush=True)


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


def main() -> None:
    scenarios = {scenario.__name__: scenario for scenario in (area, ejection, weakened, no_hearts, chambers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("data", type=Path, nargs="?", help="for all but `chambers`")
    parser.add_argument("--half", choices=HALVES, default="held-out", help="the settings were chosen on `tuning`")
    parser.add_argument("--live", action="store_true", help="with SAM's answers as late as on two cores")
    parser.add_argument("--tracings", type=int, choices=(1, 2), default=1)
    parser.add_argument("--seed", type=int, default=1, help="the settings were chosen on 0")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    scenarios[options.scenario](options)


if __name__ == "__main__":
    main()
