"""measurements.csv: a row for each object on each frame."""

from collections.abc import Iterator

from segcast.wire import Measures, Result

VALUES = Measures.__struct_fields__[1:]
COLUMNS = ("frame", "source_time", "captured_at", "frozen", "id", "name", "state", "confidence", "unit", *VALUES)


def as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def rows_of(result: Result) -> Iterator[list[object]]:
    """A lost object's values are blank."""
    when = None if result.source_time is None else round(result.source_time, 6)
    frame = [result.frame, when, round(result.captured_at, 3), int(result.feed == "frozen")]
    for own in result.objects:
        values = [own.measures and getattr(own.measures, name) for name in VALUES]
        yield [*frame, own.id, as_text(own.name), own.state, own.confidence, "mm" if result.spacing else "px", *values]
