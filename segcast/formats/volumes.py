"""NIfTI, MetaImage and NRRD files, through SimpleITK. The slowest axis is time; rows are as stored."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from segcast import limits
from segcast.errors import InputError
from segcast.formats.kinds import refuse_other_kinds

SUFFIXES = (".nii", ".nii.gz", ".mha", ".mhd", ".nrrd", ".nhdr")
MAX_VALUES = 2**31
"""The most values (pixels times channels) in a volume, which is read into memory whole."""


@dataclass(frozen=True)
class Volume:
    pixels: np.ndarray
    """(frames, H, W), or (frames, H, W, channels)."""
    fields: dict[str, str]
    image: Any
    """The SimpleITK image, which must be kept because `pixels` is a view of its memory."""


def is_volume(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def _has_list_axis(path: Path) -> bool:
    """The NRRD files of PLUS and Slicer call time a list, which ITK takes for the channels of one image."""
    with path.open("rb") as file:
        return bool(re.search(rb"^kinds:.*\b(list|time)\b", file.read(4096), re.MULTILINE))


def read_volume(path: Path) -> Volume:
    import SimpleITK

    if not path.is_file():
        raise InputError(f"cannot open {path}: no such file")
    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        width, height, *others = reader.GetSize()
        limits.check_size(height, width, str(path), least_px=1)
        if np.prod(reader.GetSize(), dtype=float) * reader.GetNumberOfComponents() > MAX_VALUES:
            raise InputError(f"{path} holds more than {MAX_VALUES:,} values; split it, or save it as a video")
        if sum(side > 1 for side in others) > 1:
            raise InputError(f"{path} is a sequence of 3-D volumes, and segcast follows 2-D frames")
        image = reader.Execute()
    except RuntimeError:
        if not path.name.lower().endswith(".gz"):
            refuse_other_kinds(path, "a volume")
        raise InputError(f"{path} is damaged, or is not a NIfTI, MetaImage or NRRD file") from None
    channels = image.GetNumberOfComponentsPerPixel()
    pixels = SimpleITK.GetArrayViewFromImage(image).reshape(-1, height, width, *([channels] if channels > 1 else []))
    if channels > 1 and not image.HasMetaDataKey("Segment0_ID") and (channels > 4 or _has_list_axis(path)):
        if len(pixels) > 1:
            raise InputError(f"{path} is a sequence of 3-D volumes, and segcast follows 2-D frames")
        pixels = np.moveaxis(pixels[0], 2, 0)
    return Volume(pixels, {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}, image)
