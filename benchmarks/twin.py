"""A live run that is repeatable: the real loop, with a simulated delay in place of the model's thread."""

from collections.abc import Callable, Sequence

import numpy as np

from segcast import Result, Segmenter
from segcast.project.drawings import Drawings
from segcast.stream.loop import Loop
from segcast.stream.plan import Plan
from segcast.stream.sources import Frame, Source
from segcast.stream.startup import open_run

ANSWER_S, EACH_OBJECT_S = 0.125, 0.055
"""What the model takes on one core at 320 px. Both grow with the square of the size."""


def answer_s(segmenter: Segmenter, objects: int) -> float:
    return (ANSWER_S + EACH_OBJECT_S * objects) * (segmenter.models.sam.size / 320) ** 2


def source_of(frames: Sequence[np.ndarray], fps: float) -> Source:
    return Source("frames", lambda start: (Frame(rgb, None) for rgb in frames[start:]), count=len(frames), fps=fps)


def play(
    segmenter: Segmenter,
    frames: Sequence[np.ndarray],
    annotation: np.ndarray | Drawings,
    fps: float,
    answer_s: float | Callable[[int], float],
    on_frame: Callable[[Loop, Result], None] = lambda *_: None,
) -> list[Result]:
    """Each frame's result, if the model takes this long, or this long for a number of objects."""
    source = source_of(frames, fps)
    drawings = annotation if isinstance(annotation, Drawings) else Drawings.of([(0, annotation)])
    results: dict[int | None, Result] = {}
    delay_s = answer_s if callable(answer_s) else lambda _: answer_s
    with open_run(Plan(source, segmenter.settings, drawings, simulated_delay_s=delay_s), segmenter.models) as loop:
        loop.sink.on_result.append(lambda result, _: on_frame(loop, results.setdefault(result.frame, result)))
        loop.run()
    return list(results.values())
