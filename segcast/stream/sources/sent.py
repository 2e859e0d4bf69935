"""Frames that another program sends over ZeroMQ."""

import io
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
import zmq
from PIL import Image

from segcast import limits
from segcast.errors import InputError
from segcast.stream.sources.source import DEFAULT_FPS, CaptureMode, Frame, Source, as_rgb
from segcast.wire import sender
from segcast.wire.sockets import POLL_S, listening, ready, serving

log = logging.getLogger(__name__)


def open_sent(name: str, mode: CaptureMode, keys: Path | None) -> Source:
    """A source that listens only once the run is ready, so that a sender waits until then and loses no frame."""
    address, closed = sender.address_of(name, keys), threading.Event()

    @contextmanager
    def bind() -> Iterator[zmq.Socket]:
        with serving(address) as context:
            options = {"maxmsgsize": sender.MAX_BYTES, "rcvhwm": sender.QUEUED_FRAMES}
            yield listening(context, zmq.PULL, address.masks, address.keys, **options)

    def frames(_: int) -> Iterator[Frame]:
        reported = False
        with bind() as socket:
            while not closed.is_set():
                try:
                    if ready(socket, POLL_S):
                        yield _decode(socket.recv(copy=False).buffer)
                        reported = False
                except (ValueError, OSError, RecursionError, Image.DecompressionBombError) as error:
                    if not reported:
                        log.warning("%s: frames are left out until a good one comes: %s", name, error)
                    reported = True

    with bind():  # A port that is taken is refused before the model is loaded.
        return Source(name, frames, live=True, fps=mode.fps or DEFAULT_FPS, close=closed.set)


def _decode(data: memoryview) -> Frame:
    sent = msgspec.msgpack.decode(data, type=sender.Sent)
    if sent.jpeg and not sent.pixels:
        with Image.open(io.BytesIO(sent.jpeg), formats=["JPEG"]) as image:
            limits.check_size(image.height, image.width)
            pixels = np.array(image.convert("RGB"))
    elif sent.pixels and sent.size and not sent.jpeg:
        (height, width), count = sent.size, len(sent.pixels)
        limits.check_size(height, width)
        if count not in (height * width, 3 * height * width):
            raise InputError(f"{count:,} bytes are not {width}x{height} pixels of RGB or grey")
        pixels = np.frombuffer(sent.pixels, np.uint8).reshape(height, width, -1).squeeze().copy()
    else:
        raise InputError("a frame needs either `jpeg`, or `size` and `pixels`")
    return Frame(as_rgb(pixels), sent.time, spacing=sent.spacing, id=sent.id)
