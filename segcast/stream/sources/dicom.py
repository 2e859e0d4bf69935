"""DICOM cines, read a frame at a time. Only pixels, timing and spacing are taken from the file."""

import itertools
from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, pixel_array

from segcast import limits
from segcast.errors import InputError
from segcast.stream.sources.source import CaptureMode, EndedEarly, Frame, Source, as_rgb, indexed, spacing_of
from segcast.wire import Spacing

TWO_DIMENSIONAL, CENTIMETRES = 1, 3
"""Codes of DICOM's ultrasound region module."""


def open_dicom(path: Path, mode: CaptureMode) -> Source:
    try:
        header = pydicom.dcmread(path, stop_before_pixels=True)
        limits.check_size(header.Rows, header.Columns, str(path))
    except (AttributeError, OSError, EOFError, pydicom.errors.InvalidDicomError):
        raise InputError(f"{path} is a DICOM file with no image") from None
    count, spacing = int(header.get("NumberOfFrames") or 1), _spacing(header)

    def read(index: int) -> Frame:
        try:
            return Frame(_rgb(pixel_array(path, index=index), header), None, spacing=spacing)
        except Exception as error:  # Each decoder has errors of its own.
            if index:
                raise EndedEarly(f"{path} ended early, after {index} frames of {count}") from error
            raise InputError(f"cannot decode {path}: {str(error).splitlines()[0]}") from error

    return indexed(str(path), count, read, _times(header, count), mode.fps)


def _rgb(pixels: np.ndarray, header: pydicom.Dataset) -> np.ndarray:
    """pydicom has already turned YBR into RGB."""
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(pixels, header)
        return as_rgb(colours, high=np.iinfo(colours.dtype).max if colours.max() > 255 else 255)
    low, high = 0.0, 2.0**header.BitsStored - 1
    if header.BitsStored > 8 and header.get("WindowWidth"):
        centre, width = (float(np.ravel(header[key].value)[0]) for key in ("WindowCenter", "WindowWidth"))
        pixels = pixels * float(header.get("RescaleSlope") or 1) + float(header.get("RescaleIntercept") or 0)
        low, high = centre - width / 2, centre + width / 2
    return as_rgb(pixels, high, low) if header.PhotometricInterpretation == "MONOCHROME1" else as_rgb(pixels, low, high)


def _times(header: pydicom.Dataset, count: int) -> list[float] | None:
    steps_ms = np.ravel(header.get("FrameTimeVector") or []).astype(float)
    if len(steps_ms) == count and steps_ms[1:].any():
        return list(itertools.accumulate((steps_ms[1:] / 1000).tolist(), initial=0.0))
    rate = header.get("CineRate") or header.get("RecommendedDisplayFrameRate")
    step_s = float(header.get("FrameTime") or 0) / 1000 or (rate and 1 / float(rate))
    return [index * step_s for index in range(count)] if step_s else None


def _spacing(header: pydicom.Dataset) -> Spacing | None:
    """From the ultrasound regions if they agree and fit the image. A larger region means that it was scaled since."""
    regions = [
        region
        for region in header.get("SequenceOfUltrasoundRegions", [])
        if region.get("RegionSpatialFormat") == TWO_DIMENSIONAL
        and region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == CENTIMETRES
    ]
    if regions:
        sizes = {
            (round(10 * abs(region.PhysicalDeltaX), 9), round(10 * abs(region.PhysicalDeltaY), 9)) for region in regions
        }
        fit = all(
            region.RegionLocationMaxX1 <= header.Columns and region.RegionLocationMaxY1 <= header.Rows
            for region in regions
        )
        return spacing_of(*sizes.pop(), "DICOM ultrasound region") if fit and len(sizes) == 1 else None
    between = np.ravel(header.get("PixelSpacing") or [])
    return spacing_of(float(between[1]), float(between[0]), "DICOM pixel spacing") if len(between) == 2 else None
