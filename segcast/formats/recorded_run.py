"""A run's output folder as it is read back, with any masks that were edited since."""

import filecmp
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from segcast import labels, limits
from segcast.errors import InputError
from segcast.formats import first_release, journal
from segcast.formats.images import open_image
from segcast.formats.journal import Journal, Record
from segcast.formats.label_images import read_labels
from segcast.project.results import remeasured
from segcast.wire import Object, Result, Rle, Spacing


class RecordedRun:
    def __init__(self, path: Path) -> None:
        try:
            self.summary = summary = json.loads((path / "summary.json").read_bytes())
            version, self._names = (
                summary["format_version"],
                msgspec.convert(summary["objects"], dict[int, str], str_keys=True),
            )
            self.removed = msgspec.convert(summary.get("removed", []), frozenset[int])
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{path} is not a run's output folder: it has no readable summary.json") from None
        if version > journal.FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer segcast")
        self.path, self._spacing = path, msgspec.convert(summary.get("spacing"), Spacing | None)
        self.journal = Journal.read(path) if (path / journal.FILE_NAME).exists() else None
        self.records: Iterable[Record] = self.journal or first_release.records_of(path, self._spacing)
        """As they were written, whatever has been edited since."""
        self._ids = {found.id: found for record in self.records for found in record.result.objects}
        for label, name in self._names.items():
            if label <= limits.MAX_ID:
                self._ids.setdefault(label, Object(label, name, "lost", 0, Rle((0, 0), ""), serial=label))

    def __iter__(self) -> Iterator[Record]:
        """One for each PNG. Its `frame` is None if only the source can say which that is."""
        files = {file.stem: file for file in self.path.glob("masks/[!.]*.png")}
        for record in self.records:
            if file := files.pop(record.mask, None):
                yield replace(record, result=self._edited(record.result, file))
        for name, file in sorted(files.items()):
            number = int(name) if name.isdecimal() else None
            blank = Result(run="", frame=number, size=(0, 0), captured_at=0, spacing=self._spacing)
            yield Record(name, self._edited(blank, file))

    def filmed(self, video: Path) -> dict[int, list[int]] | None:
        """If this is one of the run's own videos or a copy of one: where in it each frame is shown."""
        twins = (file for file in self.path.glob("*.mkv") if video.is_file() and filecmp.cmp(file, video))
        if not (twin := next(twins, None)):
            return None
        if self.journal:
            positions: dict[int, list[int]] = {}
            for _, record in self.journal.history():
                if twin.name in record.filmed:
                    positions.setdefault(record.number, []).append(record.filmed[twin.name])
            return positions
        import av

        with av.open(str(twin)) as container:
            count, numbers = sum(bool(packet.size) for packet in container.demux()), [r.number for r in self.records]
        if count != len(numbers):
            raise InputError(
                f"{video} holds {count} of the run's {len(numbers)} frames, and the run did not note which"
            )
        return {number: [position] for position, number in enumerate(numbers)}

    def _edited(self, result: Result, file: Path) -> Result:
        """An image editor may have saved it in colour, which keeps its meaning, or in grey, which does not."""
        if np.array_equal(np.asarray(open_image(file, str(file))), result.labels):
            return self._named(result)
        image = read_labels(file, {tuple(labels.PALETTE[label].tolist()): label for label in self._ids})
        if unknown := set(labels.ids(image)) - self._ids.keys():
            raise InputError(
                f"{file} has a colour or value ({min(unknown)}) that is none of the run's objects {sorted(self._ids)}"
            )
        before = result.labels if result.size == image.shape else np.zeros_like(image)
        if result.objects:
            labels.check_fit(image, result.size, str(file))
        objects = list(result.objects)
        for label in labels.ids(np.r_[image[image != before], before[image != before]]):
            same = [found for found in objects if found.id == label]
            if len(same) > 1:
                raise InputError(f"{file} was edited, but its value {label} stands for the objects of several takes")
            edited = replace(
                same[0] if same else replace(self._ids[label], caliper=None), confidence=1.0, drawn=True, origin="drawn"
            )
            objects = [
                *(found for found in objects if found.id != label),
                remeasured(edited, image == label, result.spacing),
            ]
        return self._named(replace(result, size=image.shape, objects=tuple(objects)))

    def _named(self, result: Result) -> Result:
        names, objects = self._names if self.journal else {}, sorted(result.objects, key=lambda found: found.serial)
        return replace(result, objects=tuple(replace(o, name=names.get(o.serial, o.name)) for o in objects))


def filmed_by_run(masks: Path, video: Path) -> dict[int, list[int]] | None:
    """If the video was filmed by the run that these masks are of: the positions in it of each of the run's frames."""
    inside = masks.name in ("masks.json", "drawings.json", "masks")
    folder = masks.parent if inside else masks.parent.parent if masks.parent.name == "masks" else masks
    return RecordedRun(folder).filmed(video) if video.suffix == ".mkv" and (folder / "summary.json").is_file() else None
