"""Reads capture devices through FFmpeg's drivers, which differ in the options that they take."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import av
import cv2
import numpy as np
from av.container import InputContainer

from segcast.errors import InputError
from segcast.stream.sources.decoding import frames_of, open_container
from segcast.stream.sources.devices import capture_log
from segcast.stream.sources.source import DEFAULT_FPS, CaptureMode, Frame, Source

log = logging.getLogger(__name__)

COMPRESSED = ("mjpeg", "h264")
COMB_RATIO, COMB_FRAMES = 1.15, 3
"""A feed is interlaced if adjacent rows differ this many times as much as rows two apart, on this many frames running.
The verdict is final and halves the vertical resolution, so one odd frame must not be enough."""
MAX_FPS = 1000
"""A higher reported rate is ignored: AVFoundation gives its clock's rate, a million, as the camera's."""


def open_device(driver: str, name: str, mode: CaptureMode) -> Source:
    label = f"{driver}:{name}"

    def frames(_: int) -> Iterator[Frame]:
        with _open(label, driver, f"video={name}" if driver == "dshow" else name, options_for(driver, mode)) as device:
            _log_granted_mode(label, device.streams.video[0], mode)
            yield from _decombed(label, frames_of(label, device))

    return Source(label, frames, live=True, fps=mode.fps or DEFAULT_FPS)


def options_for(driver: str, mode: CaptureMode) -> dict[str, str]:
    """AVFoundation would ask for 29.97 fps, which most cameras refuse. Only v4l2 takes a compressed format."""
    fps = mode.fps or (DEFAULT_FPS if driver == "avfoundation" else None)
    pixels = None if driver != "v4l2" and mode.pixel_format in COMPRESSED else mode.pixel_format
    options = {
        "video_size": mode.size and f"{mode.size[1]}x{mode.size[0]}",
        "framerate": fps and f"{fps:g}",
        "input_format" if driver == "v4l2" else "pixel_format": pixels,
    }
    return {key: value for key, value in options.items() if value}


def _open(label: str, driver: str, target: str, options: dict[str, str]) -> InputContainer:
    with capture_log(av.logging.ERROR) as lines:
        try:
            return open_container(label, target, format=driver, container_options=options)
        except InputError as error:
            reason = " ".join("".join(text for _, _, text in lines).split())
            raise InputError(f"{error}: {reason[:400]}" if reason else str(error)) from None


def _log_granted_mode(label: str, stream: av.VideoStream, mode: CaptureMode) -> None:
    codec, fps = stream.codec_context, float(stream.guessed_rate or 0)
    fps = mode.fps or DEFAULT_FPS if fps > MAX_FPS else fps
    pixels = codec.pix_fmt if codec.name in ("rawvideo", "wrapped_avframe") else codec.name
    granted = f"{label} grants {codec.width}x{codec.height} at {fps:g} fps, {pixels}"
    same_rate = not mode.fps or abs(mode.fps - fps) < 0.01 * mode.fps
    if not (same_rate and mode.size in (None, (codec.height, codec.width))):
        log.warning("%s, which is not what was asked for", granted)
    elif mode.pixel_format in (None, pixels):
        log.info("%s", granted)
    else:
        log.warning("%s, not %s: this driver chooses the format by the size and the rate", granted, mode.pixel_format)


def _decombed(label: str, frames: Iterator[Frame]) -> Iterator[Frame]:
    """Drivers do not say that a feed is interlaced. Once motion has shown it, only the top field is used."""
    seen = 0
    for frame in frames:
        if seen < COMB_FRAMES and (seen := seen + 1 if _is_combed(frame.rgb) else 0) == COMB_FRAMES:
            log.info("%s is interlaced, and is shown by its top field", label)
        yield (
            replace(frame, pixels=cv2.resize(frame.rgb[::2], frame.rgb.shape[1::-1])) if seen == COMB_FRAMES else frame
        )


def _is_combed(rgb: np.ndarray) -> bool:
    """Whether the picture shows interlacing. Only moving parts do, so each of eight strips is tested by itself."""
    for strip in np.array_split(np.ascontiguousarray(rgb[:, ::8, 1]), 8):
        if len(strip) > 4:
            near, far = (cv2.norm(strip[:-2], strip[apart:][: len(strip) - 2], cv2.NORM_L2SQR) for apart in (1, 2))
            if near > COMB_RATIO**2 * far + 4 * strip.size:
                return True
    return False
