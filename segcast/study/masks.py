"""Reads stored masks, from a run's folder or an annotation, and matches them to the frames of a clip."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from segcast import labels
from segcast.errors import InputError
from segcast.formats import coco
from segcast.formats.annotations import read_drawings
from segcast.formats.journal import Record
from segcast.formats.naming import by_number
from segcast.formats.placement import read_placed
from segcast.formats.recorded_run import RecordedRun, filmed_by_run
from segcast.formats.volumes import is_volume
from segcast.project.drawings import Drawings
from segcast.project.results import measured, remeasured, rescaled, with_scale_flag
from segcast.project.zooms import is_same_zoom
from segcast.stream.sources import EndedEarly, Frame, Source, open_source
from segcast.stream.sources.volume import volume_spacing
from segcast.study.batch_folder import is_batch
from segcast.study.locating import position_in
from segcast.wire import Result, Spacing


class FrameHeader(NamedTuple):
    """A frame of a clip, without its picture."""

    name: str | None
    size: tuple[int, int]
    time: float | None
    spacing: Spacing | None
    grey: bool


def numbered_frames(clip: str, only: range | None = None) -> Iterator[tuple[int, Frame]]:
    source = open_source(clip)
    if source.live:
        raise InputError(f"{source.label} is live; record it with --record-feed first")
    with suppress(EndedEarly):
        yield from source.between(only[0], only[-1]) if only else source.numbered(0)


def frame_headers(clip: str) -> dict[int, FrameHeader]:
    headers = {
        at: FrameHeader(
            frame.name, frame.rgb.shape[:2], frame.time, frame.spacing, (frame.rgb == frame.rgb[..., :1]).all()
        )
        for at, frame in numbered_frames(clip)
    }
    if not headers:
        raise InputError(f"{clip} holds no frame that can be decoded")
    return headers


class Masks:
    """The stored masks of a run or an annotation. Only frames that were played or drawn have any."""

    def __init__(self, path: Path, clip: str | None = None) -> None:
        if is_batch(path):
            raise InputError(f"{path} is a whole batch; give one clip's folder in {path / 'clips'}")
        self.path, self._run = path, RecordedRun(path) if (path / "summary.json").exists() else None
        locate = partial(position_in, open_source(clip), path) if clip and not self._run else by_number
        self._drawings = Drawings() if self._run else read_drawings(path, locate, clip=clip)
        self._clip = clip
        self.removed = self._run.removed if self._run else frozenset()
        summary = self._run.summary if self._run else {}
        self.mode: str | None = summary.get("settings", {}).get("mode")
        self.at: list[float] = summary.get("settings", {}).get("at", [])

    def __iter__(self) -> Iterator[Record]:
        if self._run:
            yield from self._run
            return
        given = self._drawings.calibration
        spacing, calibrated = (given.spacing, given.zoom) if given else (None, 1)
        if is_volume(self.path):
            spacing = volume_spacing(read_placed(self.path, self._clip)[0])
        for result in coco.results_of(self._drawings):
            changed = not is_same_zoom(result.zoom, calibrated)
            result = measured(result, None if changed else spacing)
            yield Record(f"{result.frame:06d}", with_scale_flag(result, changed))

    def own_clip(self) -> str:
        """The untouched feed that the run filmed, or else the file that it played."""
        played = self._run.summary.get("source", "") if self._run else ""
        if clip := next((file for file in (self.path / "feed.mkv", Path(played)) if played and file.exists()), None):
            return str(clip)
        raise InputError(f"give the clip of {self.path} as --source; a live feed must be recorded with --record-feed")

    def check_is_of(self, source: Source) -> None:
        """A run on a file knows that file. One on a live feed can be shown only on a video that it filmed."""
        summary = self._run.summary if self._run else {}
        if summary.get("fingerprint", source.fingerprint) != source.fingerprint and not filmed_by_run(
            self.path, Path(source.label)
        ):
            raise InputError(
                f"{self.path} holds the masks of {summary['source']}, and {source.label} is another recording"
            )

    def placed(self, clip: str, headers: dict[int, FrameHeader]) -> Iterator[tuple[int, Result]]:
        """Yields each result with its position in the clip. One with no time or spacing gets the clip's."""
        filmed = filmed_by_run(self.path, Path(clip))
        by_name = {header.name: position for position, header in headers.items() if header.name}
        by_time = {round(header.time, 6): position for position, header in headers.items() if header.time is not None}
        for record in self:
            result = record.result
            if filmed is not None:
                positions = [at for at in filmed.get(record.number, []) if at in headers]  # A video may be cut off.
            elif self._run and (record.mask in by_name or not record.mask.isdecimal()):
                positions = [by_name.get(record.mask, by_name.get(record.mask.rpartition(".")[0], -1))]
            elif result.position is None and result.source_time is not None:
                positions = [by_time.get(round(result.source_time, 6), record.number)]
            else:
                positions = [record.number if result.position is None else result.position]
            for position in positions:
                if position not in headers:
                    raise InputError(f"the mask {record.mask} of {self.path} belongs to no frame of {clip}")
                yield position, self._fitted(result, position, headers[position])

    def _fitted(self, result: Result, position: int, header: FrameHeader) -> Result:
        if result.size != header.size:
            image = labels.padded(result.labels, header.size) if self._drawings.cropped else result.labels
            labels.check_fit(image, header.size, f"the mask of frame {position}")
            masks = [labels.padded(found.mask.decode(), header.size) for found in result.objects]
            objects = tuple(remeasured(*pair, result.spacing) for pair in zip(result.objects, masks, strict=True))
            result = msgspec.structs.replace(result, size=header.size, objects=objects)
        time = header.time if result.source_time is None else result.source_time
        frame = position if result.frame is None else result.frame
        spacing = result.spacing or (header.spacing if result.zoom == 1 else None)
        return rescaled(msgspec.structs.replace(result, frame=frame, source_time=time), spacing)
