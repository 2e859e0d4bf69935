"""measurements.csv: a row for each object on each frame."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import batched, chain
from pathlib import Path

from segcast.formats.files import Log, replacing, write_whole
from segcast.measures.sections import with_sections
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


def as_texts(row: Iterable[object]) -> list[object]:
    return [as_text(cell) if isinstance(cell, str) else cell for cell in row]


def plain(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if as_text(cell[1:]) == cell != cell[1:] else cell


def thickness_column(distance: float) -> str:
    return f"thickness_at_{distance:g}"


def columns(at: Sequence[float]) -> tuple[str, ...]:
    return *COLUMNS, *map(thickness_column, at)


def rows_of(result: Result, at: Sequence[float] = ()) -> Iterator[list[object]]:
    """Under `columns(at)`. A lost object's values are blank."""
    if any([section.distance for section in o.thickness_at] != [*at] for o in result.objects if o.kind == "area"):
        result = with_sections(result, at)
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
            *([section.reading and section.reading.thickness for section in found.thickness_at] or [None] * len(at)),
        ]


def take_columns(at: Sequence[float]) -> tuple[str, ...]:
    return "take", *columns(at), "ejection_fraction", "ejection_fraction_low", "ejection_fraction_high"


def take_rows(name: str, result: Result, at: Sequence[float]) -> Iterator[list[object]]:
    for found, row in zip(result.objects, rows_of(result, at), strict=True):
        figure, limits = (found.heart.ejection_fraction, found.heart.limits) if found.heart else (None, None)
        yield [as_text(name), *row, figure, *(limits or (None, None))]


def encoded(rows: Iterable[Sequence[object]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode()


def read(file: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(file.read_text("utf-8-sig"))))


def write(file: Path, results: Iterable[Result], at: Sequence[float] = ()) -> None:
    write_rows(file, columns(at), (row for result in results for row in rows_of(result, at)))


def write_rows(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with replacing(file) as stream:
        stream.writelines(map(encoded, batched(chain([header], rows), 1000)))


def add_new_columns(file: Path, columns: Sequence[str]) -> None:
    """Gives an earlier table these columns first, blank where it lacks them, so that rows can be added."""
    if file.exists():
        rows = csv.DictReader(io.StringIO(file.read_text("utf-8-sig")))
        header = [*dict.fromkeys([*columns, *(rows.fieldnames or ())])]
        write_whole(file, encoded([header, *([row.get(name) for name in header] for row in rows)]))


def append(file: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Adds rows to a CSV file, with the header first if the file is new. Any further columns are left blank."""
    header = next(csv.reader(io.StringIO(file.read_text("utf-8-sig"))), None) if file.exists() else None
    blanks = [None] * (len(header or columns) - len(columns))
    lines = [*([] if header else [columns]), *([*row, *blanks] for row in rows)]
    with closing(Log(file)) as log, log.adding(encoded(lines)):
        pass
