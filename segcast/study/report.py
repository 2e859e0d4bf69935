"""What a batch reports: one table of all its clips."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from segcast.formats import table
from segcast.formats.files import write_whole
from segcast.formats.recorded_run import RecordedRun
from segcast.measures.sections import with_sections
from segcast.prompters.lines import length_along
from segcast.stream.sources.source import DEFAULT_FPS
from segcast.study.manifest import Clip
from segcast.wire import Result

COLUMNS = (
    "clip", "status", "error", "id", "name", "frames", "tracked", "unit", "min_area", "mean_area", "max_area",
    "area_change_percent", "ejection_fraction", "beats", "ejection_fraction_reason", "mean_length", "path_length",
    "ejection_fraction_low", "ejection_fraction_high",
)  # fmt: skip
SECTION_COLUMNS = "", "_spread", "_frames"
BEAT_S = 1.5
"""The window of `area_change`. A shorter one would miss part of a slow heart's beat, and a longer one count drift."""

Row = dict[str, str]


def rows_by_object(folder: Path) -> dict[int, list[Row]]:
    found: dict[int, list[Row]] = {}
    for row in table.read(folder / "measurements.csv"):
        found.setdefault(int(row["id"]), []).append(row)
    return dict(sorted(found.items()))


def sections_of(folder: Path, at: Sequence[float]) -> Iterator[Result]:
    """A clip's results in its first unit, measured at these distances, whichever it was tracked with."""
    results = [record.result for record in RecordedRun(folder)] if at else []
    return (with_sections(result, at) for result in results if bool(result.spacing) == bool(results[0].spacing))


def summarise(clips: list[Clip], errors: dict[str, str | None], out: Path, at: Sequence[float] = ()) -> None:
    """A row for each object of each clip, and one for each clip that is bad, or that `errors` does not list yet."""
    rows: list[list[object]] = []
    own = (*COLUMNS, *(table.thickness_column(distance) + end for distance in at for end in SECTION_COLUMNS))
    for clip in clips:
        name, extra = table.as_text(clip.name), [table.as_text(cell) for cell in clip.extra_columns.values()]
        if error := errors.get(clip.name, "the batch was stopped; run it again to go on"):
            rows.append(
                [
                    name,
                    "skipped" if clip.name in errors else "unfinished",
                    table.as_text(error),
                    *[None] * (len(own) - 3),
                    *extra,
                ]
            )
        else:
            rows += [[name, "done", *row, *extra] for row in _object_rows(out / "clips" / clip.name, at)]
    columns = [table.as_text(f"own_{name}" if name.lower() in own else name) for name in clips[0].extra_columns]
    write_whole(out / "summary.csv", table.encoded([[*own, *columns], *rows]))


def _object_rows(folder: Path, at: Sequence[float]) -> Iterator[list[object]]:
    summary = json.loads((folder / "summary.json").read_text())
    note = "the recording ended early" if summary["ended_early"] else None
    note = f"{summary['damaged']} frames are damaged" if summary.get("damaged") else note
    layers = [found for result in sections_of(folder, at) for found in result.objects if found.thickness_at]
    for label, frames in rows_by_object(folder).items():
        seen = [row for row in frames if row["area"] and row["unit"] == frames[0]["unit"]]
        areas = [float(row["area"]) for row in seen]
        sizes = (
            [min(areas), round(sum(areas) / len(areas), 3), max(areas), area_change(seen)] if any(areas) else [None] * 4
        )
        heart = summary.get("hearts", {}).get(str(label), {})
        beats = sum(row["id"] == str(label) for row in table.read(folder / "beats.csv")) if heart else None
        length = (
            round(float(np.mean([float(row["length"]) for row in seen])), 3) if seen and "length" in seen[0] else None
        )
        ejection = heart.get("ejection_fraction"), beats, heart.get("reason")
        places = np.array([(row["centroid_x"], row["centroid_y"]) for row in seen], float)
        path = round(float(length_along(places)[-1]), 3) if length == 0 else None
        readings = ([found.thickness_at[k].reading for found in layers if found.id == label] for k in range(len(at)))
        thickness = [value for column in readings for value in _typical([one.thickness for one in column if one])]
        limits = heart.get("limits") or (None, None)
        counts = [len(frames), len(areas), frames[0]["unit"]]
        yield [note, label, frames[-1]["name"], *counts, *sizes, *ejection, length or None, path, *limits, *thickness]


def _typical(values: list[float]) -> tuple[float | None, float | None, int | None]:
    """The median, the range of the middle half, and how many there are."""
    if not values:
        return None, None, None
    low, median, high = np.percentile(values, (25, 50, 75)).tolist()
    return round(median, 3), round(high - low, 3), len(values)


def area_change(rows: list[Row]) -> float:
    """The median range of the area within `BEAT_S`, in percent of its largest, so that slow drift does not count."""
    times = np.array([float(row["source_time"] or int(row["frame"]) / DEFAULT_FPS) for row in rows])
    areas = np.array([float(row["area"]) for row in rows])
    starts = range(max(1, int(np.searchsorted(times, times[-1] - BEAT_S, "right"))))
    windows = (areas[start : np.searchsorted(times, times[start] + BEAT_S, "right")] for start in starts)
    return round(100 * float(np.median([1 - window.min() / window.max() for window in windows])), 2)
