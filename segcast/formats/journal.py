"""frames.jsonl: every result that a run recorded, in order. The last one for a frame stands."""

from array import array
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from segcast.errors import InputError
from segcast.project.results import FIXED, ScoredMask
from segcast.project.store import MaskStore
from segcast.wire import Result

FILE_NAME = "frames.jsonl"
FORMAT_VERSION = 1
"""Of the whole output folder."""


class Record(msgspec.Struct, frozen=True):
    mask: str
    """The name of its PNG, without the ending."""
    result: Result
    """Its `frame` is the number that the frame has in the folder."""
    filmed: dict[str, int] = {}
    """The picture's position in each video that holds it."""
    propagated: dict[int, int] = {}
    """By serial, for the masks that were tracked from a file's drawings: the basis that names those drawings."""
    whole: dict[int, ScoredMask] = {}
    """By serial, each mask that another object hides a part of, as it was before that."""

    @classmethod
    def of(cls, mask: str, result: Result, store: MaskStore | None) -> "Record":
        """With what a file's mask store needs to be read back."""
        record = cls(mask, result)
        for found in (found for found in result.objects if found.origin not in FIXED):
            if store and (stored := store.get(found.serial, result.position or 0)):
                record.propagated.update({found.serial: stored.basis} if stored.propagated else {})
                record.whole.update({found.serial: stored.scored} if stored.scored.mask != found.mask else {})
        return record

    def mask_of(self, serial: int) -> ScoredMask:
        """An object's mask as the mask store had it."""
        return self.whole.get(serial) or next(ScoredMask.of(o) for o in self.result.objects if o.serial == serial)

    @property
    def number(self) -> int:
        return self.result.frame or 0


class Journal:
    """Keeps only where each frame's record starts."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self._starts = array("q")
        self.length = 0
        """Of the whole lines that `history` has read."""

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
            return _decoded(file.readline())

    def __iter__(self) -> Iterator[Record]:
        """The records that stand, by frame."""
        return map(self.get, filter(self.has, range(len(self._starts))))

    def history(self) -> Iterator[tuple[int, Record]]:
        """All records with their starts, but for a last one that a crash cut short."""
        start = 0
        with self.path.open("rb") as file:
            for line in file:
                try:
                    yield from [(start, _decoded(line))] if line.endswith(b"\n") else ()
                except msgspec.DecodeError as error:
                    raise InputError(f"{self.path} is damaged: {error}") from None
                self.length = start = start + len(line) * line.endswith(b"\n")


def _decoded(line: bytes) -> Record:
    """Migration: the objects of 0.2.0 have `drawn`, and no `origin`."""
    record = msgspec.json.decode(line, type=Record)
    record.result.objects = tuple(replace(o, origin="drawn") if o.drawn else o for o in record.result.objects)
    return record
