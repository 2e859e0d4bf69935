"""Plots over time, as PNG files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

Series = tuple[Sequence[float], Sequence[float]]
MARKER_STYLES = ("k^", "kv", "rs")


def plot(
    file: Path, title: str, x_label: str, panels: Mapping[str, Mapping[str, Series]], marks: Mapping[str, Series] = {}
) -> None:
    """A panel for each quantity, and in it a line for each object. NaN leaves a gap. `marks` go on the first."""
    figure = Figure(figsize=(8, 1 + 2.2 * len(panels)), layout="constrained")
    axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axis, (quantity, lines) in zip(axes, panels.items(), strict=True):
        handles = [axis.plot(*series, marker=".", markersize=3)[0] for series in lines.values()]
        axis.set_ylabel(quantity)
        axis.grid(alpha=0.3)
    styled = zip(marks.values(), MARKER_STYLES, strict=False)
    handles += [axes[0].plot(*series, style, fillstyle="none")[0] for series, style in styled]
    legend = figure.legend(handles, [*lines, *marks], fontsize="small", loc="outside lower center", ncols=4)
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes[0].set_title(title, parse_math=False)
    axes[-1].set_xlabel(x_label)
    figure.savefig(file, dpi=110)
