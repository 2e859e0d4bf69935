"""Plots over time, as PNG files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.text import Text

from segcast.formats.files import replacing
from segcast.formats.fonts import USUAL_FONT, lettered
from segcast.wire import Result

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
    figure.legend(handles, [*lines, *marks], fontsize="small", loc="outside lower center", ncols=4)
    axes[0].set_title(title)
    axes[-1].set_xlabel(x_label)
    _save(figure, file)


def plot_over_time(file: Path, title: str, unit: str, lines: Mapping[str, Mapping[int, np.ndarray]]) -> None:
    """A panel for each object, with its points (P, 2) on each frame in that frame's colour. One point leaves a path."""
    figure = Figure(figsize=(8, 0.5 + 4 * len(lines)), layout="constrained")
    axes = figure.subplots(len(lines), squeeze=False)[:, 0]
    for axis, (name, by_frame) in zip(axes, lines.items(), strict=True):
        frames, shapes = [*by_frame], [*by_frame.values()]
        if len(shapes[0]) == 1:
            axis.plot(*shapes[0].T, "ko", fillstyle="none")
            shapes = [np.r_[before, now] for before, now in zip(shapes[:1] + shapes, shapes, strict=False)]
        drawn = LineCollection(shapes, array=frames, norm=Normalize(frames[0], frames[-1]), linewidths=0.8)
        axis.add_collection(drawn)
        axis.set(xlabel=f"x ({unit})", ylabel=f"y ({unit})", aspect="equal", adjustable="datalim")
        axis.set_title(f"{title}, {name}")
        axis.autoscale()
        axis.invert_yaxis()
        figure.colorbar(drawn, label="frame")
    _save(figure, file)


def plot_sections(file: Path, title: str, picture: np.ndarray, result: Result, lines: Mapping[str, Series]) -> None:
    """A frame's picture with its sections drawn on it, above the readings of all frames in the same colours."""
    figure, unit = Figure(figsize=(8, 8), layout="constrained"), "mm" if result.spacing else "px"
    shown, axis = figure.subplots(2, height_ratios=(2, 1))
    shown.imshow(picture)
    for found in (found for found in result.objects if found.landmark and found.points):
        name = shown.annotate(found.name, found.points[0], (0, -14), textcoords="offset points", color="white")
        name.set(ha="center", fontsize="small")
    readings = {f"{o.name} at {s.distance:g}": s.reading for o in result.objects for s in o.thickness_at if s.reading}
    handles, names = [axis.plot(*series)[0] for series in lines.values()], []
    for name, handle in zip(lines, handles, strict=True):
        if reading := readings.get(name):
            shown.plot(*zip(reading.start, reading.end, strict=True), color=handle.get_color(), linewidth=2.5)
        names.append(f"{name}: {reading.thickness:.2f} {unit}" if reading else name)
    shown.set_title(f"{title}, frame {result.frame}")
    shown.set_axis_off()
    figure.legend(handles, names, fontsize="small", loc="outside lower center", ncols=3)
    axis.set(xlabel="frame", ylabel=f"thickness ({unit})")
    axis.grid(alpha=0.3)
    _save(figure, file)


def _save(figure: Figure, file: Path) -> None:
    """Names are never read as formulas, and are set in fonts that have their letters."""
    for text in figure.findobj(Text):
        shown, fallbacks = lettered(text.get_text())
        text.set(text=shown, parse_math=False, fontfamily=[USUAL_FONT, *fallbacks])
    with replacing(file) as stream:
        figure.savefig(stream, dpi=110, format="png")
