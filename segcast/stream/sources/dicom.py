"""DICOM cines, read a frame at a time. Only pixels, timing and spacing are taken from the file."""

import itertools
import logging
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import apply_color_lut

from segcast import limits
from segcast.errors import InputError
from segcast.formats.images import BitDepth
from segcast.formats.naming import PictureName
from segcast.stream.sources import video
from segcast.stream.sources.dicom_pixels import FragmentFile, fragments_of, open_pixels
from segcast.stream.sources.source import CaptureMode, EndedEarly, Frame, Source, as_rgb, indexed, plausible, spacing_of
from segcast.wire import Spacing

log = logging.getLogger(__name__)

TWO_DIMENSIONAL, M_MODE, SPECTRAL, CENTIMETRES = 1, 2, 3, 3
"""Codes of DICOM's ultrasound region module."""


def open_dicom(path: Path, mode: CaptureMode) -> Source:
    try:
        with path.open("rb") as file:
            header, offset = pydicom.dcmread(file, stop_before_pixels=True), file.tell()
        limits.check_size(header.Rows, header.Columns, str(path))
        declared, claimed = int(header.get("NumberOfFrames") or 1), _spacing(header)
        if (spacing := plausible(claimed, (header.Rows, header.Columns))) != claimed and claimed:
            width_cm = claimed.x_mm * header.Columns / 10
            log.warning("%s claims a field %.0f cm wide, so it is measured in pixels", path, width_cm)
        if spacing and (strips := _strips(header)):
            log.info("%s has an M-mode or Doppler strip. A frame with an object on it is measured in pixels", path)
            spacing = Spacing(spacing.x_mm, spacing.y_mm, spacing.origin, strips)
        if header.file_meta.TransferSyntaxUID in uid.MPEGTransferSyntaxes:
            return _open_video(path, header, offset, declared, spacing)
        read_pixels, stored = open_pixels(path, header, offset, declared)
    except InputError:
        raise
    except (AttributeError, OSError, EOFError, ValueError, struct.error, pydicom.errors.InvalidDicomError):
        raise InputError(f"{path} is a DICOM file with no image") from None
    _check_count(path, declared, stored)
    count, depth = max(declared, stored), BitDepth()

    def read(index: int) -> Frame:
        try:
            return Frame(_rgb(read_pixels(index), header, depth), None, spacing=spacing)
        except Exception as error:  # Each decoder has errors of its own.
            if index:
                raise EndedEarly(f"{path} ended early, after {index} frames of {count}") from error
            raise InputError(f"cannot decode {path} ({header.file_meta.TransferSyntaxUID.name}): {error}") from error

    return indexed(str(path), count, read, _times(header, count), mode.fps)


def open_series(folder: Path, files: list[Path], mode: CaptureMode) -> Source:
    """A cine that was split into one file a frame."""
    try:
        headers = {file: pydicom.dcmread(file, stop_before_pixels=True) for file in files}
        headers = {file: header for file, header in headers.items() if "Rows" in header}  # A DICOMDIR has none.
        by_number = {int(header.get("InstanceNumber") or 0): file for file, header in headers.items()}
        cines = any(int(header.get("NumberOfFrames") or 1) > 1 for header in headers.values())
    except (OSError, EOFError, ValueError, struct.error) as error:
        raise InputError(f"{folder} holds a DICOM file that is damaged: {error}") from None
    series = {header.get("SeriesInstanceUID") for header in headers.values()}
    if cines or len(series) != 1 or len(by_number) < len(headers):
        raise InputError(f"{folder} holds DICOM files that are not the numbered frames of one series; give one of them")
    ordered = [file for _, file in sorted(by_number.items())]

    def read(index: int) -> Frame:
        try:
            return next(open_dicom(ordered[index], mode).frames(0))
        except InputError as error:
            raise (EndedEarly(f"{folder} ended early: {error}") if index else error) from None

    source = indexed(str(folder), len(ordered), read, _times(headers[ordered[0]], len(ordered)), mode.fps)
    return replace(source, names={PictureName(file.name).stem.casefold(): at for at, file in enumerate(ordered)})


def _open_video(path: Path, header: pydicom.Dataset, offset: int, declared: int, spacing: Spacing | None) -> Source:
    fragments, times = fragments_of(path, offset), _times(header, 2)
    mode = CaptureMode(1 / times[1] if times else None)
    source = video.recording(str(path), lambda: FragmentFile(path, fragments), mode)

    def frames(start: int) -> Iterator[Frame]:
        position = start - 1
        for position, frame in source.numbered(start):  # noqa: B007
            yield replace(frame, spacing=spacing)
        if position >= start:
            _check_count(path, declared, position + 1)

    return replace(source, frames=frames, count=source.count or declared)


def _check_count(path: Path, declared: int, stored: int) -> None:
    if stored != declared:
        log.warning("%s says that it has %d frames, and holds %d", path, declared, stored)


def _rgb(pixels: np.ndarray, header: pydicom.Dataset, depth: BitDepth) -> np.ndarray:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(pixels, header)
        return as_rgb(colours, high=np.iinfo(colours.dtype).max if colours.max() > 255 else 255)
    low, high = 0.0, 2.0**header.BitsStored - 1
    if header.BitsStored > 8 and header.get("WindowWidth"):
        centre, width = (float(np.ravel(header[key].value)[0]) for key in ("WindowCenter", "WindowWidth"))
        pixels = pixels * float(header.get("RescaleSlope") or 1) + float(header.get("RescaleIntercept") or 0)
        low, high = centre - width / 2, centre + width / 2
    elif header.BitsStored > 12:
        pixels, high = depth.bytes_of(pixels), 255
    return as_rgb(pixels, high, low) if header.PhotometricInterpretation == "MONOCHROME1" else as_rgb(pixels, low, high)


def _times(header: pydicom.Dataset, count: int) -> list[float] | None:
    steps_ms = np.ravel(header.get("FrameTimeVector") or []).astype(float)
    if len(steps_ms) == count and steps_ms[1:].any():
        return list(itertools.accumulate((steps_ms[1:] / 1000).tolist(), initial=0.0))
    rate = header.get("CineRate") or header.get("RecommendedDisplayFrameRate")
    step_s = float(header.get("FrameTime") or 0) / 1000 or (rate and 1 / float(rate))
    return [index * step_s for index in range(count)] if step_s else None


def _strips(header: pydicom.Dataset) -> tuple[tuple[int, int, int, int], ...]:
    """The regions whose x axis is time."""
    corners = (
        [max(0, region[f"RegionLocation{corner}"].value) for corner in ("MinX0", "MinY0", "MaxX1", "MaxY1")]
        for region in header.get("SequenceOfUltrasoundRegions", [])
        if region.get("RegionSpatialFormat") in (M_MODE, SPECTRAL)
    )
    return tuple((left, top, right + 1 - left, bottom + 1 - top) for left, top, right, bottom in corners)


def _spacing(header: pydicom.Dataset) -> Spacing | None:
    """The ultrasound regions' spacing if any, else PixelSpacing. None if they disagree or overrun a resized image."""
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
    pixel_mm = np.ravel(header.get("PixelSpacing") or [])
    return spacing_of(float(pixel_mm[1]), float(pixel_mm[0]), "DICOM pixel spacing") if len(pixel_mm) == 2 else None
