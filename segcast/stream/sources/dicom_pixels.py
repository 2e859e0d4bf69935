"""Reads a DICOM file's pixel data a frame at a time, and counts the frames that it really holds."""

import bisect
import io
import itertools
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import as_pixel_options, convert_color_space, get_decoder, pixel_array

FFMPEG_SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit)
"""The transfer syntaxes that FFmpeg decodes, because pydicom's own decoders lack them."""
FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff", b"\0\0\0")
"""The first bytes of a JPEG, of a JPEG 2000 stream and of its container. Other fragments continue a frame."""
ITEM_TAG = b"\xfe\xff\x00\xe0"

Reader = Callable[[int], np.ndarray]


class Fragment(NamedTuple):
    offset: int
    length: int
    first_bytes: bytes


def fragments_of(path: Path, offset: int) -> list[Fragment]:
    """The fragments of the encapsulated pixel data whose element starts at `offset`, without the offset table."""
    found = []
    with path.open("rb") as file:
        file.seek(offset + 12)
        while (head := file.read(11)).startswith(ITEM_TAG) and len(head) >= 8:
            found.append(Fragment(file.tell() - len(head) + 8, struct.unpack("<I", head[4:8])[0], head[8:]))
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
    frames: list[list[Fragment]] = []
    for fragment in fragments_of(path, offset):
        starts_frame = not frames or syntax == uid.RLELossless or fragment.first_bytes in FRAME_STARTS
        frames.append([fragment]) if starts_frame else frames[-1].append(fragment)

    def read(index: int) -> np.ndarray:
        with FragmentFile(path, frames[index]) as joined:
            data = joined.readall()
        if syntax in FFMPEG_SYNTAXES:
            return _decode_with_ffmpeg(data, header)
        options = as_pixel_options(header, number_of_frames=1, extended_offsets=None)
        return get_decoder(syntax).as_array(encapsulate([data]), **options)[0]

    return read, len(frames)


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


def _decode_with_ffmpeg(data: bytes, header: pydicom.Dataset) -> np.ndarray:
    (frame,) = av.CodecContext.create("mjpeg", "r").decode(av.Packet(data))
    if header.SamplesPerPixel == 3 and "444" in frame.format.name:  # FFmpeg takes any three channels for YUV.
        pixels = np.moveaxis(frame.to_ndarray(), 0, 2)
    elif header.SamplesPerPixel == 3:
        pixels = frame.to_ndarray(format="rgb24")
    else:
        pixels, start = frame.to_ndarray(), re.search(rb"\xff[\xc1\xc3]\0\x0b(.)", data, re.DOTALL)
        # FFmpeg puts the values in the top bits.
        pixels = np.right_shift(pixels, 8 * pixels.itemsize - start[1][0]) if start else pixels
        if header.PixelRepresentation:
            pixels = (pixels.astype(np.int32) ^ (sign := 1 << header.BitsStored - 1)) % (2 * sign) - sign
        return pixels
    converted = frame.format.name.startswith("yuv") and "444" not in frame.format.name
    is_ybr = header.PhotometricInterpretation.startswith("YBR") and not converted
    return convert_color_space(pixels, "YBR_FULL", "RGB") if is_ybr else pixels
