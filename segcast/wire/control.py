"""The client's end of the control channel."""

from pathlib import Path

import msgspec
import numpy as np
import zmq

from segcast.errors import InputError
from segcast.wire import requests
from segcast.wire.address import DEFAULT_ENDPOINT, Address
from segcast.wire.marks import Mark, Point
from segcast.wire.results import Result
from segcast.wire.sockets import connected, ready


class Control:
    """Steers a running `segcast run`. A refusal raises InputError, and silence TimeoutError.

    Each call has a socket of its own, so threads can share a Control, and a late reply answers no later call.
    """

    def __init__(
        self, endpoint: str = DEFAULT_ENDPOINT, *, keys: str | Path | None = None, timeout_s: float = 30
    ) -> None:
        self._address, self._timeout_s = Address(endpoint, keys=Path(keys) if keys else None), timeout_s
        self._pinned: dict[int | None, str] = {}
        """The run of the frame that was pinned last. After a restart, its number is another picture's."""

    def send(self, request: requests.AnyRequest) -> requests.Reply:
        if (run := self._pinned.get(getattr(request, "frame", None))) and not isinstance(request, requests.Pin):
            request = msgspec.structs.replace(request, run=request.run or run)
        data = msgspec.msgpack.encode(request, enc_hook=lambda value: value.tolist())
        if len(data) > requests.MAX_BYTES:
            raise InputError(f"the request is {len(data):,} bytes, and the limit is {requests.MAX_BYTES:,}")
        with connected(zmq.REQ, self._address.control, self._address.keys) as socket:
            socket.send(data)
            if not ready(socket, self._timeout_s):
                raise TimeoutError(
                    f"no answer from {self._address.control} in {self._timeout_s:g} s; check its keys too"
                )
            reply = msgspec.msgpack.decode(socket.recv(), type=requests.Reply)
        if reply.error:
            raise InputError(reply.error)
        return reply

    def status(self) -> requests.State:
        return _given(self.send(requests.Status()).state)

    def pin(self, frame: int | None = None) -> int:
        result = _given(self.send(requests.Pin(frame)).result)
        self._pinned = {result.frame: result.run}
        return _given(result.frame)

    def preview(self, frame: int, mark: Mark, quick: bool = False) -> np.ndarray:
        return _given(self.send(requests.Preview(frame, mark, quick)).mask).decode()

    def annotate(self, frame: int, *marks: Mark) -> Result:
        return _given(self.send(requests.Annotate(frame, marks)).result)

    def correct(self, frame: int, mark: Mark) -> Result:
        return _given(self.send(requests.Correct(frame, mark)).result)

    def absent(self, frame: int, id: int) -> Result:
        return _given(self.send(requests.Absent(frame, id)).result)

    def rename(self, id: int, name: str) -> None:
        self.send(requests.Rename(id, name))

    def remove(self, id: int) -> None:
        self.send(requests.Drop(id))

    def reset(self) -> None:
        self.send(requests.Reset())

    def erase(self, position: int, id: int) -> None:
        self.send(requests.Erase(id, position))

    def undo(self) -> str:
        """Says what was taken back."""
        return _given(self.send(requests.Undo()).edit)

    def redo(self) -> str:
        return _given(self.send(requests.Redo()).edit)

    def record(self, on: bool = True) -> None:
        self.send(requests.Record(on))

    def caliper(self, frame: int, start: Point, end: Point) -> Result:
        return _given(self.send(requests.PlaceCaliper(frame, start, end)).result)

    def erase_caliper(self, id: int) -> None:
        self.send(requests.EraseCaliper(id))

    def take(self, name: str, frame: int | None = None) -> Result:
        return _given(self.send(requests.Take(name, frame)).result)


def _given[T](value: T | None) -> T:
    assert value is not None
    return value
