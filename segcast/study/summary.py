"""What a batch reports: one table of all its clips."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from segcast.configs import Settings
from segcast.formats import table
from segcast.formats.files import write_whole
from segcast.formats.recorded_run import RecordedRun
from segcast.measures.sections import with_sections
from segcast.project.drawings import Drawings
from segcast.prompters.lines import length_along
from segcast.stream.sources.source import DEFAULT_FPS
from segcast.study import batch_folder
from segcast.study.manifest import Clip
from segcast.wire import Result

ALWAYS = "clip", "status", "error", "id", "name", "frames", "tracked", "unit"
HEART = "ejection_fraction", "beats", "ejection_fraction_reason", "ejection_fraction_low", "ejection_fraction_high"
COLUMNS = (
    *ALWAYS, "min_area", "mean_area", "max_area", "area_change_percent", *HEART[:3], "mean_length", "path_length",
    *HEART[3:],
)  # fmt: skip
LAST = "confidence", "flags", "review"
SECTION_COLUMNS = "", "_spread", "_frames"
BEAT_S = 1.5
"""The window of `area_change`. A shorter one would miss part of a slow heart's beat, and a longer one count drift."""

Row = dict[str, str]
Summary = dict[str, object]
"""A row of summary.csv, by its columns."""


def rows_by_object(folder: Path) -> dict[int, list[Row]]:
    found: dict[int, list[Row]] = {}
    for row in table.read(folder / "measurements.csv"):
        found.setdefault(int(row["id"]), []).append(row)
    return dict(sorted(found.items()))


def sections_of(folder: Path, at: Sequence[float]) -> Iterator[Result]:
    """A clip's results in its first unit, measured at these distances, whichever it was tracked with."""
    results = [record.result for record in RecordedRun(folder)] if at else []
    return (with_sections(result, at) for result in results if bool(result.spacing) == bool(results[0].spacing))


def confidence_of(rows: list[Row]) -> float:
    """An object's mean confidence over a clip. A lost frame counts 0, unless a person said Not here."""
    absent, values = False, []
    for row in rows:
        absent = row["state"] == "lost" and (absent or row.get("drawn") == "1")
        values.append(1 if absent else float(row["confidence"]))
    return round(float(np.mean(values)), 3)


def summarise(clips: Sequence[Clip], errors: batch_folder.Errors, out: Path, settings: Settings) -> list[Summary]:
    """Writes summary.csv, with the columns that were asked for or have a value, and returns its rows as plain text.

    It has a row for each object of each clip, and one for each clip that is bad, or that `errors` does not list yet.
    """
    sections = [table.thickness_column(distance) + end for distance in settings.at for end in SECTION_COLUMNS]
    own, rows = (*COLUMNS, *sections, *LAST), list[Summary]()
    extra = {name: f"own_{name}" if name.lower() in own else name for name in clips[0].extra_columns}
    for clip in clips:
        error = errors.get(clip.name, "the batch was stopped; run it again to go on")
        folder = out / "clips" / clip.name
        objects = [] if error else [*_object_rows(folder, settings.at, sections)]
        if not objects:
            status = "skipped" if clip.name in errors else "unfinished"
            review = "approved" if batch_folder.drawings_in(folder).approved else None
            objects = [{"status": status, "error": error or "it has no object", "review": review}]
        copied = {extra[name]: cell for name, cell in clip.extra_columns.items()}
        rows += [{"clip": clip.name, **row, **copied} for row in objects]
    spellings: dict[str, object] = {}
    for row in (row for row in rows if "name" in row):
        row["name"] = spellings.setdefault(str(row["name"]).casefold(), row["name"])
    asked = {*ALWAYS, *sections, *(HEART if settings.beats else ())}
    columns = [name for name in own if name in asked or any(row.get(name) is not None for row in rows)]
    rows = [{name: row.get(name) for name in (*columns, *extra.values())} for row in rows]
    write_whole(out / "summary.csv", table.encoded(map(table.as_texts, [rows[0], *(row.values() for row in rows)])))
    return rows


def _object_rows(folder: Path, at: Sequence[float], sections: list[str]) -> Iterator[Summary]:
    summary, made = json.loads((folder / "summary.json").read_text()), batch_folder.made_of(folder)
    note = "the recording ended early" if summary["ended_early"] else None
    note = f"{summary['damaged']} frames are damaged" if summary.get("damaged") else note
    layers = [found for result in sections_of(folder, at) for found in result.objects if found.thickness_at]
    objects, drawings = rows_by_object(folder), batch_folder.drawings_in(folder)
    for label, frames in objects.items():
        seen = [row for row in frames if row["area"] and row["unit"] == frames[0]["unit"]]
        name = table.plain(frames[-1]["name"])
        row: Summary = {"status": "done", "error": note, "id": label, "name": name, "frames": len(frames)}
        row |= {"tracked": len(seen), "unit": frames[0]["unit"], **_sizes(seen)}
        if heart := summary.get("hearts", {}).get(str(label)):
            beats = sum(beat["id"] == str(label) for beat in table.read(folder / "beats.csv"))
            row |= zip(
                HEART, (heart["ejection_fraction"], beats, heart["reason"], *(heart.get("limits") or ())), strict=False
            )
        readings = ([found.thickness_at[k].reading for found in layers if found.id == label] for k in range(len(at)))
        thickness = (value for column in readings for value in _typical([one.thickness for one in column if one]))
        flags = sorted({flag for frame in frames for flag in frame.get("flags", "").split()})
        row |= zip(sections, thickness, strict=True)
        yield row | {
            "confidence": confidence_of(frames),
            "flags": " ".join(flags) or None,
            "review": _review(drawings, label),
        }
    for name in made.missing if made else ():
        yield {"status": "done", "error": "it was not found", "name": name, "tracked": 0}


def _sizes(seen: list[Row]) -> Summary:
    sizes: Summary = {}
    if any(areas := [float(row["area"]) for row in seen]):
        sizes = {"min_area": min(areas), "mean_area": round(sum(areas) / len(areas), 3), "max_area": max(areas)}
        sizes["area_change_percent"] = area_change(seen)
    if seen and "length" in seen[0]:
        places = np.array([(row["centroid_x"], row["centroid_y"]) for row in seen], float)
        length = round(float(np.mean([float(row["length"]) for row in seen])), 3)
        sizes |= {"mean_length": length} if length else {"path_length": round(float(length_along(places)[-1]), 3)}
    return sizes


def _review(drawings: Drawings, label: int) -> str | None:
    """None for an object that was traced, and that nobody has approved since."""
    if drawings.approved or not drawings.found:
        return "approved" if drawings.approved else None
    return "corrected" if any(label in drawings.checked(at) for at in drawings.frames) else "unchecked"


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
