"""`segcast bench`."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import rich
from rich.table import Table
from typer import Option

from segcast.cli import options

CASES = [((480, 640), 1), ((480, 640), 4), ((480, 640), 16), ((1080, 1920), 1), ((1080, 1920), 4), ((1080, 1920), 16)]
"""Frame sizes and object counts."""


def bench(
    preset: options.Preset = "ultrasound",
    config: options.Config = None,
    backend: options.Backend = None,
    frames: Annotated[int, Option(min=1, help="How many frames to time in each case.", metavar="N")] = 10,
) -> None:
    """Time each stage and the whole on this machine, for 1, 4 and 16 objects and up to 1080p."""
    from segcast import Segmenter
    from segcast.phantom import Phantom
    from segcast.tracking.picture import Picture
    from segcast.tracking.tracker import Budget, NewFrame
    from segcast.wire import Result

    segmenter = Segmenter(options.settings(preset, config, backend, fit={"steps": 0}))
    times: dict[str, list[float]] = defaultdict(list)

    def timed(name: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            started, value = time.perf_counter(), work(*arguments)
            if (sam := segmenter.models.sam).device == "cuda":
                sam.arrays.xp.cuda.synchronize()
            times[name].append(1000 * (time.perf_counter() - started))
            return value

        return run

    def step(rgb: np.ndarray, index: int) -> None:
        session, blank = segmenter.session, Result(run="", frame=index, size=rgb.shape[:2], captured_at=0)
        timed("flow", session.step)(NewFrame(Picture(rgb, index / 30), index))
        request = timed("student", session.step)(None, (), None, Budget(lambda *_: True, 1))
        session.step(measurements=timed("model", segmenter.models.model.measure)(request))
        timed("result", session.result)(blank, segmenter.registry)

    segmenter.models.sam.runners.update(
        {name: timed(f"  {name}", run) for name, run in segmenter.models.sam.runners.items()}
    )
    for size, objects in CASES:
        phantom = Phantom(size, objects)
        segmenter.reset()
        segmenter.step(*phantom.frame(0))
        times.clear()
        for index in range(1, frames + 1):
            timed("whole frame", step)(phantom.frame(index)[0], index)
        table = Table(f"{size[1]}x{size[0]}, objects: {objects} (ms)", "p50", "p95", "p99", box=None)
        for name, samples in times.items():
            table.add_row(name, *(f"{value:.1f}" for value in np.percentile(samples, (50, 95, 99))))
        rich.print(table, "")
    print(f"Back end: {segmenter.models.sam.backend}. Live, a frame never waits for a slow model.")
