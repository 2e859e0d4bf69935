"""The round trip with 3D Slicer: a clip and its masks out, and measurements from the edited masks."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from segcast import labels
from segcast.errors import InputError
from segcast.formats import segmentations, table
from segcast.formats.annotations import read_annotations, read_labels
from segcast.formats.coco import CocoWriter
from segcast.formats.recorder import FORMAT_VERSION, check_empty, check_new
from segcast.formats.volumes import is_volume
from segcast.measures import objects_of
from segcast.stream.sources import EndedEarly, Frame, open_source
from segcast.wire import Result, Spacing


@dataclass(frozen=True)
class Masks:
    """Label images that are read when asked for, by the frame's file name or else its number as six digits."""

    images: Mapping[str, Callable[[], np.ndarray]] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    spacing: Spacing | None = None
    cropped: bool = False

    def on(self, index: int, frame: Frame) -> np.ndarray:
        size, read = frame.rgb.shape[:2], self.images.get(frame.name or "") or self.images.get(f"{index:06d}")
        image = np.zeros(size, np.uint8) if read is None else read()
        image = labels.padded(image, size) if self.cropped else image
        labels.check_fit(image, size, f"the mask of frame {index}")
        return image


def read_masks(path: Path) -> Masks:
    if not path.is_dir():
        annotations = read_annotations(path)
        images = {f"{own.frame:06d}": own.labels.copy for own in annotations}
        spacing = next(open_source(str(path)).frames(0)).spacing if is_volume(path) else None
        masks = Masks(images, annotations[0].names, spacing, annotations[0].cropped)
    else:
        try:
            summary = json.loads((path / "summary.json").read_bytes())
        except (OSError, ValueError):
            raise InputError(f"{path} is not a run's output folder: it has no readable summary.json") from None
        if summary["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer segcast")
        files = sorted(path.glob("masks/[!.]*.png"))
        names = {int(label): name for label, name in summary["objects"].items()}
        masks = Masks(
            {file.stem: partial(_edited_mask, file, names) for file in files},
            names,
            msgspec.convert(summary["spacing"], Spacing | None),
        )
    present = sorted({label for read in masks.images.values() for label in labels.ids(read())})
    return Masks(
        masks.images, {label: f"object {label}" for label in present} | masks.names, masks.spacing, masks.cropped
    )


def _edited_mask(file: Path, names: dict[int, str]) -> np.ndarray:
    """An image editor may have saved it in colour, which keeps its meaning, or in grey, which does not."""
    image = read_labels(file, {tuple(labels.PALETTE[label].tolist()): label for label in names})
    if unknown := set(labels.ids(image)) - names.keys():
        raise InputError(
            f"{file} has a colour or value ({min(unknown)}) that is none of the run's objects {list(names)}"
        )
    return image


def export_clip(name: str, path: Path | None, out: Path, spacing: Spacing | None) -> None:
    check_empty(out)
    masks, first = read_masks(path) if path else Masks(), next(_frames(name))
    spacing, grey = spacing or masks.spacing or first.spacing, True
    fields: dict[str, str] = {}
    for count, frame in enumerate(_frames(name), 1):
        if frame.rgb.shape != first.rgb.shape:
            raise InputError(f"{name} changes size at frame {count - 1}, and a volume cannot")
        grey = grey and bool((frame.rgb == frame.rgb[..., :1]).all())
        fields |= {} if frame.time is None else {f"Seq_Frame{count - 1:04d}_Timestamp": f"{frame.time:.6f}"}
    if beyond := [key for key in masks.images if key.isdigit() and int(key) >= count and not first.name]:
        raise InputError(f"there is a mask for frame {int(beyond[0])}, but {name} has {count} frames")
    masks.on(0, first)
    out.mkdir(parents=True, exist_ok=True)
    shape = (count, *first.rgb.shape[:2])
    pictures = (frame.rgb[..., 0] if grey else frame.rgb for frame in _frames(name))
    segmentations.write_nrrd(out / "clip.nrrd", pictures, shape if grey else (*shape, 3), spacing, fields)
    if path:
        coco = CocoWriter(out / "masks.json")

        def images() -> Iterator[np.ndarray]:
            for index, frame in enumerate(_frames(name)):
                image = masks.on(index, frame)
                coco.add(_result(index, frame.time, image, masks, spacing), frame.name or f"{index:06d}")
                yield np.where(image == labels.UNLABELLED, np.uint8(0), image)

        segmentations.write_nrrd(
            out / "clip.seg.nrrd", images(), shape, spacing, segmentations.segment_fields(masks.names, shape)
        )
        coco.close()


def measure_masks(path: Path, source: str | None, out: Path, spacing: Spacing | None) -> None:
    """A row for each object on each frame that has a mask."""
    check_new(out)
    masks = read_masks(path)
    if source:
        results = [
            _result(index, frame.time, masks.on(index, frame), masks, spacing or masks.spacing or frame.spacing)
            for index, frame in enumerate(_frames(source))
            if frame.name in masks.images or f"{index:06d}" in masks.images
        ]
    elif not all(key.isdigit() for key in masks.images):
        raise InputError(f"the masks of {path} are named after images; give their folder as --source")
    else:
        results = [
            _result(int(key), None, read(), masks, spacing or masks.spacing) for key, read in masks.images.items()
        ]
    table.append(out, table.COLUMNS, (row for result in results for row in table.rows_of(result)))


def _frames(name: str) -> Iterator[Frame]:
    source = open_source(name)
    if source.live:
        raise InputError(f"{source.label} is live; record it with --record-feed first")
    with suppress(EndedEarly):
        yield from source.frames(0)


def _result(index: int, time: float | None, image: np.ndarray, masks: Masks, spacing: Spacing | None) -> Result:
    objects = objects_of(image, masks.names, {}, spacing)
    return Result(
        run="", frame=index, size=image.shape, source_time=time, captured_at=0, objects=objects, spacing=spacing
    )
