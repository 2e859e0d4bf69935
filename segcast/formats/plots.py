"""Plots over time, as PNG files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

Series = tuple[Sequence[float], Sequence[float]]


def plot(file: Path, title: str, across: str, panels: Mapping[str, Mapping[str, Series]]) -> None:
    """A panel for each quantity, and in it a line for each object. NaN leaves a gap."""
    figure = Figure(figsize=(8, 1 + 2.2 * len(panels)), layout="constrained")
    axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axis, (quantity, lines) in zip(axes, panels.items(), strict=True):
        drawn = [axis.plot(*series, marker=".", markersize=3)[0] for series in lines.values()]
        axis.set_ylabel(quantity)
        axis.grid(alpha=0.3)
    for text in axes[0].legend(drawn, list(lines), fontsize="small").get_texts():
        text.set_parse_math(False)
    axes[0].set_title(title, parse_math=False)
    axes[-1].set_xlabel(across)
    figure.savefig(file, dpi=110)
