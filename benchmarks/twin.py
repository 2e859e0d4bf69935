"""Live scores that are repeatable: the real loop, with a simulated delay in place of the model's thread."""

import argparse
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks import common
from segcast import Result, Segmenter
from segcast.labels import ids
from segcast.project.drawings import Drawings
from segcast.stream.loop import Loop
from segcast.stream.plan import Plan
from segcast.stream.sources import Frame, Source
from segcast.stream.startup import open_run

ANSWER_S, EACH_OBJECT_S = 0.125, 0.055
"""What the model takes on one core at 320 px. Both grow with the square of the size."""


def answer_s(segmenter: Segmenter, objects: int) -> float:
    return (ANSWER_S + EACH_OBJECT_S * objects) * (segmenter.models.sam.size / 320) ** 2


def play(
    segmenter: Segmenter,
    frames: Sequence[np.ndarray],
    annotation: np.ndarray | Drawings,
    fps: float,
    answer_s: float | Callable[[int], float],
    on_frame: Callable[[Loop, Result], None] = lambda *_: None,
) -> list[Result]:
    """Each frame's result, if the model takes this long, or this long for a number of objects."""
    source = Source("frames", lambda start: (Frame(rgb, None) for rgb in frames[start:]), count=len(frames), fps=fps)
    drawings = annotation if isinstance(annotation, Drawings) else Drawings.of([(0, annotation)])
    results: dict[int | None, Result] = {}
    delay_s = answer_s if callable(answer_s) else lambda _: answer_s
    with open_run(Plan(source, segmenter.settings, drawings, simulated_delay_s=delay_s), segmenter.models) as loop:
        loop.sink.on_result.append(lambda result, _: on_frame(loop, results.setdefault(result.frame, result)))
        loop.run()
    return list(results.values())


def score(segmenter: Segmenter, suite: Path, slower: float = 1) -> dict:
    with tempfile.TemporaryDirectory() as out:
        for clip in common.clips(suite):
            frames, truths = common.load(clip)
            results = play(
                segmenter, frames, truths[0], common.fps(clip), slower * answer_s(segmenter, len(ids(truths[0])))
            )
            common.write(results, common.labelled(clip), Path(out, clip.name))
        return common.score(suite, Path(out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("suites", nargs="*", default=common.SUITES)
    parser.add_argument("--config", type=Path, help="settings to change")
    parser.add_argument("--slower", type=float, default=1, help="make the model take this many times as long")
    options = parser.parse_args()
    for name in options.suites:
        segmenter = Segmenter(common.PRESETS[name], options.config)
        print(name, json.dumps(score(segmenter, options.data / name, options.slower)), flush=True)


if __name__ == "__main__":
    main()
