"""measurements.csv: a row for each object on each frame."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from segcast.formats.files import Log, replacing, write_whole
from segcast.measures import profiles
from segcast.wire import Measures, Result

VALUES = Measures.__struct_fields__[1:-1]
COLUMNS = (
    "frame",
    "source_time",
    "captured_at",
    "frozen",
    "id",
    "name",
    "state",
    "confidence",
    "unit",
    *VALUES,
    "caliper",
    "serial",
    "drawn",
    "length",
    "origin",
    "flags",
)


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula."""
    formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if formula and not re.fullmatch(r"[+-]\d+([.,]\d+)?", cell) else cell


def rows_of(result: Result) -> Iterator[list[object]]:
    """A lost object's values are blank."""
    when = None if result.source_time is None else round(result.source_time, 6)
    frame = [result.frame, when, round(result.captured_at, 3) or None, int(result.feed == "frozen")]
    for found in result.objects:
        values = [found.measures and getattr(found.measures, name) for name in VALUES]
        yield [
            *frame,
            found.id,
            as_text(found.name),
            found.state,
            found.confidence,
            "mm" if result.spacing else "px",
            *values,
            found.caliper and found.caliper.thickness,
            found.serial,
            int(found.drawn),
            found.measures and found.measures.length,
            found.origin,
            " ".join(found.flags),
        ]


def encoded(rows: Iterable[Sequence[object]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode()


def write(file: Path, results: Iterable[Result], points: bool = False) -> None:
    """With `points`, the table is of each object's outline and centre line."""
    with replacing(file) as stream:
        stream.write(encoded([profiles.COLUMNS if points else COLUMNS]))
        for result in results:
            rows = profiles.rows_of(result) if points else rows_of(result)
            stream.write(
                encoded([as_text(cell) if points and isinstance(cell, str) else cell for cell in row] for row in rows)
            )


def add_new_columns(file: Path, columns: Sequence[str]) -> None:
    """Migration: gives the table of an earlier release the columns that it lacks, blank, so that rows can be added."""
    if file.exists():
        header, *rows = csv.reader(io.StringIO(file.read_text("utf-8-sig")))
        write_whole(file, encoded([columns, *(row + [""] * (len(columns) - len(header)) for row in rows)]))


def append(file: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Adds rows to a CSV file, with the header first if the file is new."""
    header = [] if file.exists() and file.stat().st_size else [columns]
    with closing(Log(file)) as log, log.adding(encoded([*header, *rows])):
        pass
