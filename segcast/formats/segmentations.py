"""Label maps as volumes, and 3D Slicer's .seg.nrrd, which may be cropped and may have layers."""

import gzip
import logging
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segcast import labels, limits
from segcast.errors import InputError
from segcast.formats.volumes import read_volume
from segcast.project.drawings import Drawing, Drawings
from segcast.wire import Rle, Spacing

log = logging.getLogger(__name__)

OURS = r"segcast_(\d+)"
"""A segment's ID in segcast's exports. Slicer renumbers values, and keeps this."""
SILENT_TAG = "segcast.silent"
"""The slices on which an exported segment was neither seen nor missed."""
CURVE_TAG = "segcast.curve"


class Segment(NamedTuple):
    layer: int
    value: int
    name: str
    silent: frozenset[int] | None
    """On any other slice that has labels, no pixels means absent. None for one drawn by hand, where it never does."""
    curve: bool


def read(path: Path) -> Drawings:
    volume = read_volume(path)
    segments = _segments(volume.fields)
    if not segments and volume.pixels.ndim > 3:
        raise InputError(f"{path} has {volume.pixels.shape[3]} values a pixel, and a label map has one")
    offsets = volume.fields.get("Segmentation_ReferenceImageExtentOffset", "0 0 0")
    left, top, first = map(int, offsets.split())
    if min(left, top, first) < 0:
        raise InputError(f"{path} reaches outside the volume that it segments")

    frames, overlaps = {}, []
    for position, stored in enumerate(volume.pixels, first):
        if stored.any():
            padded = np.pad(stored.reshape(*stored.shape[:2], -1), ((top, 0), (left, 0), (0, 0)))
            frames[position] = _drawn(padded, segments, position) if segments else _plain(padded[..., 0], path)
            overlaps += [position] * bool(padded.shape[2] > 1 and (np.count_nonzero(padded, 2) > 1).any())
    if overlaps:
        log.warning(
            "Segments of %s overlap on %d slices, from %d on; a mask has the highest id there",
            path,
            len(overlaps),
            overlaps[0],
        )
    curves = (label for label, segment in segments.items() if segment.curve)
    drawings = Drawings.named(frames, {label: segment.name for label, segment in segments.items()}, curves)
    return replace(drawings, cropped=path.name.lower().endswith(".seg.nrrd"))


def _segments(fields: dict[str, str]) -> dict[int, Segment]:
    """By id."""
    numbers = sorted(int(match[1]) for key in fields if (match := re.fullmatch(r"Segment(\d+)_ID", key)))
    if len(numbers) > limits.MAX_ID:
        limits.check_count(len(numbers))
    ours = {number: re.fullmatch(OURS, fields[f"Segment{number}_ID"]) for number in numbers}
    taken, segments = {int(match[1]) for match in ours.values() if match}, {}
    for number, match in ours.items():
        value = int(fields.get(f"Segment{number}_LabelValue", 1))
        free = (label for label in (value, *range(1, 255)) if label not in taken and label < 255)
        taken.add(label := int(match[1]) if match else next(free))
        layer = int(fields.get(f"Segment{number}_Layer", number))
        listed = re.search(rf"{SILENT_TAG}:([\d ]*)", tags := fields.get(f"Segment{number}_Tags", ""))
        silent = frozenset(map(int, listed[1].split() if listed else ())) if match else None
        segments[label] = Segment(
            layer, value, fields.get(f"Segment{number}_Name", f"object {label}"), silent, CURVE_TAG in tags
        )
    return segments


def _drawn(layers: np.ndarray, segments: dict[int, Segment], position: int) -> dict[int, Drawing]:
    drawn = {}
    for label, segment in segments.items():
        mask = layers[..., min(segment.layer, layers.shape[2] - 1)] == segment.value
        if mask.any() or (segment.silent is not None and position not in segment.silent):
            drawn[label] = Drawing(Rle.of(mask), None if segment.silent is None else 1.0)
    return drawn


def _plain(image: np.ndarray, path: Path) -> dict[int, Drawing]:
    return {label: Drawing(mask) for label, mask in labels.encoded(labels.normalised(image, str(path))).items()}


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


def segment_fields(
    names: dict[int, str], silent: dict[int, list[int]], curves: set[int], shape: tuple[int, ...]
) -> dict[str, str]:
    """The header fields that make a label volume a Slicer segmentation."""
    fields = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    for number, (label, name) in enumerate(names.items()):
        segment = {
            "ID": f"segcast_{label}",
            "Name": name,
            "NameAutoGenerated": "0",
            "Color": " ".join(f"{level / 255:.4f}" for level in labels.PALETTE[label]),
            "ColorAutoGenerated": "0",
            "LabelValue": str(label),
            "Layer": "0",
            "Tags": f"{SILENT_TAG}:{' '.join(map(str, silent[label]))}|" + f"{CURVE_TAG}:1|" * (label in curves),
            "Extent": f"0 {shape[2] - 1} 0 {shape[1] - 1} 0 {shape[0] - 1}",
        }
        fields |= {f"Segment{number}_{key}": value for key, value in segment.items()}
    return fields
