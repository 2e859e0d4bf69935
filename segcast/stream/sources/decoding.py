"""Opens FFmpeg containers, and decodes them to upright RGB frames."""

import heapq
import io
import time
import warnings
from collections.abc import Iterator
from typing import Any

import av
import av.filter
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from segcast import limits
from segcast.errors import InputError
from segcast.formats.images import BitDepth
from segcast.pixels import Pixels
from segcast.stream.sources.planes import from_planes
from segcast.stream.sources.source import Frame

TIMEOUTS_S = (5.0, 2.0)
"""The timeouts for opening and for each read. A feed that is silent for longer counts as disconnected."""
SEEKABLE = ("mov", "matroska")
"""Containers whose index is exact. In others, a later frame is reached by decoding up to it."""
TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}
"""Text formats, which are refused because FFmpeg would render them as video."""
SIXTEEN_BITS = ("gray16", "rgb48", "bgr48", "gbrp16", "rgba64")

# One set of options serves every protocol and driver, and each uses only its own.
warnings.filterwarnings("ignore", category=av.UnusedOptionWarning, module=__name__)


def open_container(label: str, target: str | io.RawIOBase, **options: Any) -> InputContainer:
    try:
        container = av.open(target, mode="r", **options)
    except av.ExitError:
        raise InputError(f"cannot open {label}: no answer in {TIMEOUTS_S[0]:g} s") from None
    except av.InvalidDataError:
        raise InputError(f"{label} is not a video that FFmpeg can read") from None
    except (av.FFmpegError, ValueError) as error:  # Their own text repeats the URL, password and all.
        reason = getattr(error, "strerror", "this system has no such driver")
        raise InputError(f"cannot open {label}: {reason}") from None
    videos = container.streams.video
    if (
        not videos
        or container.format.name in TEXT_FORMATS
        or videos[0].disposition & av.stream.Disposition.attached_pic
    ):
        container.close()
        raise InputError(f"{label} is not a video: it has no picture track")
    if videos[0].codec_context is None:
        container.close()
        raise InputError(f"{label} is in a video format that FFmpeg cannot decode")
    return container


def frames_of(label: str, container: InputContainer, origin_s: float | None = None) -> Iterator[Frame]:
    """Upright RGB frames with square pixels, as a player shows them."""
    stream, scaler, depth = container.streams.video[0], VideoReformatter(), BitDepth()
    if (codec := stream.codec_context).width:
        limits.check_size(codec.height, codec.width, label)
    for frame, skipped in _deinterlace(_decode(container)):
        limits.check_size(frame.height, frame.width, label)
        # A stream that was joined between key frames tells its aspect only to the decoder.
        width = round(frame.width * (stream.sample_aspect_ratio or codec.sample_aspect_ratio or 1))
        rgb: Pixels | None = None if frame.rotation or width != frame.width else from_planes(frame)
        if rgb is None:
            deep = frame.format.name.startswith(SIXTEEN_BITS)
            stored = scaler.reformat(frame, width=width, format="rgb48le" if deep else "rgb24", threads=1).to_ndarray()
            stored = depth.bytes_of(stored) if deep else stored
            rgb = np.ascontiguousarray(np.rot90(stored, round(frame.rotation / 90)))
        origin_s = frame.time if origin_s is None else origin_s
        yield Frame(rgb, None if frame.time is None or origin_s is None else frame.time - origin_s, skipped=skipped)


def _decode(container: InputContainer) -> Iterator[tuple[av.VideoFrame, int]]:
    """Each frame, and how many were lost to damage just before it. It ends at a read that fails."""
    pending: list[int] = []
    """The timestamps of the packets whose frames have not come yet."""
    failures, damaged, started = 0, False, container.format.name.startswith(SEEKABLE)
    for packet in _packets(container):
        if packet.size and packet.pts is not None and not packet.is_discard:
            heapq.heappush(pending, packet.pts)
        try:
            frames = None if packet.is_corrupt else packet.decode()
        except av.FFmpegError:
            frames = None
        failures += frames is None
        for frame in frames or ():
            missing = 0
            while pending and (frame.pts is None or pending[0] <= frame.pts):
                missing += heapq.heappop(pending) != frame.pts
            # Packets with no frame of their own are second fields, unless the decoder has met damage.
            damaged = started and (damaged or failures > 0)
            yield frame, (failures if frame.pts is None else missing) * damaged
            failures, started = 0, True


def _packets(container: InputContainer) -> Iterator[av.Packet]:
    received_at = time.monotonic()
    while time.monotonic() - received_at < TIMEOUTS_S[1]:
        try:
            for packet in container.demux(container.streams.video[0]):
                yield packet
                received_at = time.monotonic()
            return
        except av.BlockingIOError:  # AVFoundation says this while the next frame is not ready, and once unplugged.
            time.sleep(0.002)
        except av.FFmpegError:
            return


def _deinterlace(frames: Iterator[tuple[av.VideoFrame, int]]) -> Iterator[tuple[av.VideoFrame, int]]:
    """Rebuilds each interlaced frame from its first field. Unlike yadif, this does not wait for the next frame."""
    graph, shape = av.filter.Graph(), None
    for frame, skipped in frames:
        if not frame.interlaced_frame:
            yield frame, skipped
            continue
        if shape != (shape := (frame.width, frame.height, frame.format.name)):
            graph = av.filter.Graph()
            buffer = graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
            )
            field, scale = graph.add("field", "top"), graph.add("scale", f"{frame.width}:{frame.height}")
            graph.link_nodes(buffer, field, scale, graph.add("buffersink")).configure()
        graph.vpush(frame)
        yield graph.vpull(), skipped
