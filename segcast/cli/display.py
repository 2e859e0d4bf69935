"""What a run shows in the terminal."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

if TYPE_CHECKING:
    from segcast.stream.pipeline import Pipeline

REFRESH_S = 1.0
LOGGED_EVERY_S = 10.0
"""Where the output is not a terminal."""


class Lines(logging.Handler):
    """News goes to standard output, and trouble to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr if record.levelno > logging.INFO else sys.stdout, flush=True)


def bar() -> Progress:
    text = TextColumn("{task.description}", markup=False)
    return Progress(
        text, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), transient=True, refresh_per_second=2
    )


@contextmanager
def fitting_bar() -> Iterator[Callable[[float], None]]:
    """Takes the share of a fit that is done. It appears only if a fit starts."""
    progress = bar()
    task = progress.add_task("Fitting", total=100)

    def report(share: float) -> None:
        progress.start()
        progress.update(task, completed=round(100 * share))

    try:
        yield report
    finally:
        if progress.live.is_started:
            progress.stop()


@contextmanager
def showing(pipeline: "Pipeline") -> Iterator[None]:
    """A progress bar for a run on every frame, and a status line for a live one."""
    progress = (
        bar()
        if pipeline.feed.every_frame
        else Progress(TextColumn("{task.description}", markup=False), transient=True, refresh_per_second=1)
    )
    source = pipeline.feed.source
    task = progress.add_task(
        "starting", total=source.count and min(source.count, source.stop or source.count) - source.start
    )
    since, published, answers = time.monotonic(), 0, 0

    def refresh() -> None:
        nonlocal since, published, answers
        elapsed, stats, lanes = time.monotonic() - since, pipeline.sink.stats, pipeline.lanes
        if elapsed < (REFRESH_S if progress.console.is_terminal else LOGGED_EVERY_S):
            return
        parts = [f"{(stats.published - published) / elapsed:.1f} fps"]
        if not pipeline.feed.every_frame:
            model = f"model {(lanes.answers - answers) / elapsed:.1f}/s"
            parts = [
                pipeline.sink.last.feed,
                *parts,
                f"latency {stats.last_latency_ms:.0f} ms",
                model,
                f"dropped {pipeline.feed.dropped}",
            ]
        if lanes.fitted is not None:
            parts.append(f"fitting {lanes.fitted:.0%}")
        progress.update(task, description=" | ".join(parts), completed=stats.published)
        if not progress.console.is_terminal:
            last = pipeline.sink.last
            frame = last.frame if last.position is None else last.position
            print(" | ".join(["no frame yet" if frame is None else f"frame {frame}", *parts]), flush=True)
        since, published, answers = time.monotonic(), stats.published, lanes.answers

    pipeline.on_tick.append(refresh)
    with progress:
        yield
    summary = pipeline.summary()
    print(
        f"Published {summary['published']} of {summary['captured']} frames; {summary['model_frames']} model answers"
        + (
            ""
            if pipeline.feed.every_frame or not summary["published"]
            else f"; latency p95 {summary['latency_ms']['p95']} ms"
        )
    )
