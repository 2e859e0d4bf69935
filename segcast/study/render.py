"""`segcast render`: a run as an MP4 to show, with filled masks, names and measures."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace

from segcast.errors import InputError
from segcast.formats.captions import WHITE, captioned
from segcast.formats.files import check_new
from segcast.formats.label_images import Colour
from segcast.formats.videos import write_mp4
from segcast.labels import PALETTE
from segcast.overlay import overlay
from segcast.prompters.geometry import Size, resize
from segcast.stream.sources import open_source
from segcast.study.margins import scan_areas
from segcast.study.masks import Masks, frame_headers, numbered_frames
from segcast.wire import Object, Result

TINT = 0.35
"""A mask's colour has this share of its pixels."""
SHORTEST_PX, LONGEST_PX = 480, 1920
"""The picture's longer side is brought within these, so that its text can be read and any player can decode it."""
LETTERS_SHARE, CAPTION_SHARE = 1 / 45, 0.4
"""The letters' size as a share of that side, and the most of the picture's height that the caption covers."""
SAMPLES = 40
"""The scan is told from its margins on this many frames."""


def render(run: Path, clip: str | None, out: Path, margins: bool = False) -> int:
    """Returns the number of frames, which go from the first that has a result to the last."""
    if out.suffix.lower() != ".mp4":
        raise InputError(f"{out} should end in .mp4")
    check_new(out)
    masks = Masks(run, clip)
    source = open_source(clip := clip or masks.own_clip())
    masks.check_is_of(source)
    headers = frame_headers(clip)
    results = {
        at: replace(result, objects=tuple(found for found in result.objects if found.serial not in masks.removed))
        for at, result in masks.placed(clip, headers)
    }
    if not results:
        raise InputError(f"{run} has no mask for any frame of {clip}")
    shown = range(min(results), max(results) + 1)
    sampled = (frame.rgb for _, frame in islice(numbered_frames(clip, shown), 0, None, math.ceil(len(shown) / SAMPLES)))
    areas = {} if margins else scan_areas(sampled, results.values())
    size = _video_size(headers[shown.start].size)

    def frames() -> Iterator[tuple[np.ndarray, float]]:
        for at, frame in numbered_frames(clip, shown):
            rgb = frame.rgb if margins else cv2.copyTo(frame.rgb, _area(areas, frame.size))
            picture = _letterboxed(_filled(rgb, results[at]) if at in results else rgb, size)
            yield _with_caption(picture, results.get(at)), at / source.fps if frame.time is None else frame.time

    return write_mp4(out, frames(), source.fps)


def _area(areas: dict[Size, np.ndarray], size: Size) -> np.ndarray:
    """A size that was too brief to be sampled takes the first one's."""
    return cv2.resize(
        np.uint8(areas.get(size, next(iter(areas.values())))), size[::-1], interpolation=cv2.INTER_NEAREST
    )


def _filled(rgb: np.ndarray, result: Result) -> np.ndarray:
    result = replace(result)  # A copy, since a result keeps its label image.
    tinted = cv2.addWeighted(rgb, 1 - TINT, cv2.applyColorMap(result.labels, PALETTE[:, None]), TINT, 0)
    return overlay(cv2.copyTo(tinted, result.labels, rgb.copy()), result)


def _video_size(size: Size) -> Size:
    """H.264 needs even sides."""
    scale = np.clip(max(size), SHORTEST_PX, LONGEST_PX) / max(size)
    return 2 * math.ceil(size[0] * scale / 2), 2 * math.ceil(size[1] * scale / 2)


def _letterboxed(rgb: np.ndarray, size: Size) -> np.ndarray:
    """A picture that lacks only the last row or column is not resampled."""
    scale = min(size[0] / rgb.shape[0], size[1] / rgb.shape[1])
    if not all(0 <= side - own <= 1 for side, own in zip(size, rgb.shape, strict=False)):
        rgb = resize(rgb, (max(1, round(rgb.shape[0] * scale)), max(1, round(rgb.shape[1] * scale))))
    return np.pad(rgb, ((0, size[0] - rgb.shape[0]), (0, size[1] - rgb.shape[1]), (0, 0)))


def _with_caption(rgb: np.ndarray, result: Result | None) -> np.ndarray:
    lines: list[tuple[str, Colour]] = [("no result for this frame", WHITE)]
    if result:
        lines = [(f"{found.name}: {_measures(found)}", tuple(PALETTE[found.id].tolist())) for found in result.objects]
    size_px = min(LETTERS_SHARE * max(rgb.shape), CAPTION_SHARE * len(rgb) / max(1, len(lines)))
    return captioned(rgb, lines, max(8, round(size_px)))


def _measures(found: Object) -> str:
    if not (measures := found.measures):
        return "not here" if found.drawn else "lost"
    unit, digits = measures.unit, 1 if measures.unit == "mm" else 0
    parts = {
        "area": [f"{measures.area:.{digits}f} {unit}\u00b2"],
        "curve": [f"length {measures.length:.{digits}f} {unit}"],
        "landmark": [f"x {measures.centroid_x:.1f}, y {measures.centroid_y:.1f} {unit}"],
    }[found.kind]
    parts += [f"caliper {found.caliper.thickness:.2f} {unit}"] if found.caliper else []
    parts += [f"at {one.distance:g}: {one.reading.thickness:.2f} {unit}" for one in found.thickness_at if one.reading]
    parts += [f"EF {found.heart.ejection_fraction:.0f}%"] if found.heart and found.heart.ejection_fraction else []
    return " \u00b7 ".join(parts)
