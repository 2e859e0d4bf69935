"""Reads and writes label volumes, and 3D Slicer's .seg.nrrd, which may be cropped and may have layers."""

import gzip
import logging
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from segcast import labels, limits
from segcast.errors import InputError
from segcast.formats.coco import UNKNOWN_SCORE
from segcast.formats.placement import read_placed
from segcast.project.drawings import Drawing, Drawings
from segcast.wire import Kind, Rle, Spacing

log = logging.getLogger(__name__)

Position = Annotated[int, msgspec.Meta(ge=0)]
EXPORTED_ID = r"segcast_(\d+)"
"""The ID of an exported segment holds its object's id, because Slicer keeps IDs but renumbers label values."""
SLICES_TAG = "segcast.slices"
"""A JSON list of [slice, checksum, score], one for each exported mask. The score of a person's mask is null."""
SILENT_TAG = "segcast.silent"
"""What earlier releases wrote instead: the slices that had masks of other objects, and no result for this one."""
KIND_TAGS: dict[Kind, str] = {"curve": "segcast.curve", "landmark": "segcast.landmark"}


class Segment(NamedTuple):
    layer: int
    value: int
    name: str
    kind: Kind
    exported: dict[int, tuple[int, float | None]]
    """The checksum and score of each mask as it was exported, by slice."""
    silent: set[int] | None
    """None unless an earlier release exported the segment."""

    def drawing(self, layers: np.ndarray, position: int) -> Drawing | None:
        """Returns what a slice of (H, W, layers) says of this segment, if anything."""
        mask = layers[..., min(self.layer, layers.shape[2] - 1)] == self.value
        checksum, score = self.exported.get(position, (None, None))
        if checksum == _checksum(mask):
            return Drawing(Rle.of(mask), score)
        if mask.any():
            return Drawing(Rle.of(mask), None if self.silent is None else UNKNOWN_SCORE)
        if not layers.any():  # The user may have cleared the slice to have it tracked again.
            return None
        if self.silent is not None and position not in self.silent:
            return Drawing(Rle.of(mask), 0.0)
        return None if checksum is None else Drawing(Rle.of(mask))


def read(path: Path, clip: str | None = None) -> Drawings:
    volume, (left, top, first) = read_placed(path, clip)
    try:
        segments = _segments(volume.fields)
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"the segments of {path} are damaged or cannot be used: {error}") from None
    if not segments and volume.pixels.ndim > 3:
        raise InputError(f"{path} has {volume.pixels.shape[3]} values a pixel, and a label map has one")

    slices = {at: stored for at, stored in enumerate(volume.pixels, first) if stored.any()}
    frames: dict[int, Mapping[int, Drawing]] = {}
    overlaps, blank = [], np.zeros_like(volume.pixels[0])  # Slicer may crop empty slices away.
    for at in sorted({*slices}.union(*(segment.exported for segment in segments.values()))):
        layers = np.pad(np.atleast_3d(slices.get(at, blank)), ((top, 0), (left, 0), (0, 0)))
        frames[at] = {label: drawing for label, segment in segments.items() if (drawing := segment.drawing(layers, at))}
        if not segments:
            frames |= Drawings.of([(at, labels.validate_labels(layers[..., 0], str(path)))]).frames
        overlaps += [at] * bool(layers.shape[2] > 1 and (np.count_nonzero(layers, 2) > 1).any())
    if overlaps:
        log.warning("Segments of %s overlap on %d slices, from %d on, and stay whole", path, len(overlaps), overlaps[0])
    kinds = {label: segment.kind for label, segment in segments.items()}
    drawings = Drawings.named(frames, {label: segment.name for label, segment in segments.items()}, kinds)
    return replace(drawings, cropped=path.name.lower().endswith(".seg.nrrd"))


