"""What a run shows in the terminal."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

if TYPE_CHECKING:
    from segcast.stream.loop import Loop

REFRESH_S, LOGGED_EVERY_S = 1.0, 10.0
"""How often the status is shown: in a terminal, and in a log, which would else fill up."""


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
def showing(loop: "Loop") -> Iterator[None]:
    """A progress bar for a run on every frame, and a status line for a live one."""
    progress = (
        bar()
        if loop.feed.every_frame
        else Progress(TextColumn("{task.description}", markup=False), transient=True, refresh_per_second=1)
    )
    source = loop.feed.source
    count = source.count and min(source.count, source.stop or source.count) - source.start
    task = progress.add_task("starting", total=count)
    since, published, answers = time.monotonic(), 0, 0

    def refresh() -> None:
        nonlocal since, published, answers
        elapsed, stats = time.monotonic() - since, loop.sink.stats
        if elapsed < (REFRESH_S if progress.console.is_terminal else LOGGED_EVERY_S):
            return
        parts = [f"{(stats.published - published) / elapsed:.1f} fps"]
        if not loop.feed.every_frame:
            model = f"model {(loop.answers - answers) / elapsed:.1f}/s"
            parts = [
                loop.sink.last.feed,
                *parts,
                f"latency {stats.last_latency_ms:.0f} ms",
                model,
                f"dropped {loop.feed.dropped}",
            ]
        if (fitted := loop.review.fitted if loop.review and loop.waits else loop.executor.fitted) is not None:
            parts.append(f"fitting {fitted:.0%}")
        done, total = stats.published, count
        if ahead := loop.review.ahead if loop.review and loop.waits else None:
            (done, total), parts = ahead, ["tracking back, {} of {} frames".format(*ahead)]
        progress.update(task, description=" | ".join(parts), completed=done, total=total)
        if not progress.console.is_terminal:
            last = loop.sink.last
            frame = last.frame if last.position is None else last.position
            print(" | ".join(["no frame yet" if frame is None else f"frame {frame}", *parts]), flush=True)
        since, published, answers = time.monotonic(), stats.published, loop.answers

    loop.on_tick.append(refresh)
    with progress:
        yield
    summary = loop.summary()
    print(
        f"Published {summary['published']} of {summary['captured']} frames; {summary['model_frames']} model answers"
        + (
            ""
            if loop.feed.every_frame or not summary["published"]
            else f"; latency p95 {summary['latency_ms']['p95']} ms"
        )
    )
