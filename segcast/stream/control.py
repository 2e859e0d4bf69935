"""The control socket. Every request gets a reply, and none can stop the stream."""

import logging
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any

import msgspec
import zmq

from segcast.errors import InputError
from segcast.wire import requests
from segcast.wire.address import Address
from segcast.wire.sockets import listening

log = logging.getLogger(__name__)

CUT_OFF_BYTES = 64 * requests.MAX_BYTES
"""A client that sends more than this is disconnected before its message is held in memory."""
MAX_WAITING = 8
"""Requests that wait for the model at one time."""

Handling = Generator[Future, Any, requests.Reply]
"""A request in progress. It yields slow work, and is resumed on the fast lane with the outcome."""


class ControlServer:
    def __init__(self, context: zmq.Context, address: Address) -> None:
        self._socket = listening(context, zmq.ROUTER, address.control, address.keys, maxmsgsize=CUT_OFF_BYTES, rcvhwm=4)
        self._decoder = msgspec.msgpack.Decoder(requests.AnyRequest)
        self._waiting: list[tuple[list[bytes], Handling, Future]] = []

    def serve(self, handle: Callable[[requests.AnyRequest], Handling]) -> None:
        """Finishes what is ready, and starts at most one request, so that a flood cannot starve the frames."""
        waiting, self._waiting = self._waiting, []
        for envelope, handling, future in waiting:
            if future.done():
                self._resume(envelope, handling, future)
            else:
                self._waiting.append((envelope, handling, future))
        if len(self._waiting) < MAX_WAITING and self._socket.poll(0):
            *envelope, data = self._socket.recv_multipart()
            self._resume(envelope[:2], self._decoded(data, handle), None)

    def _decoded(self, data: bytes, handle: Callable[[requests.AnyRequest], Handling]) -> Handling:
        if len(data) > requests.MAX_BYTES:
            raise InputError(f"the request is {len(data):,} bytes, and the limit is {requests.MAX_BYTES:,}")
        try:
            request = self._decoder.decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"malformed request: {error}") from None
        return (yield from handle(request))

    def _resume(self, envelope: list[bytes], handling: Handling, done: Future | None) -> None:
        try:
            self._waiting.append((envelope, handling, handling.send(done and done.result())))
            return
        except StopIteration as finished:
            reply = finished.value
        except (InputError, OSError) as error:
            reply = requests.Reply(error=str(error))
        except Exception as error:
            log.warning("A control request failed: %r", error)
            reply = requests.Reply(error=f"the request failed: {error!r}")
        self._socket.send_multipart([*envelope, msgspec.msgpack.encode(reply)])