def _segments(fields: dict[str, str]) -> dict[int, Segment]:
    """Returns the segments by id. One that was added in Slicer has its label value as its id, if that is free."""
    numbers = sorted(int(match[1]) for key in fields if (match := re.fullmatch(r"Segment(\d+)_ID", key)))
    if len(numbers) > limits.MAX_ID:
        limits.check_count(len(numbers))
    ours = {number: re.fullmatch(EXPORTED_ID, fields[f"Segment{number}_ID"]) for number in numbers}
    taken, segments = {int(match[1]) for match in ours.values() if match}, {}
    for number, match in ours.items():
        value = int(fields.get(f"Segment{number}_LabelValue", 1))
        free = (label for label in (value, *range(1, 255)) if label not in taken and label < 255)
        taken.add(label := int(match[1]) if match else next(free))
        tags = dict(re.findall(r"([^:|]+):([^|]*)", fields.get(f"Segment{number}_Tags", "")))
        listed = msgspec.json.decode(tags.get(SLICES_TAG, "[]"), type=list[tuple[Position, int, float | None]])
        exported = {at: (checksum, score) for at, checksum, score in listed}
        silent = {*map(int, tags.get(SILENT_TAG, "").split())} if match and SLICES_TAG not in tags else None
        layer, name = fields.get(f"Segment{number}_Layer", number), fields.get(f"Segment{number}_Name", "")
        kind: Kind = next((kind for kind, tag in KIND_TAGS.items() if tag in tags), "area")
        segments[label] = Segment(int(layer), value, name, kind, exported, silent)
    return segments


def _checksum(mask: np.ndarray) -> int:
    """Returns the CRC-32 of the pixels' coordinates, which a crop on the right or below does not change."""
    return zlib.crc32(np.argwhere(mask).astype("<u2").tobytes())


def write_nrrd(
    file: Path, frames: Iterable[np.ndarray], shape: tuple[int, ...], spacing: Spacing | None, fields: dict[str, str]
) -> None:
    """Writes uint8 frames as a volume of `shape` (frames, H, W[, 3]), one at a time."""
    x, y = (spacing.x_mm, spacing.y_mm) if spacing else (1, 1)
    colour = len(shape) == 4
    header = [
        "NRRD0004",
        "type: unsigned char",
        f"dimension: {len(shape)}",
        "space: left-posterior-superior",
        f"sizes: {'3 ' * colour}{shape[2]} {shape[1]} {shape[0]}",
        f"space directions: {'none ' * colour}({x},0,0) (0,{y},0) (0,0,1)",
        f"kinds: {'vector ' * colour}domain domain domain",
        "encoding: gzip",
        "space origin: (0,0,0)",
        *(f"{key}:={' '.join(value.split()).replace(chr(92), chr(92) * 2)}" for key, value in fields.items()),
    ]
    with file.open("wb") as stream:
        stream.write(("\n".join(header) + "\n\n").encode())
        with gzip.GzipFile("", "wb", 3, stream, mtime=0) as packed:
            for frame in frames:
                packed.write(frame.tobytes())


def write(file: Path, drawings: Drawings, shape: tuple[int, int, int], spacing: Spacing | None) -> None:
    """Writes a Slicer segmentation of (slices, H, W). It has one layer, so the masks must not overlap."""
    fields = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    for number, label in enumerate(drawings.registry.serials):
        drawn = ((at, drawings.on(at)[label]) for at in drawings.positions(label))
        listed = msgspec.json.encode([(at, _checksum(mask.decode()), score) for at, (mask, score, _) in drawn]).decode()
        segment = {
            "ID": f"segcast_{label}",
            "Name": drawings.registry.name(label),
            "NameAutoGenerated": "0",
            "Color": " ".join(f"{level / 255:.4f}" for level in labels.PALETTE[label]),
            "ColorAutoGenerated": "0",
            "LabelValue": str(label),
            "Layer": "0",
            "Tags": f"{SLICES_TAG}:{listed}|"
            + (f"{tag}:1|" if (tag := KIND_TAGS.get(drawings.registry.kind(label))) else ""),
            "Extent": f"0 {shape[2] - 1} 0 {shape[1] - 1} 0 {shape[0] - 1}",
        }
        fields |= {f"Segment{number}_{key}": value for key, value in segment.items()}
    images = (drawings.image(at) if at in drawings.frames else np.zeros(shape[1:], np.uint8) for at in range(shape[0]))
    write_nrrd(file, images, shape, spacing, fields)
