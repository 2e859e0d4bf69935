"""A run's output folder as it is written. A frame is in all of its files, or in none."""

import errno
import json
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from segcast.errors import InputError
from segcast.formats import coco, table
from segcast.formats.files import Log, check_empty, write_whole
from segcast.formats.journal import FORMAT_VERSION, Journal, Record
from segcast.formats.label_images import png_of
from segcast.formats.saved_project import SavedProject
from segcast.formats.videos import VideoWriter
from segcast.overlay import overlay
from segcast.project.drawings import Drawings
from segcast.project.results import rescaled
from segcast.wire import Result

VIDEOS = ("overlay", "feed")
RESERVE_BYTES = 65536
"""Held back, so that the last summary can be written on a full disk."""


class OutputFolder:
    def __init__(
        self, path: Path, saved: SavedProject | None = None, fingerprint: str | None = None, at: Sequence[float] = ()
    ) -> None:
        """It is new, or goes on from what was `saved` in it. `fingerprint` is that of a source which is a file.

        The tables get a column of thickness for each distance `at`.
        """
        self._at = at
        self.path, self._fingerprint, self._drawings = path, fingerprint, saved.drawings if saved else Drawings()
        self._saved, self._edited, registry = False, saved is not None, self._drawings.registry
        self._names = {int(serial): name for serial, name in saved.summary["objects"].items()} if saved else {}
        self._taken = registry.names.keys() - registry.serials.values() - registry.removed
        self._journal = Journal.read(path) if saved else Journal(path)
        try:
            if saved:
                os.truncate(self._journal.path, self._journal.length)  # A crash may have cut the last line short.
                (path / "masks.json").unlink(missing_ok=True)  # It would be out of date if this run were killed.
                table.add_new_columns(path / "takes.csv", table.take_columns(at))
            else:
                check_empty(path)
            (path / "masks").mkdir(parents=True, exist_ok=True)
            table.write(path / "measurements.csv", (result for _, result in self._standing()) if saved else (), at)
            self._lines, self._rows = Log(self._journal.path), Log(path / "measurements.csv")
            self._identity = self._journal.path.open("rb")
            """While it is open, no other file can take its number on the disk."""
            self._reserve = tempfile.TemporaryFile(dir=path, buffering=0)  # noqa: SIM115
            self._reserve.write(os.urandom(RESERVE_BYTES))
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}") from None
        self.videos = {kind: VideoWriter(path / f"{kind}.mkv", kind == "feed") for kind in VIDEOS}

    def check(self) -> None:
        """Raises OSError if the folder has gone. Another of its name belongs to another run."""
        journal = self._journal.path
        if not (journal.exists() and os.path.samestat(journal.stat(), os.fstat(self._identity.fileno()))):
            raise OSError(errno.ENOENT, "it has been deleted or moved")

    def close(self) -> None:
        self._identity.close()

    def film(self, kinds: Collection[str], rgb: np.ndarray, result: Result, clock_s: float) -> dict[str, int]:
        return dict(
            self.videos[kind].add(overlay(rgb, result) if kind == "overlay" else rgb, clock_s) for kind in kinds
        )

    def add(self, record: Record, labels: np.ndarray | None = None) -> None:
        """It replaces the frame's earlier result, but for the objects of takes that have ended."""
        if self._taken and self._journal.has(record.number):
            record = replace(record, result=self._with_takes(record.result, self._journal.get(record.number).result))
            labels = None
        with (
            self._lines.adding(msgspec.json.encode(record) + b"\n") as start,
            self._rows.adding(table.encoded(table.rows_of(record.result, self._at))),
        ):
            write_whole(
                self.path / "masks" / f"{record.mask}.png", png_of(record.result.labels if labels is None else labels)
            )
        self._journal.note(record.number, start)
        latest = self._drawings.registry.names  # A take's masks may be from before it was renamed.
        self._names |= {found.serial: latest.get(found.serial) or found.name for found in record.result.objects}

    def take(self, name: str, record: Record, serials: Collection[int]) -> None:
        self.add(record)
        rows = table.take_rows(name, record.result, self._at)
        table.append(self.path / "takes.csv", table.take_columns(self._at), rows)
        self._taken.update(serials)

    def save(self, drawings: Drawings) -> None:
        self._edited |= self._saved
        self._drawings, self._saved = drawings, True
        self._names = {serial: drawings.registry.names.get(serial, name) for serial, name in self._names.items()}
        coco.write_drawings(self.path / "drawings.json", drawings)

    def withdraw(self) -> None:
        """Takes deleted drawings off the frames that still have them, and a file's removed objects too.

        What was published of a live feed stays, since it cannot be made again.
        """
        for record in self._journal if self._edited else ():
            at = record.result.position
            drawn = self._drawings.frames.get(record.number if at is None else at, {})
            gone = () if at is None else self._drawings.registry.removed
            kept = [o for o in record.result.objects if o.serial not in gone and (o.serial in drawn or not o.drawn)]
            if len(kept) < len(record.result.objects):
                self.add(replace(record, result=replace(record.result, objects=tuple(kept)), filmed={}))

    def summarise(self, facts: dict[str, Any]) -> None:
        removed = self._drawings.registry.removed
        summary = {"format_version": FORMAT_VERSION, **facts, "fingerprint": self._fingerprint}
        summary |= {"objects": dict(sorted(self._names.items())), "removed": sorted(removed)}
        write_whole(self.path / "summary.json", json.dumps(summary, indent=2).encode())

    def tabulate(self, name: str, rows: list[tuple]) -> None:
        write_whole(self.path / name, table.encoded(rows))

    def stop(self) -> None:
        for file in (self._reserve, self._lines, self._rows):
            file.close()

    def compile(self) -> None:
        """Writes masks.json, and the table afresh: each frame once and in order, under each object's last name."""
        coco.write(self.path / "masks.json", self._standing())
        table.write(self.path / "measurements.csv", (result for _, result in self._standing()), self._at)

    def _standing(self) -> Iterator[tuple[str, Result]]:
        for record in self._journal:
            objects = tuple(
                replace(found, name=self._names.get(found.serial, found.name)) for found in record.result.objects
            )
            yield record.mask, replace(record.result, objects=objects)

    def _with_takes(self, result: Result, earlier: Result) -> Result:
        taken = (found for found in rescaled(earlier, result.spacing).objects if found.serial in self._taken)
        objects = {found.serial: found for found in taken}
        objects |= {found.serial: found for found in result.objects if found.serial not in objects}
        return replace(result, objects=tuple(sorted(objects.values(), key=lambda found: found.drawn)))
