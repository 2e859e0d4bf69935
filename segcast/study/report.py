"""What a batch reports: a plot for each clip, and one table of them all."""

import csv
import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from segcast.formats import table
from segcast.formats.files import write_whole
from segcast.formats.journal import Journal
from segcast.formats.plots import Series, plot
from segcast.measures.discs import volume
from segcast.stream.sources.source import DEFAULT_FPS
from segcast.study.manifest import Clip

COLUMNS = (
    "clip", "status", "error", "id", "name", "frames", "tracked", "unit", "min_area", "mean_area", "max_area",
    "area_change_percent", "ejection_fraction", "beats", "ejection_fraction_reason", "mean_length",
)  # fmt: skip
BEAT_S = 1.5
"""The window of `area_change`. A shorter one would miss part of a slow heart's beat, and a longer one count drift."""

Row = dict[str, str]


def plot_areas(folder: Path, title: str) -> None:
    lines: dict[str, Series] = {}
    unit = "px"
    for rows in _rows_by_object(folder).values():
        unit = rows[0]["unit"]
        frames, areas = [int(row["frame"]) for row in rows], [float(row["area"] or math.nan) for row in rows]
        lines[f"{rows[0]['id']}: {rows[-1]['name']}"] = frames, areas
    plot(folder / "area.png", title, "frame", {f"area ({unit}\u00b2)": lines})


def plot_volumes(folder: Path, title: str) -> None:
    curves: dict[str, dict[int, float]] = {}
    traced, unit = [], "px\u00b3"
    for record in Journal.read(folder):
        unit = "mL" if record.result.spacing else unit
        for found in (found for found in record.result.objects if not found.curve):
            size = volume(found.mask.decode(), record.result.spacing) if found.measures else math.nan
            curves.setdefault(f"{found.id}: {found.name}", {})[record.number] = size
            traced += [(record.number, size)] * found.drawn
    beats = _rows(folder / "beats.csv")
    marks: dict[str, Series] = {
        name: ([int(beat[f"{end}_frame"]) for beat in beats], [float(beat[f"{end}_volume"]) for beat in beats])
        for name, end in (("end of diastole", "ed"), ("end of systole", "es"))
    }
    marks["traced"] = [frame for frame, _ in traced], [size for _, size in traced]
    lines = {name: (list(curve), list(curve.values())) for name, curve in curves.items()}
    plot(folder / "volume.png", title, "frame", {f"volume ({unit})": lines}, marks)


def _rows(file: Path) -> list[Row]:
    with file.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def _rows_by_object(folder: Path) -> dict[int, list[Row]]:
    found: dict[int, list[Row]] = {}
    for row in _rows(folder / "measurements.csv"):
        found.setdefault(int(row["id"]), []).append(row)
    return dict(sorted(found.items()))


def summarise(clips: list[Clip], errors: dict[str, str | None], out: Path) -> None:
    """A row for each object of each clip, and one for each bad clip."""
    rows: list[list[object]] = []
    for clip in clips:
        name, extra = table.as_text(clip.name), [table.as_text(cell) for cell in clip.extra_columns.values()]
        if error := errors[clip.name]:
            rows.append([name, "skipped", table.as_text(error), *[None] * (len(COLUMNS) - 3), *extra])
        else:
            rows += [[name, "done", *row, *extra] for row in _object_rows(out / "clips" / clip.name)]
    columns = [table.as_text(f"own_{name}" if name.lower() in COLUMNS else name) for name in clips[0].extra_columns]
    write_whole(out / "summary.csv", table.encoded([[*COLUMNS, *columns], *rows]))


def _object_rows(folder: Path) -> Iterator[list[object]]:
    summary = json.loads((folder / "summary.json").read_text())
    note = "the recording ended early" if summary["ended_early"] else None
    note = f"{summary['damaged']} frames are damaged" if summary.get("damaged") else note
    for label, frames in _rows_by_object(folder).items():
        seen = [row for row in frames if row["area"] and row["unit"] == frames[0]["unit"]]
        areas = [float(row["area"]) for row in seen]
        sizes = (
            [min(areas), round(sum(areas) / len(areas), 3), max(areas), area_change(seen)] if any(areas) else [None] * 4
        )
        heart = summary.get("hearts", {}).get(str(label), {})
        beats = sum(row["id"] == str(label) for row in _rows(folder / "beats.csv")) if heart else None
        length = (
            round(float(np.mean([float(row["length"]) for row in seen])), 3) if seen and "length" in seen[0] else None
        )
        ejection = heart.get("ejection_fraction"), beats, heart.get("reason")
        yield [note, label, frames[-1]["name"], len(frames), len(areas), frames[0]["unit"], *sizes, *ejection, length]


def area_change(rows: list[Row]) -> float:
    """The median range of the area within `BEAT_S`, in percent of its largest, so that slow drift does not count."""
    times = np.array([float(row["source_time"] or int(row["frame"]) / DEFAULT_FPS) for row in rows])
    areas = np.array([float(row["area"]) for row in rows])
    starts = range(max(1, int(np.searchsorted(times, times[-1] - BEAT_S, "right"))))
    windows = (areas[start : np.searchsorted(times, times[start] + BEAT_S, "right")] for start in starts)
    return round(100 * float(np.median([1 - window.min() / window.max() for window in windows])), 2)
