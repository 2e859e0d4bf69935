"""Reads a DICOM file's pixel data a frame at a time, and counts the frames that it really holds."""

import bisect
import io
import itertools
import struct
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import as_pixel_options, convert_color_space, get_decoder, pixel_array

IMAGECODECS_SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit, *uid.JPEGLSTransferSyntaxes)
"""The transfer syntaxes that pydicom's own decoders lack."""
ITEM_TAG = b"\xfe\xff\x00\xe0"

Reader = Callable[[int], np.ndarray]


class Fragment(NamedTuple):
    offset: int
    length: int


def fragments_of(path: Path, offset: int) -> list[Fragment]:
    """The fragments of the encapsulated pixel data whose element starts at `offset`, without the offset table."""
    found = []
    with path.open("rb") as file:
        file.seek(offset + 12)
        while (head := file.read(8)).startswith(ITEM_TAG) and len(head) == 8:
            found.append(Fragment(file.tell(), struct.unpack("<I", head[4:])[0]))
            file.seek(found[-1].offset + found[-1].length)
    return found[1:]


class FragmentFile(io.RawIOBase):
    """Reads a list of fragments as one seekable file."""

    def __init__(self, path: Path, fragments: list[Fragment]) -> None:
        self._file, self._fragments, self._at = path.open("rb"), fragments, 0
        self._starts = list(itertools.accumulate((fragment.length for fragment in fragments), initial=0))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._starts[-1])[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if (index := bisect.bisect(self._starts, self._at) - 1) >= len(self._fragments):
            return 0
        self._file.seek(self._fragments[index].offset + self._at - self._starts[index])
        count = self._file.readinto(memoryview(buffer)[: self._starts[index + 1] - self._at])
        self._at += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


def open_pixels(path: Path, header: pydicom.Dataset, offset: int, declared: int) -> tuple[Reader, int]:
    """A function that reads a frame by its index, with any YBR turned into RGB, and the number of frames."""
    syntax = header.file_meta.TransferSyntaxUID
    if not syntax.is_encapsulated:
        return _open_native(path, header, offset, declared)
    fragments = fragments_of(path, offset)
    # A header's count can be wrong. Given a smaller one, pydicom splits at the offset table or at each end marker.
    count = len(fragments) if syntax == uid.RLELossless or declared == len(fragments) else min(2, len(fragments) - 1)
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        file.seek(offset + 12)
        starts = [0, *itertools.accumulate(map(len, generate_frames(file, number_of_frames=count)))]

    def read(index: int) -> np.ndarray:
        with io.BufferedReader(FragmentFile(path, fragments)) as joined:
            joined.seek(starts[index])
            data = joined.read(starts[index + 1] - starts[index])
        if syntax in IMAGECODECS_SYNTAXES:
            return _decode(data, header)
        options = as_pixel_options(header, number_of_frames=1, extended_offsets=None)
        return get_decoder(syntax).as_array(encapsulate([data]), **options)[0]

    return read, len(starts) - 1


def _open_native(path: Path, header: pydicom.Dataset, offset: int, declared: int) -> tuple[Reader, int]:
    syntax, colours = header.file_meta.TransferSyntaxUID, header.PhotometricInterpretation
    source = pydicom.dcmread(path) if syntax.is_deflated else path
    if isinstance(source, Path):
        with path.open("rb") as file:
            file.seek(offset + (4 if syntax.is_implicit_VR else 8))
            length = struct.unpack("<I" if syntax.is_little_endian else ">I", file.read(4))[0]
    else:
        length = len(source.PixelData)
    plane = header.Rows * header.Columns * header.BitsAllocated / 8
    if colours == "YBR_FULL_422" and length // (3 * plane) == declared:  # It was decompressed, and kept its label.
        colours = "YBR_FULL"
    count = int(length // (plane * (2 if colours == "YBR_FULL_422" else header.SamplesPerPixel)))
    return lambda index: pixel_array(
        source, index=index, number_of_frames=count, photometric_interpretation=colours
    ), count


def _decode(data: bytes, header: pydicom.Dataset) -> np.ndarray:
    """The channels are taken as they are stored, since it is the header that says what they mean."""
    if header.file_meta.TransferSyntaxUID in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(data)
    else:
        stored = "RGB" if header.SamplesPerPixel == 3 else "GRAY"
        pixels = imagecodecs.jpeg8_decode(data, colorspace=stored, outcolorspace=stored)
    if header.PixelRepresentation:
        return (pixels.astype(np.int32) ^ (sign := 1 << header.BitsStored - 1)) % (2 * sign) - sign
    is_ybr = header.PhotometricInterpretation.startswith("YBR")
    return convert_color_space(pixels, "YBR_FULL", "RGB") if is_ybr else pixels
