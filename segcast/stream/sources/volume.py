"""NIfTI cines and PLUS sequences (Lasso et al., 2014)."""

import itertools
import re
from pathlib import Path

from segcast import limits
from segcast.formats.volumes import Volume, read_volume
from segcast.stream.sources.source import CaptureMode, Frame, Source, as_rgb, indexed, spacing_of
from segcast.wire import Spacing


def open_volume(path: Path, mode: CaptureMode) -> Source:
    volume = read_volume(path)
    pixels = volume.pixels
    limits.check_size(pixels.shape[1], pixels.shape[2], str(path))
    spacing = volume_spacing(volume)
    low, high = float(pixels.min()), float(pixels.max())
    levels = (0, 255) if low >= 0 and (pixels.dtype == "uint8" or 1 < high <= 255) else (low, high)

    def read(index: int) -> Frame:
        return Frame(as_rgb(volume.pixels[index], *levels).copy(), None, spacing=spacing)

    return indexed(str(path), len(pixels), read, _times(volume), mode.fps)


def volume_spacing(volume: Volume) -> Spacing | None:
    x_mm, y_mm, *_ = (round(side, 7) for side in volume.image.GetSpacing())
    return spacing_of(x_mm, y_mm, "volume header")


def _times(volume: Volume) -> list[float] | None:
    """Each frame's time in seconds, from PLUS's timestamps, a Slicer sequence's, or the step of a fourth axis."""
    count, fields, steps = len(volume.pixels), volume.fields, volume.image.GetSpacing()[3:]
    listed = [text for key, text in fields.items() if re.fullmatch(r"axis \d index values", key)]
    try:
        if listed:
            stamps = [float(stamp) for stamp in listed[0].split()]
        elif steps and volume.image.GetSize()[3] > 1:
            stamps = [index * round(steps[0], 7) for index in range(count)]
        else:
            stamps = [float(fields[f"Seq_Frame{index:04d}_Timestamp"]) for index in range(count)]
    except (KeyError, ValueError):
        return None
    if len(stamps) != count or stamps == list(range(count)):  # Steps of exactly 1 are what writers put for none.
        return None
    rising = all(before <= after for before, after in itertools.pairwise(stamps)) and stamps[-1] > stamps[0]
    return [stamp - stamps[0] for stamp in stamps] if rising else None
