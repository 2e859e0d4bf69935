"""Video files and network streams."""

import bisect
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from segcast.errors import InputError, without_secrets
from segcast.formats.kinds import refuse_other_kinds
from segcast.stream.sources.decoding import SEEKABLE, TIMEOUTS_S, frames_of, open_container
from segcast.stream.sources.source import DEFAULT_FPS, CaptureMode, EndedEarly, Frame, Source

LOW_DELAY = {"rtsp_transport": "tcp", "analyzeduration": "200000", "flags": "low_delay"}
COUNTED_BYTES = 1_000_000_000
"""A file up to this size is read through once for its number of frames, unless its index gives that."""


def open_file(path: Path, mode: CaptureMode) -> Source:
    try:
        return recording(str(path), lambda: str(path.resolve()), mode)
    except InputError:
        refuse_other_kinds(path, "a video")
        raise


def open_url(url: str, mode: CaptureMode) -> Source:
    label = without_secrets(url)
    if url.lower().startswith("http"):
        with open_container(label, url, timeout=TIMEOUTS_S, options=LOW_DELAY) as container:
            if container.duration:
                return recording(label, lambda: url, mode, timeout=TIMEOUTS_S)

    def frames(_: int) -> Iterator[Frame]:
        with open_container(label, url, timeout=TIMEOUTS_S, options=LOW_DELAY) as container:
            yield from frames_of(label, container)

    return Source(label, frames, live=True, fps=mode.fps or DEFAULT_FPS)


def recording(label: str, target: Callable[[], str | io.RawIOBase], mode: CaptureMode, **options: Any) -> Source:
    with open_container(label, target(), **options) as container:
        stream = container.streams.video[0]
        untimed = bool(av.format.Flags(container.format.flags) & av.format.Flags.no_timestamps)
        fps = (untimed and mode.fps) or float(stream.average_rate or stream.guessed_rate or mode.fps or DEFAULT_FPS)
        declared_s = _declared_s(container)
        count = (not options and _count(container)) or stream.frames or round(declared_s * fps) or None
        codec = stream.codec_context
        stored_size = (codec.height, codec.width) if (stream.sample_aspect_ratio or 1) != 1 else None

    @cache
    def stamps() -> list[int]:
        """Each frame's timestamp, from the packets alone, or nothing if some have none."""
        with open_container(label, target(), **options) as container:
            found = [packet.pts for packet in container.demux(video=0) if packet.size and not packet.is_discard]
        return [] if None in found else sorted(stamp for stamp in found if stamp is not None)

    def frames(start: int) -> Iterator[Frame]:
        with open_container(label, target(), **options) as container:
            stream, last_s, step_s = container.streams.video[0], -1 / fps, 1 / fps
            if start and container.format.name.startswith(SEEKABLE) and start < len(stamps()) and stream.time_base:
                container.seek(stamps()[start], stream=stream)
                times = [float((stamp - stamps()[0]) * stream.time_base) for stamp in stamps()]
                for frame in frames_of(label, container, float(stamps()[0] * stream.time_base)):
                    if (position := bisect.bisect(times, (frame.time or 0) + 1e-6) - 1) >= start:
                        yield replace(frame, skipped=position - start)
                        start = position + 1
                return
            position = -1
            for frame in frames_of(label, container):
                position += 1 + frame.skipped
                time_s = last_s + (1 + frame.skipped) / fps if untimed or frame.time is None else frame.time
                step_s, last_s = max(step_s, (time_s - last_s) / (1 + frame.skipped)), time_s
                if position >= start:
                    yield replace(frame, time=time_s, skipped=min(frame.skipped, position - start))
            if last_s >= 0 and declared_s - last_s > 2.5 * step_s:
                raise EndedEarly(f"{label} ended early, after {last_s + 1 / fps:.2f} s of {declared_s:.2f} s")

    return Source(label, frames, count=count, fps=fps, stored_size=stored_size)


def _count(container: InputContainer) -> int:
    """The number of frames, or 0 if only a header tells. That counts trimmed frames too, or assumes a steady rate."""
    stream, name = container.streams.video[0], container.format.name
    if name.startswith("mov") and len(stream.index_entries) == stream.frames:
        return sum(not entry.is_discard for entry in stream.index_entries)
    in_fields = (stream.codec_context.field_order or 0) > 1 and not name.startswith(SEEKABLE)
    if (container.size or 0) > COUNTED_BYTES or in_fields:  # Each field may have its own packet.
        return 0
    with suppress(av.FFmpegError):
        return sum(bool(packet.size) and not packet.is_discard for packet in container.demux(stream))
    return 0


def _declared_s(container: InputContainer) -> float:
    """The picture track's length by the file's header, or 0. The container's own may be that of a longer sound."""
    stream = container.streams.video[0]
    if container.format.name == "avi" and stream.average_rate:
        return float(stream.frames / stream.average_rate)
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
