"""Frames from another program: the message, and the client's end of it."""

from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import zmq
from msgspec import Meta

from segcast import limits
from segcast.errors import InputError
from segcast.wire.address import Address
from segcast.wire.results import FrameId, Spacing
from segcast.wire.sockets import Connection, connected, ready
from segcast.wire.values import checked

DEFAULT_SOURCE = "zmq://127.0.0.1:5560"
MAX_BYTES = 3 * limits.MAX_SIDE_PX**2 + 1024
QUEUED_FRAMES = 4
"""At each end of the socket. More would only be too old by the time that they were read."""
LAST_FRAMES_MS = 1000
"""How long closing waits for the queued frames to leave."""


class Sent(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A JPEG file, or the rows of a picture of this height and width, in RGB or grey."""

    id: FrameId | None = None
    time: Annotated[float, Meta(gt=-1e300, lt=1e300)] | None = None
    jpeg: bytes | None = None
    size: tuple[int, int] | None = None
    pixels: bytes | None = None
    spacing: Spacing | None = None


def address_of(source: str, keys: str | Path | None) -> Address:
    try:
        return Address(source.replace("zmq://", "tcp://", 1), keys=Path(keys) if keys else None)
    except InputError:
        raise InputError(f"the source {source!r} should look like {DEFAULT_SOURCE}") from None


class Sender(Connection):
    """Gives frames to `segcast run zmq://HOST:PORT`. Each frame's result has its `source_id` and `source_time`."""

    def __init__(
        self, source: str = DEFAULT_SOURCE, *, keys: str | Path | None = None, timeout_s: float | None = 120
    ) -> None:
        address, self._source, self._timeout_s = address_of(source, keys), source, timeout_s
        options = {"immediate": 1, "sndhwm": QUEUED_FRAMES, "linger": LAST_FRAMES_MS}
        self._socket = connected(zmq.PUSH, address.masks, address.keys, **options)

    def wait(self) -> None:
        """Until segcast takes frames, which it does once its model is loaded. Raises TimeoutError after `timeout_s`."""
        if not ready(self._socket, self._timeout_s, zmq.POLLOUT):
            raise TimeoutError(f"nothing took frames at {self._source} in {self._timeout_s:g} s; check its keys too")

    def send(
        self,
        frame: np.ndarray | bytes,
        id: int | str | None = None,
        time: float | None = None,
        spacing: Spacing | None = None,
    ) -> None:
        """(H, W, 3) RGB or (H, W) uint8, or a JPEG file's bytes. `time` is in seconds. It waits as `wait` does."""
        facts = checked({"id": id, "time": time, "spacing": spacing}, Sent, "the frame's id, time or spacing")
        sent = msgspec.structs.replace(facts, **_picture(frame))
        self.wait()
        self._socket.send(msgspec.msgpack.encode(sent), copy=False)


def _picture(frame: np.ndarray | bytes) -> dict[str, object]:
    if isinstance(frame, bytes | bytearray | memoryview):
        if not (bytes(frame[:2]) == b"\xff\xd8" and len(frame) < MAX_BYTES - 1024):
            raise InputError(f"a frame's bytes must be a JPEG file of under {MAX_BYTES // 10**6} MB")
        return {"jpeg": bytes(frame)}
    frame = limits.validate_frame(frame)
    return {"size": frame.shape[:2], "pixels": frame.tobytes()}
