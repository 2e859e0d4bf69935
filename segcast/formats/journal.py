"""frames.jsonl: every result that a run recorded, in order. The last one for a frame stands."""

from array import array
from collections.abc import Iterator
from pathlib import Path

import msgspec

from segcast.errors import InputError
from segcast.wire import Result

FILE_NAME = "frames.jsonl"


class Record(msgspec.Struct, frozen=True):
    mask: str
    """The name of its PNG, without the ending."""
    result: Result
    """Its `frame` is the number that the frame has in the folder."""
    filmed: dict[str, int] = {}
    """The picture's position in each video that holds it."""

    @property
    def number(self) -> int:
        return self.result.frame or 0


class Journal:
    """Keeps only where each frame's record starts."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self._starts = array("q")

    @classmethod
    def read(cls, folder: Path) -> "Journal":
        journal = cls(folder)
        for start, record in journal.history():
            journal.note(record.number, start)
        return journal

    def note(self, number: int, start: int) -> None:
        self._starts.extend([-1] * (number + 1 - len(self._starts)))
        self._starts[number] = start

    def has(self, number: int) -> bool:
        return number < len(self._starts) and self._starts[number] >= 0

    def get(self, number: int) -> Record:
        with self.path.open("rb") as file:
            file.seek(self._starts[number])
            return msgspec.json.decode(file.readline(), type=Record)

    def __iter__(self) -> Iterator[Record]:
        """The records that stand, by frame."""
        return map(self.get, filter(self.has, range(len(self._starts))))

    def history(self) -> Iterator[tuple[int, Record]]:
        """All records with their starts, but for a last one that a crash cut short."""
        start = 0
        with self.path.open("rb") as file:
            for line in file:
                try:
                    yield from [(start, msgspec.json.decode(line, type=Record))] if line.endswith(b"\n") else ()
                except msgspec.DecodeError as error:
                    raise InputError(f"{self.path} is damaged: {error}") from None
                start += len(line)
