"""`segcast eval`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import numpy as np
import rich
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from segcast.cli import options
from segcast.cli.display import bar


def evaluate(
    folder: Annotated[Path, Argument(help="A clip (video.* and masks/), or a folder of clips.", metavar="DIR")],
    out: Annotated[Path | None, Option(help="A new or empty folder for scores and plots.", metavar="DIR")] = None,
    preset: options.Preset = "ultrasound",
    config: options.Config = None,
    backend: options.Backend = None,
) -> None:
    """Score segcast on your labelled clips: Dice, IoU, HD95 and area error."""
    from segcast.formats.files import filling
    from segcast.formats.plots import plot
    from segcast.formats.table import append, as_text
    from segcast.stream.executor import load_models
    from segcast.study import evaluate as evaluation
    from segcast.study.metrics import Scores

    settings, clips = options.settings(preset, config, backend), evaluation.find_clips(folder)
    means = []
    table = Table("clip", "Dice", "IoU", "HD95 (px)", "absolute area error (%)", box=None)
    with filling(out) if out else nullcontext() as draft, bar() as progress:
        models = load_models(settings, None)
        for clip in progress.track(clips, description="Scoring"):
            rows = np.array([(frame, label, *scores) for frame, label, scores in evaluation.evaluate(clip, models)])
            means.append(abs(rows[:, 2:]).mean(0))
            table.add_row(Text(clip.name), *(f"{value:.3f}" for value in means[-1]))
            if draft:
                cells = ([as_text(clip.name), *(f"{value:g}" for value in row)] for row in rows)
                append(draft / "scores.csv", ("clip", "frame", "id", *Scores._fields), cells)
                objects = {f"object {label:g}": rows[rows[:, 1] == label] for label in np.unique(rows[:, 1])}
                panels = {
                    name: {key: (scores[:, 0], scores[:, column]) for key, scores in objects.items()}
                    for column, name in enumerate(Scores._fields, 2)
                }
                plot(draft / f"{clip.name}.png", clip.name, "frame", panels)
    table.add_row("mean", *(f"{value:.3f}" for value in np.mean(means, 0)), style="bold")
    rich.print(table)
