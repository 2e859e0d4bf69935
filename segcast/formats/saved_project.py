"""An output folder of a file, read back so that the work in it can go on."""

import csv
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from segcast.errors import InputError
from segcast.formats import coco, journal
from segcast.formats.journal import Record
from segcast.formats.recorded_run import RecordedRun
from segcast.project.drawings import Drawing, Drawings, PlacedCaliper
from segcast.project.results import FIXED
from segcast.project.store import FrameInfo, MaskStore
from segcast.wire import Object


@dataclass(frozen=True)
class SavedProject:
    path: Path
    summary: dict[str, Any]
    drawings: Drawings
    records: dict[int, Record]
    """By position. Of several loops, the last stands."""
    takes: list[str]
    edited: set[int]
    """The positions whose PNG was changed by another program. Those masks are among the drawings."""

    @classmethod
    def read(cls, path: Path) -> "SavedProject | None":
        """None if the folder holds no run that kept a journal."""
        if not ((path / journal.FILE_NAME).is_file() and (path / "summary.json").is_file()):
            return None
        summary = (run := RecordedRun(path)).summary
        records = {r.result.position: r for r in run.journal or () if r.result.position is not None}
        drawings = coco.read_saved(file) if (file := path / "drawings.json").exists() else Drawings()
        takes, taken = _takes(path / "takes.csv")
        taken = taken if summary["settings"]["mode"] == "track" else set()  # A take ends no class of scene mode.
        registry = drawings.registry.without(label for label, at in drawings.registry.serials.items() if at in taken)
        names = {int(serial): name for serial, name in summary["objects"].items()}
        removed = frozenset(
            summary.get("removed", names.keys() - registry.names.keys() - taken if drawings.frames else ())
        )
        names = {serial: f"object {serial}" for serial in removed} | names | dict(registry.names)
        registry = replace(registry, names=names, removed=removed - {*registry.serials.values()})
        frames, calipers, edited = (
            {at: dict(drawn) for at, drawn in drawings.frames.items()},
            dict(drawings.calipers),
            set(),
        )
        for record in run:
            at = record.result.position
            if at is None or at not in records or records[at].number != record.number:
                continue
            journalled = {found.serial: found.mask for found in records[at].result.objects}
            for found in (found for found in record.result.objects if found.serial in registry.serials.values()):
                if found.mask != journalled.get(found.serial):
                    frames.setdefault(at, {})[found.serial] = Drawing(found.mask)
                    edited.add(at)
                if found.caliper and "removed" not in summary:  # Migration: 0.2.0 kept a caliper's readings alone.
                    calipers.setdefault(found.serial, PlacedCaliper(at, found.caliper.start, found.caliper.end))
        drawings = replace(drawings, registry=registry, frames=dict(sorted(frames.items())), calipers=calipers)
        return cls(path, summary, drawings, records, takes, edited)

    @property
    def looped(self) -> int:
        """The number of frames in the loops that were finished."""
        return max((record.number - position for position, record in self.records.items()), default=0)

    def check_is_of(self, label: str, fingerprint: str | None) -> None:
        """A folder of 0.2.0 knows only its source's name."""
        same_name = Path(self.summary["source"]).name == Path(label).name
        if not (self.summary["fingerprint"] == fingerprint if self.summary.get("fingerprint") else same_name):
            other = "another version of this file" if same_name else self.summary["source"]
            raise InputError(f"the output folder {self.path} is not empty: it holds work on {other}")

    def fill(self, store: MaskStore, plays: Callable[[int], bool], everything: bool) -> dict[int, range]:
        """Puts its masks into a store: `everything`, or else those that were tracked from the store's own drawings.

        Returns the span of each serial's propagated masks.
        """
        tracked: dict[int, list[int]] = {}
        calibration, serials = self.drawings.calibration, store.drawings.registry.serials.values()
        for (before, earlier), (at, later) in pairwise(sorted(self.records.items())):
            if earlier.result.zoom != later.result.zoom:
                store.zooms.add(range(before + 1, at + 1), later.result.zoom / earlier.result.zoom)
        for position, record in ((at, record) for at, record in sorted(self.records.items()) if plays(at)):
            result, name = record.result, record.mask.removesuffix(f".{record.number:06d}")
            own = result.spacing.origin in ("user", "calibration") if result.spacing else result.zoom != 1
            announced = calibration.announced if calibration and own else result.spacing
            named = None if name == f"{record.number:06d}" else name
            store.frames[position] = FrameInfo(msgspec.structs.replace(result, objects=()), named, announced)
            for found in (found for found in result.objects if found.serial in serials):
                basis = self._basis(record, found, store)
                current = (stretch := store.stretch_at(found.serial, position)) and basis == stretch.basis
                if found.origin not in FIXED and (everything or current):
                    store.put(found.serial, position, record.mask_of(found.serial), basis is not None, basis)
                if basis is not None and everything:
                    tracked.setdefault(found.serial, []).append(position)
                if everything:
                    carried = (
                        found.caliper
                        and store.is_settled(found.serial, position)
                        and (basis is not None or found.drawn)
                    )
                    store.put_crossing(found, position, store.caliper_basis(found.serial) if carried else 0)
        store.changed = {at for at in store.frames if at in self.edited or self._differs(store, at)}
        return {serial: range(positions[0], positions[-1] + 1) for serial, positions in tracked.items()}

    def _basis(self, record: Record, found: Object, store: MaskStore) -> int | None:
        """Migration: 0.2.0 noted no basis, but it tracked all of a batch's frames, and those with no capture time."""
        if "removed" in self.summary or (record.result.captured_at and not (self.path / "inputs.json").exists()):
            return record.propagated.get(found.serial)
        return stretch.basis if (stretch := store.stretch_at(found.serial, record.result.position or 0)) else None

    def _differs(self, store: MaskStore, position: int) -> bool:
        """Whether a frame's record is behind the drawings, as after a crash, or lacks what it needs to be reopened."""
        record, drawings = self.records[position], store.drawings
        present = [found for found in record.result.objects if found.serial in drawings.registry.serials.values()]
        fixed = {found.id: found.mask for found in present if found.origin in FIXED}
        return (
            "removed" not in self.summary
            or fixed != {label: drawing.mask for label, drawing in drawings.on(position).items()}
            or record.result.spacing
            != drawings.spacing(record.result.size, store.frames[position].announced, record.result.zoom)
        )


def _takes(file: Path) -> tuple[list[str], set[int]]:
    """The takes' names, and the serials of their objects."""
    if not file.exists():
        return [], set()
    with file.open(newline="", encoding="utf-8-sig") as stream:
        rows = list(csv.DictReader(stream))
    try:
        takes = dict.fromkeys((row["take"], row["frame"], row["captured_at"]) for row in rows)
        return [name for name, *_ in takes], {int(row["serial"]) for row in rows}
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{file} is not as segcast wrote it; move it out of the folder") from None
