"""Exports a clip and its masks for 3D Slicer."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from segcast.errors import InputError
from segcast.formats import coco, segmentations
from segcast.formats.files import filling
from segcast.project.drawings import Drawing, Drawings
from segcast.stream.sources import open_source
from segcast.study.masks import FrameHeader, Masks, frame_headers, numbered_frames
from segcast.wire import Result, Spacing, rle

log = logging.getLogger(__name__)


def export_clip(clip: str, path: Path | None, out: Path, spacing: Spacing | None) -> None:
    """Writes the clip and its masks as volumes. A run's folder, or a live source, has only masks to give."""
    run = path or Path(clip)
    with filling(out) as draft:
        if (run / "summary.json").is_file() and (run == Path(clip) or open_source(clip).live):
            coco.write(draft / "masks.json", ((record.mask, record.result) for record in Masks(run)))
        else:
            _write_volumes(clip, path, draft, spacing)


def _write_volumes(clip: str, path: Path | None, out: Path, spacing: Spacing | None) -> None:
    """Slice N is frame N. A damaged frame is black."""
    masks, headers = Masks(path, clip) if path else None, frame_headers(clip)
    first = headers[min(headers)]
    if resized := [position for position, header in headers.items() if header.size != first.size]:
        raise InputError(f"{clip} changes size at frame {resized[0]}, and a volume cannot")
    # If a frame was played in several loops, its last result that has objects is used.
    placed = sorted(masks.placed(clip, headers) if masks else (), key=lambda pair: (pair[0], bool(pair[1].objects)))
    results = dict(placed)
    names = {found.serial: found.name for result in results.values() for found in result.objects}
    ids, spacing = coco.ids_for(sorted(names)), _one_spacing(results, headers, spacing)
    shape, grey = (max(headers) + 1, *first.size), all(header.grey for header in headers.values())

    pictures = (rgb[..., 0] if grey else rgb for rgb in _pictures(clip))
    segmentations.write_nrrd(out / "clip.nrrd", pictures, shape if grey else (*shape, 3), spacing, _times(headers))
    if masks:
        kinds = {ids[found.serial]: found.kind for result in results.values() for found in result.objects}
        frames = {at: _visible(result, ids) for at, result in results.items()}
        drawings = Drawings.named(frames, {label: names[serial] for serial, label in ids.items()}, kinds)
        segmentations.write(out / "clip.seg.nrrd", drawings, shape, spacing)
        named = ((headers[at].name or f"{at:06d}", replace(result, frame=at)) for at, result in results.items())
        coco.write(out / "masks.json", named)


def _one_spacing(results: dict[int, Result], headers: dict[int, FrameHeader], given: Spacing | None) -> Spacing | None:
    known = [given] if given else [result.spacing for result in results.values() if result.spacing]
    known = known or [header.spacing for header in headers.values() if header.spacing]
    stepped = any(result.zoom != 1 for result in results.values()) or any(spacing.strips for spacing in known)
    if len({(spacing.x_mm, spacing.y_mm) for spacing in known}) > 1 or (known and stepped):
        log.warning("The spacing changes within the clip, and a volume has only one, so it is written in pixels")
        return None
    return known[0] if known else None


def _pictures(clip: str) -> Iterator[np.ndarray]:
    for _, frame in numbered_frames(clip):
        yield from [np.zeros_like(frame.rgb)] * frame.skipped
        yield frame.rgb


def _times(headers: dict[int, FrameHeader]) -> dict[str, str]:
    if not (known := {position: header.time for position, header in headers.items() if header.time is not None}):
        return {}
    times = np.interp(range(max(headers) + 1), list(known), list(known.values()))
    return {f"Seq_Frame{position:04d}_Timestamp": f"{time:.6f}" for position, time in enumerate(times)}


def _visible(result: Result, ids: dict[int, int]) -> dict[int, Drawing]:
    """Returns each mask as the label image shows it. One that is wholly covered is left out, since it is not absent."""
    shown = rle.encode(label_image(result, ids), [ids[found.serial] for found in result.objects])
    return {
        ids[found.serial]: Drawing(mask, None if found.drawn else found.confidence)
        for found in result.objects
        if (mask := shown[ids[found.serial]]).area() or found.state == "lost"
    }


def label_image(result: Result, ids: dict[int, int]) -> np.ndarray:
    """Paints each object with the value that `ids` gives its serial. Where masks overlap, the smaller is on top."""
    image = np.zeros(result.size, np.uint8)
    for found in sorted(result.objects, key=lambda found: -found.mask.area()):
        if image[mask := found.mask.decode()].any() and not found.landmark:
            log.warning("%s overlaps another object on frame %s; the COCO file has both", found.name, result.frame)
        image[mask] = ids[found.serial]
    return image
