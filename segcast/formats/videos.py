"""Videos: a run's own in Matroska, flushed as they are written so that a crash leaves them playable, and MP4 to show.

PyAV is imported only once a video is written, so that `Live` runs without it.
"""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from segcast.formats.files import drafting

TIME_BASE_S = Fraction(1, 1000)
CRASH_SAFE = {"cluster_time_limit": "1", "flush_packets": "1"}
LOSSLESS = "libx264rgb", "rgb24", {"qp": "0", "preset": "ultrafast", "tune": "zerolatency", "g": "30"}
COMPACT = "libx264", "yuv420p", {"crf": "20", "preset": "ultrafast", "tune": "zerolatency", "g": "30"}
PORTABLE = {"crf": "20", "preset": "veryfast", "profile": "high", "x264-params": "colorprim=bt709:transfer=bt709"}
"""H.264 as browsers and PowerPoint play it."""


def write_mp4(file: Path, frames: Iterable[tuple[np.ndarray, float]], fps: float) -> int:
    """Writes pictures of one even size, each with its time in seconds, and returns how many there were."""
    import av

    last_pts, count, start_s, period = -1, 0, 0.0, max(1, round(1 / fps / TIME_BASE_S))
    with (
        drafting(file) as draft,
        av.open(str(draft.resolve()), "w", "mp4", container_options={"movflags": "faststart"}) as container,
    ):
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options=PORTABLE)
        encoder = stream.codec_context
        stream.time_base = encoder.time_base = TIME_BASE_S
        for count, (rgb, time_s) in enumerate(frames, 1):
            if count == 1:
                (encoder.height, encoder.width, _), encoder.pix_fmt, start_s = rgb.shape, "yuv420p", time_s
                encoder.colorspace = 1  # BT.709
            frame = av.VideoFrame.from_ndarray(rgb, format="rgb24").reformat(format="yuv420p", dst_colorspace="ITU709")
            frame.pts = last_pts = max(last_pts + 1, round((time_s - start_s) / TIME_BASE_S))
            frame.time_base, frame.duration = TIME_BASE_S, period
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return count


class VideoWriter:
    """Writes frames with their own timestamps. A change of size starts a new file, `name.2.mkv` and so on."""

    def __init__(self, file: Path, lossless: bool) -> None:
        self._file, self._codec = file, LOSSLESS if lossless else COMPACT
        self._container: Any = None
        self._shape: tuple[int, ...] = ()
        self._parts, self._start_s, self._last_pts = 0, 0.0, -1
        self._name, self._count = "", 0

    def add(self, rgb: np.ndarray, time_s: float) -> tuple[str, int]:
        """Returns the file's name, and the frame's position in it."""
        import av

        if self._codec is COMPACT:  # Its chroma needs even sides.
            rgb = np.pad(rgb, ((0, rgb.shape[0] % 2), (0, rgb.shape[1] % 2), (0, 0)))
        if rgb.shape != self._shape:
            self._start(rgb.shape, time_s)
        frame = av.VideoFrame.from_ndarray(rgb, format="rgb24")
        frame.pts = self._last_pts = max(self._last_pts + 1, round((time_s - self._start_s) / TIME_BASE_S))
        frame.time_base = TIME_BASE_S
        self._container.mux(self._container.streams[0].encode(frame))
        self._count += 1
        return self._name, self._count - 1

    def close(self) -> None:
        container, self._container = self._container, None
        if container:
            container.mux(container.streams[0].encode())
            container.close()

    def _start(self, shape: tuple[int, ...], time_s: float) -> None:
        import av

        self.close()
        self._parts, self._start_s, self._last_pts = self._parts + 1, time_s, -1
        while (file := self._file if self._parts == 1 else self._file.with_suffix(f".{self._parts}.mkv")).exists():
            self._parts += 1  # An earlier run in this folder wrote it.
        self._name, self._count = file.name, 0
        codec, pixels, options = self._codec
        self._container, self._shape = av.open(str(file.resolve()), "w", container_options=CRASH_SAFE), shape
        stream = self._container.add_stream(codec, 30, options=options)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt, encoder.thread_count = shape[0], shape[1], pixels, 1
        stream.time_base = encoder.time_base = TIME_BASE_S
