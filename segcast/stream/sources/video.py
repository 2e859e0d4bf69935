"""Video files, network streams and capture devices, through PyAV."""

import bisect
import heapq
import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import av
import av.filter
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from segcast import limits
from segcast.errors import InputError, without_secrets
from segcast.stream.sources.source import DEFAULT_FPS, CaptureMode, EndedEarly, Frame, Source

log = logging.getLogger(__name__)

TIMEOUTS_S = (5.0, 2.0)
"""For opening and for each read."""
LOW_DELAY = {"rtsp_transport": "tcp", "probesize": "32768", "analyzeduration": "200000", "flags": "low_delay"}
SEEKABLE = ("mov", "matroska")
"""Containers whose index is exact. In others, a later frame is reached by decoding up to it."""
TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}
"""FFmpeg would render these as video."""


def open_file(path: Path, mode: CaptureMode) -> Source:
    return _recording(str(path), str(path.resolve()), mode)


def open_url(url: str, mode: CaptureMode) -> Source:
    label = without_secrets(url)
    if url.lower().startswith("http"):
        with _open(label, url, timeout=TIMEOUTS_S, options=LOW_DELAY) as container:
            if container.duration:
                return _recording(label, url, mode, timeout=TIMEOUTS_S)

    def frames(_: int) -> Iterator[Frame]:
        with _open(label, url, timeout=TIMEOUTS_S, options=LOW_DELAY) as container:
            yield from _frames(label, container)

    return Source(label, frames, live=True, fps=mode.fps or DEFAULT_FPS)


def open_device(driver: str, name: str, mode: CaptureMode) -> Source:
    label = f"{driver}:{name}"
    compressed = driver == "dshow" and mode.pixel_format in ("mjpeg", "h264")
    options = {
        "video_size": mode.size and f"{mode.size[1]}x{mode.size[0]}",
        "framerate": mode.fps and f"{mode.fps:g}",
        "input_format" if driver == "v4l2" else "pixel_format": None if compressed else mode.pixel_format,
    }
    asked = {key: value for key, value in options.items() if value}
    target = f"video={name}" if driver == "dshow" else name

    def frames(_: int) -> Iterator[Frame]:
        with _open(label, target, format=driver, container_options=asked) as container:
            _report_grant(label, container.streams.video[0], mode)
            yield from _frames(label, container)

    return Source(label, frames, live=True, fps=mode.fps or DEFAULT_FPS)


def _report_grant(label: str, stream: av.VideoStream, mode: CaptureMode) -> None:
    codec, fps = stream.codec_context, float(stream.guessed_rate or 0)
    pixels = codec.pix_fmt if codec.name in ("rawvideo", "wrapped_avframe") else codec.name
    granted = f"{label} grants {codec.width}x{codec.height} at {fps:g} fps, {pixels}"
    same_rate = not mode.fps or abs(mode.fps - fps) < 0.01 * mode.fps
    if same_rate and mode.size in (None, (codec.height, codec.width)) and mode.pixel_format in (None, pixels):
        log.info("%s", granted)
    else:
        log.warning("%s, which is not what was asked for", granted)


def _recording(label: str, target: str, mode: CaptureMode, **how: Any) -> Source:
    with _open(label, target, **how) as container:
        stream = container.streams.video[0]
        untimed = bool(av.format.Flags(container.format.flags) & av.format.Flags.no_timestamps)
        fps = (untimed and mode.fps) or float(stream.average_rate or stream.guessed_rate or mode.fps or DEFAULT_FPS)
        declared_s = _declared_s(container)
        count = stream.frames or round(declared_s * fps) or None
        stored_size = (stream.height, stream.width) if stream.sample_aspect_ratio not in (None, 1) else None

    @cache
    def stamps() -> list[int]:
        """Each frame's timestamp, from the packets alone, or nothing if some have none."""
        with _open(label, target, **how) as container:
            found = [packet.pts for packet in container.demux(video=0) if packet.size and not packet.is_discard]
        return [] if None in found else sorted(stamp for stamp in found if stamp is not None)

    def frames(start: int) -> Iterator[Frame]:
        with _open(label, target, **how) as container:
            stream, last_s, step_s = container.streams.video[0], -1 / fps, 1 / fps
            if start and container.format.name.startswith(SEEKABLE) and start < len(stamps()) and stream.time_base:
                container.seek(stamps()[start], stream=stream)
                times = [float((stamp - stamps()[0]) * stream.time_base) for stamp in stamps()]
                for frame in _frames(label, container, float(stamps()[0] * stream.time_base)):
                    if (position := bisect.bisect(times, (frame.time or 0) + 1e-6) - 1) >= start:
                        yield replace(frame, skipped=position - start)
                        start = position + 1
                return
            position = -1
            for frame in _frames(label, container):
                position += 1 + frame.skipped
                time_s = last_s + (1 + frame.skipped) / fps if untimed or frame.time is None else frame.time
                step_s, last_s = max(step_s, (time_s - last_s) / (1 + frame.skipped)), time_s
                if position >= start:
                    yield replace(frame, time=time_s, skipped=min(frame.skipped, position - start))
            if last_s >= 0 and declared_s - last_s > 2.5 * step_s:
                raise EndedEarly(f"{label} ended early, after {last_s + 1 / fps:.2f} s of {declared_s:.2f} s")

    return Source(label, frames, count=count, fps=fps, stored_size=stored_size)


