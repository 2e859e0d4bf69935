"""Receives results."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

import msgspec
import zmq

from segcast.wire.address import DEFAULT_ENDPOINT, DEFAULT_STREAM, Address
from segcast.wire.results import Jpeg, Result
from segcast.wire.sockets import Connection, connected, ready

PICTURE_WAIT_S = 0.5
"""A picture is encoded after its result has gone out."""


def _sent_at(result: Result) -> float:
    """Roughly. A repeated message is later than its frame."""
    return result.captured_at + (result.health.frame_age_s if result.health else 0)


class Pictures(Connection):
    """A stream's pictures, in step with its results."""

    def __init__(self, address: Address) -> None:
        self._topic = address.topic("frames")
        self._latest: Jpeg | None = None
        self._socket = connected(zmq.SUB, address.pictures, address.keys)
        self._socket.subscribe(self._topic)

    def of(self, run: str, frame: int) -> bytes | None:
        """Frames are asked for in order."""
        while not (self._latest and self._latest.run == run and self._latest.frame >= frame):
            if not ready(self._socket, PICTURE_WAIT_S):
                return None
            self._latest = msgspec.msgpack.decode(self._socket.recv()[len(self._topic) :], type=Jpeg)
        return self._latest.jpeg if self._latest.frame == frame else None


class Subscriber(Connection):
    """Iterates over a stream's results, up to and including the one whose `feed` is "ended".

    A reader that keeps up gets every message. One that falls behind skips those sent more than `max_lag_s` before
    the newest, so that it never works on old masks. Waiting longer than `timeout_s` for one raises TimeoutError.

    With `pictures`, each result of a frame has that frame's `jpeg` and `picture`.
    """

    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        stream: str = DEFAULT_STREAM,
        *,
        keys: str | Path | None = None,
        timeout_s: float | None = None,
        max_lag_s: float = 0.25,
        pictures: bool = False,
    ) -> None:
        self._address = Address(endpoint, stream, Path(keys) if keys else None)
        self._timeout_s, self._max_lag_s = timeout_s, max_lag_s
        self._topic = self._address.topic("masks")
        self._decoder = msgspec.msgpack.Decoder(Result)
        self._waiting: deque[Result] = deque()
        self._socket = connected(zmq.SUB, self._address.masks, self._address.keys)
        self._socket.subscribe(self._topic)
        self._pictures = Pictures(self._address) if pictures else None

    def close(self) -> None:
        super().close()
        if self._pictures:
            self._pictures.close()

    def receive(self, timeout_s: float | None = None) -> Result | None:
        """The next result, or None if there is none in time. One whose picture was asked for and missed is skipped."""
        while (result := self._next(timeout_s)) and self._pictures and result.frame is not None:
            result.jpeg = self._pictures.of(result.run, result.frame)
            if result.jpeg or result.feed == "ended":
                break
        return result

    def _next(self, timeout_s: float | None) -> Result | None:
        while ready(self._socket, 0 if self._waiting else timeout_s):
            newest = self._decoder.decode(self._socket.recv()[len(self._topic) :])
            self._waiting.append(newest)
            while _sent_at(self._waiting[0]) < _sent_at(newest) - self._max_lag_s:
                self._waiting.popleft()
        return self._waiting.popleft() if self._waiting else None

    def __iter__(self) -> Iterator[Result]:
        while result := self.receive(self._timeout_s):
            yield result
            if result.feed == "ended":
                return
        raise TimeoutError(f"nothing came from {self._address.endpoint} in {self._timeout_s} s")
