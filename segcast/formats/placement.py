"""Where a label volume lies on its clip: by origin, spacing and direction, as far as the clip has any."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from segcast.errors import InputError
from segcast.formats.volumes import Volume, is_volume, read_volume

Offset = tuple[int, int, int]
"""The column, row and frame of a volume's first voxel."""
UNTURNED = np.eye(3), np.diag([-1, -1, 1])
"""The directions that ITK and nibabel write for an array that has none."""
SLACK = 0.01
"""In voxels. Headers round their numbers."""


def read_placed(path: Path, clip: str | None) -> tuple[Volume, Offset]:
    """The volume in the order of the clip's pixels, and where it starts among them."""
    volume = read_volume(path)
    try:
        left, top, first = map(int, volume.fields.get("Segmentation_ReferenceImageExtentOffset", "0 0 0").split())
    except ValueError as error:
        raise InputError(f"the segments of {path} are damaged or cannot be used: {error}") from None
    image, offset = volume.image, np.array([left, top, first])
    if image.GetDimension() == 3 and clip and len(volume.pixels) == image.GetDepth():
        if (grid := _grid_of(Path(clip))) and not _is_on_an_export(volume, offset, grid):
            return _resampled(volume, grid, f"{path} does not lie on the frames of {clip}"), (0, 0, 0)
        segmented, direction = path.name.lower().endswith(".seg.nrrd"), np.reshape(image.GetDirection(), (3, 3))
        if not (grid or any(np.allclose(direction, plain) for plain in UNTURNED[: 1 if segmented else 2])):
            raise InputError(f"{path} is turned or flipped in space, and {clip} has no place there; give its volume")
        if segmented and not (grid or offset.any()):  # It may have been drawn on a cropped copy of an export.
            voxels = np.divide(image.GetOrigin(), image.GetSpacing())
            if not np.allclose(voxels, offset := voxels.round().astype(int), 0, SLACK):
                raise InputError(f"{path} has an origin of its own, and {clip} has no place in space; give its volume")
    if offset.min() < 0:
        raise InputError(f"{path} reaches outside the volume that it segments")
    left, top, first = offset.tolist()
    return volume, (left, top, first)


def _grid_of(clip: Path) -> Any:
    """The header of a clip whose frames are slices in space, or else None."""
    import SimpleITK

    if not is_volume(clip):
        return None
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(clip))
    reader.ReadImageInformation()
    return reader if reader.GetDimension() == 3 and reader.GetSize()[2] > 1 else None


def _is_on_an_export(volume: Volume, offset: np.ndarray, grid: Any) -> bool:
    """Whether it was drawn on a copy of the clip that starts at 0, unturned: an export, or an array saved as it was."""
    image, spacing = volume.image, np.array(volume.image.GetSpacing())
    plain = any(np.allclose(np.reshape(image.GetDirection(), (3, 3)), direction) for direction in UNTURNED)
    whole = image.GetSize()[:2] == grid.GetSize()[:2]
    same_pixels = whole or np.allclose(spacing[:2], grid.GetSpacing()[:2]) or np.allclose(spacing, 1)
    at_zero = np.allclose(image.GetOrigin() / spacing, offset, 0, SLACK)
    return plain and at_zero and spacing[2] == 1 and (same_pixels or "segcast_" in volume.fields.get("Segment0_ID", ""))


def _resampled(volume: Volume, grid: Any, refusal: str) -> Volume:
    import SimpleITK

    image = volume.image
    marked = np.argwhere(volume.pixels.reshape(*volume.pixels.shape[:3], -1).any(3))[:, ::-1]
    to_frames = np.linalg.inv(np.reshape(grid.GetDirection(), (3, 3)) * grid.GetSpacing())
    axes = to_frames @ (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())
    start = to_frames @ np.subtract(image.GetOrigin(), grid.GetOrigin())
    if not np.allclose(np.sort(abs(axes[2])), (0, 0, 1), 0, SLACK):
        raise InputError(f"{refusal}: its slices are thicker, thinner or tilted")
    for corner in itertools.product(*zip(marked.min(0), marked.max(0), strict=True)) if len(marked) else ():
        if (abs(start + axes @ corner - (np.array(grid.GetSize()) - 1) / 2) > np.array(grid.GetSize()) / 2).any():
            raise InputError(f"{refusal}: by its origin, spacing and direction, its labels are outside them")
    placed = SimpleITK.Resample(
        image,
        grid.GetSize(),
        SimpleITK.Transform(),
        SimpleITK.sitkNearestNeighbor,
        grid.GetOrigin(),
        grid.GetSpacing(),
        grid.GetDirection(),
    )
    return Volume(SimpleITK.GetArrayViewFromImage(placed), volume.fields, placed)