def _declared_s(container: InputContainer) -> float:
    """The picture track's length by the file's header, or 0. The container's own may be that of a longer sound."""
    stream = container.streams.video[0]
    if container.format.name == "avi" and stream.average_rate:
        return float(stream.frames / stream.average_rate)
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0


def _open(label: str, target: str, **how: Any) -> InputContainer:
    try:
        container = av.open(target, mode="r", metadata_errors="replace", **how)
    except av.ExitError:
        raise InputError(f"cannot open {label}: no answer in {TIMEOUTS_S[0]:g} s") from None
    except av.InvalidDataError:
        raise InputError(f"{label} is not a video that FFmpeg can read") from None
    except (av.FFmpegError, ValueError) as error:  # Their own text repeats the URL, password and all.
        raise InputError(
            f"cannot open {label}: {getattr(error, 'strerror', 'this system has no such driver')}"
        ) from None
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


def _frames(label: str, container: InputContainer, origin_s: float | None = None) -> Iterator[Frame]:
    """Upright RGB frames with square pixels, as a player shows them."""
    stream, scaler = container.streams.video[0], VideoReformatter()
    stretch = float(stream.sample_aspect_ratio or 1)
    if stream.width:
        limits.check_size(stream.height, stream.width, label)
    for frame, skipped in _deinterlaced(_decoded(container)):
        limits.check_size(frame.height, frame.width, label)
        stored = scaler.reformat(frame, width=round(frame.width * stretch), format="rgb24", threads=1).to_ndarray()
        rgb = np.ascontiguousarray(np.rot90(stored, round(frame.rotation / 90)))
        origin_s = frame.time if origin_s is None else origin_s
        yield Frame(rgb, None if frame.time is None or origin_s is None else frame.time - origin_s, skipped=skipped)


def _decoded(container: InputContainer) -> Iterator[tuple[av.VideoFrame, int]]:
    """Each frame, and how many were lost to damage just before it. It ends at a read that fails."""
    awaited: list[int] = []
    """The timestamps of the packets whose frames have not come yet."""
    failures, damaged, begun = 0, False, container.format.name.startswith(SEEKABLE)
    for packet in _packets(container):
        if packet.size and packet.pts is not None and not packet.is_discard:
            heapq.heappush(awaited, packet.pts)
        try:
            frames = None if packet.is_corrupt else packet.decode()
        except av.FFmpegError:
            frames = None
        failures += frames is None
        for frame in frames or ():
            passed = 0
            while awaited and (frame.pts is None or awaited[0] <= frame.pts):
                passed += heapq.heappop(awaited) != frame.pts
            # Packets with no frame of their own are second fields, unless the decoder has met damage.
            damaged = begun and (damaged or failures > 0)
            yield frame, (failures if frame.pts is None else passed) * damaged
            failures, begun = 0, True


def _packets(container: InputContainer) -> Iterator[av.Packet]:
    while True:
        try:
            yield from container.demux(container.streams.video[0])
            return
        except av.BlockingIOError:  # AVFoundation's way of saying that the next frame is not ready.
            time.sleep(0.002)
        except av.FFmpegError:
            return


def _deinterlaced(frames: Iterator[tuple[av.VideoFrame, int]]) -> Iterator[tuple[av.VideoFrame, int]]:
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
