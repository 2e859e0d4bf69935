"""Rebuilds the records of an output folder of 0.1.0, which kept no journal, from its table and masks."""

import csv
import json
import math
from pathlib import Path

import numpy as np
from msgspec import convert
from msgspec.structs import replace

from segcast.formats.journal import Record
from segcast.formats.label_images import read_labels
from segcast.formats.table import as_text
from segcast.measures.shapes import measure
from segcast.project.registry import Registry
from segcast.project.results import ScoredMask, listed
from segcast.wire import Result, Rle, Spacing

SPACING_TOLERANCE = 1e-4
"""The relative error of a spacing that is computed from the table, whose numbers have six digits."""

Row = dict[str, str]


def records_of(folder: Path, last_spacing: Spacing | None) -> list[Record]:
    """Returns a record for each mask PNG. An id that comes back after a frame without it is a new object."""
    rows: dict[int, list[Row]] = {}
    with (folder / "measurements.csv").open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            if row["caliper"] is not None:  # A row without its last column was cut short by a crash.
                rows.setdefault(int(row["frame"]), []).append(row)
    names, tracked = _index(folder)
    registry, records = Registry(), []
    for number, name in sorted(names.items()):
        if not (png := folder / "masks" / f"{name}.png").exists():
            continue
        present, image = {int(row["id"]): row for row in rows.get(number, [])}, read_labels(png, {})
        registry = registry.without(registry.serials.keys() - present.keys())
        registry = registry.including({label: _unquoted(row["name"]) for label, row in present.items()})
        masks = {label: tracked.get((number, label)) or Rle.of(image == label) for label in present}
        spacing = _spacing(present, masks, last_spacing)
        objects = tuple(
            listed(
                label, registry, ScoredMask(mask, float(present[label]["confidence"])), measure(mask.decode(), spacing)
            )
            for label, mask in masks.items()
        )
        stamps = next(iter(present.values()), {})
        result = Result(
            run="",
            frame=number,
            size=image.shape,
            source_time=float(stamps["source_time"]) if stamps.get("source_time") else None,
            captured_at=float(stamps.get("captured_at") or 0),
            feed="frozen" if stamps.get("frozen") == "1" else "live",
            objects=objects,
            spacing=spacing,
        )
        records.append(Record(name, result))
    for result in (record.result for record in records):  # Each object has its last name on every frame.
        result.objects = tuple(replace(found, name=registry.names[found.serial]) for found in result.objects)
    return records


def _index(folder: Path) -> tuple[dict[int, str], dict[tuple[int, int], Rle]]:
    """Returns each frame's PNG name, and the unedited masks by frame and id. A killed run has no masks.json."""
    if not (folder / "masks.json").exists():
        return {int(file.stem): file.stem for file in folder.glob("masks/*.png") if file.stem.isdecimal()}, {}
    document = json.loads((folder / "masks.json").read_bytes())
    tracked = {
        (shape["image_id"], shape["category_id"]): convert(shape["segmentation"], Rle)
        for shape in document["annotations"]
    }
    return {image["frame"]: image["file_name"].removesuffix(".png") for image in document["images"]}, tracked


def _spacing(rows: dict[int, Row], masks: dict[int, Rle], last: Spacing | None) -> Spacing | None:
    """Finds a frame's spacing from a centroid in millimetres and in pixels, since the summary has only the last."""
    for label, row in rows.items():
        if row["unit"] == "px":
            return None
        if row["area"] and (pixels := measure(masks[label].decode())):
            x_mm, y_mm = float(row["centroid_x"]) / pixels.centroid_x, float(row["centroid_y"]) / pixels.centroid_y
            if last and np.allclose((x_mm, y_mm), (last.x_mm, last.y_mm), rtol=SPACING_TOLERANCE, atol=0):
                return last
            if math.isclose(x_mm * y_mm * pixels.area, float(row["area"]), rel_tol=SPACING_TOLERANCE):  # Not edited.
                return Spacing(x_mm, y_mm, "measurements.csv")
    return last


def _unquoted(cell: str) -> str:
    return cell[1:] if as_text(cell[1:]) == cell else cell
