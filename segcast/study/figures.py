"""A clip's plots and pictures."""

import math
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from segcast.configs import Settings
from segcast.formats import table
from segcast.formats.captions import WHITE, captioned
from segcast.formats.files import write_whole
from segcast.formats.journal import Journal
from segcast.formats.plots import Series, plot, plot_over_time, plot_sections
from segcast.formats.recorded_run import RecordedRun
from segcast.measures.discs import volume
from segcast.measures.profiles import shape_of
from segcast.overlay import overlay
from segcast.prompters.geometry import Window, resize
from segcast.stream.sources import Source, open_source
from segcast.study.manifest import Clip
from segcast.study.margins import scan_areas
from segcast.study.summary import rows_by_object, sections_of
from segcast.wire import Result

STRIP_FRAMES, STRIP_PX = 6, 220
"""A strip has this many frames, each this high."""
_plotting = threading.Lock()
"""Matplotlib's fonts are for one thread at a time."""


def draw_figures(folder: Path, clip: Clip, settings: Settings) -> None:
    """Of a batch's clip."""
    results = [record.result for record in RecordedRun(folder).records]
    with _plotting:
        plot_areas(folder, clip.name)
        plot_lines(folder / "lines.png", clip.name, results)
        if settings.at:
            plot_thickness(folder, clip, settings.at)
        if settings.beats:
            plot_volumes(folder, clip.name)
    draw_strip(folder / "overlays.jpg", open_source(str(clip.source)), results)


def draw_strip(file: Path, source: Source, results: Sequence[Result]) -> None:
    """The least sure frame of each of equal parts of a clip, without what is around the scan."""
    parts = np.array_split(range(len(results)), min(STRIP_FRAMES, len(results)))
    chosen = [min((results[row] for row in part), key=_least_confidence) for part in parts]
    positions = [(result.frame or 0) if result.position is None else result.position for result in chosen]
    pictures = [source.frame_at(position).rgb for position in positions]
    areas, tiles = scan_areas(pictures, chosen), []
    for rgb, result, position in zip(pictures, chosen, positions, strict=True):
        window = Window.around(areas[result.size]) if areas[result.size].any() else Window.whole(result.size)
        size = STRIP_PX, max(1, round(STRIP_PX * window.width / window.height))
        tile = resize(
            overlay(rgb * areas[result.size][..., None], result, window.height / STRIP_PX)[window.slices], size
        )
        with _plotting:
            tiles.append(captioned(tile, [(f"frame {position} \u00b7 {_least_confidence(result):.0%}", WHITE)], 13))
    write_whole(file, cv2.imencode(".jpg", np.hstack(tiles)[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 85))[1].tobytes())


def _least_confidence(result: Result) -> float:
    return min((1 if found.drawn else found.confidence for found in result.objects), default=1)


def plot_areas(folder: Path, title: str) -> None:
    lines: dict[str, Series] = {}
    unit = "px"
    for rows in (rows for rows in rows_by_object(folder).values() if any(float(row["area"] or 0) for row in rows)):
        unit = rows[0]["unit"]
        frames, areas = [int(row["frame"]) for row in rows], [float(row["area"] or math.nan) for row in rows]
        lines[f"{rows[0]['id']}: {rows[-1]['name']}"] = frames, areas
    plot(folder / "area.png", title, "frame", {f"area ({unit}\u00b2)": lines})


def plot_volumes(folder: Path, title: str) -> None:
    curves: dict[str, dict[int, float]] = {}
    traced, unit = [], "px\u00b3"
    for record in Journal.read(folder):
        unit = "mL" if record.result.spacing else unit
        for found in (found for found in record.result.objects if found.kind == "area"):
            size = volume(found.mask.decode(), record.result.spacing) if found.measures else math.nan
            curves.setdefault(f"{found.id}: {found.name}", {})[record.number] = size
            traced += [(record.number, size)] * found.drawn
    beats = table.read(folder / "beats.csv")
    marks: dict[str, Series] = {
        name: ([int(beat[f"{end}_frame"]) for beat in beats], [float(beat[f"{end}_volume"]) for beat in beats])
        for name, end in (("end of diastole", "ed"), ("end of systole", "es"))
    }
    marks["traced"] = [frame for frame, _ in traced], [size for _, size in traced]
    lines = {name: (list(curve), list(curve.values())) for name, curve in curves.items()}
    plot(folder / "volume.png", title, "frame", {f"volume ({unit})": lines}, marks)


def plot_lines(file: Path, title: str, results: Iterable[Result]) -> bool:
    """Where each curve and landmark was on each frame. Says whether there was any."""
    lines: dict[str, dict[int, np.ndarray]] = {}
    unit = None
    for result in results:
        for found in (found for found in result.objects if found.kind != "area" and found.measures):
            assert found.measures is not None
            if (unit := unit or found.measures.unit) == found.measures.unit and (shape := shape_of(result, found.id)):
                lines.setdefault(f"{found.id}: {found.name}", {})[result.frame or 0] = shape.centre_line
    if unit:
        plot_over_time(file, title, unit, lines)
    return bool(lines)


def plot_thickness(folder: Path, clip: Clip, at: Sequence[float]) -> None:
    """The readings over time, and where they were taken on the frame whose readings are nearest to their medians."""
    results = [*sections_of(folder, at)]
    lines: dict[str, dict[int, float]] = {}
    for row, result in enumerate(results):
        for found in result.objects:
            for section in (section for section in found.thickness_at if section.reading):
                assert section.reading is not None
                lines.setdefault(f"{found.name} at {section.distance:g}", {})[row] = section.reading.thickness
    if lines:
        values = np.array([[line.get(row, np.nan) for row in range(len(results))] for line in lines.values()])
        off = np.nan_to_num(abs(values / np.nanmedian(values, axis=1, keepdims=True) - 1), nan=1)
        typical, frames = results[off.sum(0).argmin()], [result.frame or 0 for result in results]
        picture = overlay(open_source(str(clip.source)).frame_at(typical.position or 0).rgb, typical)
        series = {name: (frames, row) for name, row in zip(lines, values.tolist(), strict=True)}
        plot_sections(folder / "thickness.png", clip.name, picture, typical, series)
