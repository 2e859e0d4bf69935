"""What a batch reports: a plot for each clip, and one table of them all."""

import csv
import json
import math
from pathlib import Path

from segcast.archive.manifest import Clip
from segcast.formats import table
from segcast.formats.plots import Series, plot

COLUMNS = (
    "clip",
    "status",
    "error",
    "id",
    "name",
    "frames",
    "tracked",
    "unit",
    "min_area",
    "mean_area",
    "max_area",
    "area_change_percent",
)


def plot_areas(folder: Path, title: str) -> None:
    lines: dict[str, Series] = {}
    unit = "px"
    for rows in _rows_by_object(folder).values():
        unit = rows[0]["unit"]
        lines[f"{rows[0]['id']}: {rows[-1]['name']}"] = (
            [int(row["frame"]) for row in rows],
            [float(row["area"] or math.nan) for row in rows],
        )
    plot(folder / "area.png", title, "frame", {f"area ({unit}\u00b2)": lines})


def _rows_by_object(folder: Path) -> dict[int, list[dict[str, str]]]:
    found: dict[int, list[dict[str, str]]] = {}
    with (folder / "measurements.csv").open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            found.setdefault(int(row["id"]), []).append(row)
    return dict(sorted(found.items()))


def summarise(clips: list[Clip], errors: dict[str, str | None], out: Path) -> None:
    """A row for each object of each clip, and one for each bad clip."""
    rows: list[list[object]] = []
    for clip in clips:
        name, extra = table.as_text(clip.name), [table.as_text(cell) for cell in clip.extra_columns.values()]
        if error := errors[clip.name]:
            rows.append([name, "skipped", table.as_text(error), *[None] * (len(COLUMNS) - 3), *extra])
            continue
        folder = out / "clips" / clip.name
        note = "the recording ended early" if json.loads((folder / "summary.json").read_text())["ended_early"] else None
        for label, frames in _rows_by_object(folder).items():
            areas = [float(row["area"]) for row in frames if row["area"] and row["unit"] == frames[0]["unit"]]
            sizes = (
                [
                    min(areas),
                    round(sum(areas) / len(areas), 3),
                    max(areas),
                    round(100 * (1 - min(areas) / max(areas)), 2),
                ]
                if areas
                else [None] * 4
            )
            rows.append(
                [
                    name,
                    "done",
                    note,
                    label,
                    frames[-1]["name"],
                    len(frames),
                    len(areas),
                    frames[0]["unit"],
                    *sizes,
                    *extra,
                ]
            )
    columns = [table.as_text(f"own_{name}" if name.lower() in COLUMNS else name) for name in clips[0].extra_columns]
    table.append(draft := out / ".unfinished" / "summary.csv", [*COLUMNS, *columns], rows)
    draft.replace(out / "summary.csv")
