"""Half-size RGB straight from a decoder's planes: the luma is halved, and the chroma is that size already."""

from functools import cache

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from segcast.pixels import LazyRgb

LEAST_SIDE_PX = 1024
"""From this longer side on, tracking works on a halved picture."""
UNCLIPPED = (70, 105, 105), (180, 150, 150)
"""A range of YUV colours that no conversion clips."""


def from_planes(frame: av.VideoFrame) -> LazyRgb | None:
    """None unless it is a large frame of 8-bit 4:2:0."""
    plain = frame.format.name in ("yuv420p", "yuvj420p") and not (frame.width | frame.height) & 1
    if not plain or max(frame.width, frame.height) < LEAST_SIDE_PX:
        return None
    luma, *chroma = (np.frombuffer(p, np.uint8).reshape(-1, p.line_size)[: p.height, : p.width] for p in frame.planes)
    yuv = cv2.merge([cv2.resize(luma, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), *chroma])
    matrix = _matrix(frame.format.name, frame.colorspace, frame.color_range)
    return LazyRgb(cv2.transform(yuv, matrix), lambda: _rgb(frame))


def _rgb(frame: av.VideoFrame) -> np.ndarray:
    return np.ascontiguousarray(VideoReformatter().reformat(frame, format="rgb24", threads=1).to_ndarray())


@cache
def _matrix(pixel_format: str, colorspace: int, color_range: int) -> np.ndarray:
    """(3, 4), from YUV to RGB. It is fitted to FFmpeg's own conversion, so that both sizes agree."""
    planes = np.random.default_rng(0).integers(*UNCLIPPED, (32, 32, 3), np.uint8).transpose(2, 0, 1)
    luma = planes[0].repeat(2, 0).repeat(2, 1)
    frame = av.VideoFrame.from_ndarray(np.r_[luma.ravel(), planes[1:].ravel()].reshape(-1, 64), pixel_format)
    frame.colorspace, frame.color_range = colorspace, color_range
    yuv = np.c_[planes.reshape(3, -1).T, np.ones(32 * 32)].astype(float)
    return np.linalg.lstsq(yuv, _rgb(frame)[::2, ::2].reshape(-1, 3))[0].T
