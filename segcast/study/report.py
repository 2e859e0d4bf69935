"""A batch's report.html: one file that holds its table and its clips' figures, and that fetches and runs nothing."""

import base64
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2

from segcast.formats.files import replacing
from segcast.study.summary import Row, Summary, rows_by_object

PLOTS = "volume.png", "thickness.png", "lines.png", "area.png"
UNSURE = 0.6
"""A confidence under this is shown in amber."""


def write_report(out: Path, rows: list[Summary]) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    template = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True).get_template(
        "report.html"
    )
    anchors = {name: f"clip-{number}" for number, name in enumerate(dict.fromkeys(row["clip"] for row in rows), 1)}
    done = {row["clip"] for row in rows if row["status"] == "done"}
    unchecked = {row["clip"] for row in rows if row.get("review") == "unchecked"}
    clips = (_section(out, [*own]) for _, own in groupby(rows, lambda row: row["clip"]))
    with replacing(out / "report.html") as stream:
        facts = {"done": len(done), "unchecked": len(unchecked), "unsure": UNSURE}
        template.stream(title=out.name, rows=rows, anchors=anchors, clips=clips, **facts).dump(stream, "utf-8")


def _section(out: Path, rows: list[Summary]) -> dict[str, Any]:
    folder, section = out / "clips" / str(rows[0]["clip"]), {"name": rows[0]["clip"], "rows": rows}
    if rows[0]["status"] != "done":
        return section
    flags = {label: [*_flags(frames)] for label, frames in rows_by_object(folder).items()}
    has_area = any(row.get("mean_area") for row in rows)
    plots = [_address(folder / name) for name in PLOTS if name != "area.png" or has_area]
    return section | {"flags": flags, "strip": _address(folder / "overlays.jpg"), "plots": [*filter(None, plots)]}


def _flags(frames: list[Row]) -> Iterator[tuple[str, int, str]]:
    """Each flag of an object, or `lost`, with the number of frames that have it and the first of them."""
    flagged: dict[str, list[str]] = {}
    for frame in frames:
        for flag in ["lost"] if frame["state"] == "lost" else frame.get("flags", "").split():
            flagged.setdefault(flag, []).append(frame["frame"])
    return ((flag, len(numbers), numbers[0]) for flag, numbers in flagged.items())


def _address(picture: Path) -> str | None:
    kind = "png" if picture.suffix == ".png" else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(picture.read_bytes()).decode()}" if picture.exists() else None
