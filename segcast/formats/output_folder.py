"""A run's output folder as it is written. A frame is in all of its files, or in none."""

import json
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from segcast.errors import InputError
from segcast.formats import coco, table
from segcast.formats.files import Log, check_empty, write_whole
from segcast.formats.journal import Journal, Record
from segcast.formats.label_images import png_of
from segcast.formats.videos import VideoWriter, overlay
from segcast.project.results import rescaled
from segcast.wire import Result

FORMAT_VERSION = 1
VIDEOS = ("overlay", "feed")
RESERVE_BYTES = 65536
"""Held back, so that the last summary can be written on a full disk."""


class OutputFolder:
    def __init__(self, path: Path) -> None:
        check_empty(path)
        self.path, self._journal = path, Journal(path)
        try:
            (path / "masks").mkdir(parents=True)
            table.write(path / "measurements.csv", ())
            self._lines, self._rows = Log(self._journal.path), Log(path / "measurements.csv")
            self._reserve = tempfile.TemporaryFile(dir=path, buffering=0)  # noqa: SIM115
            self._reserve.write(os.urandom(RESERVE_BYTES))
        except OSError as error:
            raise InputError(f"cannot write to {path}: {error.strerror}") from None
        self.videos = {kind: VideoWriter(path / f"{kind}.mkv", kind == "feed") for kind in VIDEOS}
        self._names: dict[int, str] = {}
        self._taken: set[int] = set()

    def film(self, kinds: Collection[str], rgb: np.ndarray, result: Result, clock_s: float) -> dict[str, int]:
        return dict(
            self.videos[kind].add(overlay(rgb, result) if kind == "overlay" else rgb, clock_s) for kind in kinds
        )

    def add(self, record: Record, labels: np.ndarray) -> None:
        """It replaces the frame's earlier result, but for the objects of takes that have ended."""
        if self._taken and self._journal.has(record.number):
            record = replace(record, result=self._with_takes(record.result, self._journal.get(record.number).result))
            labels = record.result.labels
        with (
            self._lines.adding(msgspec.json.encode(record) + b"\n") as start,
            self._rows.adding(table.encoded(table.rows_of(record.result))),
        ):
            write_whole(self.path / "masks" / f"{record.mask}.png", png_of(labels))
        self._journal.note(record.number, start)
        self._names |= {found.serial: found.name for found in record.result.objects}

    def take(self, name: str, record: Record, serials: Collection[int]) -> None:
        self.add(record, record.result.labels)
        rows = [[table.as_text(name), *row] for row in table.rows_of(record.result)]
        table.append(self.path / "takes.csv", ("take", *table.COLUMNS), rows)
        self._taken.update(serials)

    def rename(self, names: Mapping[int, str]) -> None:
        self._names = {serial: names.get(serial, name) for serial, name in self._names.items()}

    def summarise(self, facts: dict[str, Any]) -> None:
        summary = {"format_version": FORMAT_VERSION, **facts, "objects": dict(sorted(self._names.items()))}
        write_whole(self.path / "summary.json", json.dumps(summary, indent=2).encode())

    def tabulate(self, name: str, rows: list[tuple]) -> None:
        write_whole(self.path / name, table.encoded(rows))

    def stop(self) -> None:
        for file in (self._reserve, self._lines, self._rows):
            file.close()

    def compile(self) -> None:
        """Writes masks.json, and the table afresh: each frame once and in order, under each object's last name."""
        coco.write(self.path / "masks.json", self._standing())
        table.write(self.path / "measurements.csv", (result for _, result in self._standing()))

    def _standing(self) -> Iterator[tuple[str, Result]]:
        for record in self._journal:
            objects = tuple(replace(found, name=self._names[found.serial]) for found in record.result.objects)
            yield record.mask, replace(record.result, objects=objects)

    def _with_takes(self, result: Result, earlier: Result) -> Result:
        taken = (found for found in rescaled(earlier, result.spacing).objects if found.serial in self._taken)
        objects = {found.serial: found for found in taken}
        objects |= {found.serial: found for found in result.objects if found.serial not in objects}
        return replace(result, objects=tuple(sorted(objects.values(), key=lambda found: found.drawn)))
