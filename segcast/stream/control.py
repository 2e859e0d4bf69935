"""The control socket. Every request gets a reply, and none can stop the stream."""

import logging
import time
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

DISCONNECT_BYTES = 64 * requests.MAX_BYTES
"""A client that sends more than this is disconnected before its message is held in memory."""
MAX_WAITING = 8
"""The most requests that may wait for the model at one time. Further ones stay unread in the socket's queue."""
STALE_S = 0.1
"""A request that may be older than this is carried out only if its client is still there."""
PROBE = (bytes(4), b"", b"")
"""A reply to a request that was never made. A REQ socket ignores it, and it cannot be sent to one that has closed."""

Handling = Generator[Future, Any, requests.Reply]
"""A request in progress. It yields slow work, and is resumed on the loop's thread with the outcome."""


Handler = Callable[[requests.AnyRequest, Callable[[], None]], Handling]
"""Starts a request. Its second argument is a check that raises if the client has stopped waiting."""


class ControlServer:
    def __init__(self, context: zmq.Context, address: Address) -> None:
        options = {"maxmsgsize": DISCONNECT_BYTES, "rcvhwm": 4, "router_mandatory": 1, "sndtimeo": 0}
        self._socket = listening(context, zmq.ROUTER, address.control, address.keys, **options)
        self._decoder = msgspec.msgpack.Decoder(requests.AnyRequest)
        self._waiting: list[tuple[list[zmq.Frame], Handling, Future]] = []
        self._empty_at = time.monotonic()

    def serve(self, handle: Handler) -> None:
        """Finishes what is ready, and starts at most one request, so that a flood cannot starve the frames."""
        waiting, self._waiting = self._waiting, []
        for envelope, handling, future in waiting:
            if future.done():
                self._resume(envelope, handling, future)
            else:
                self._waiting.append((envelope, handling, future))
        if not self._socket.poll(0):
            self._empty_at = time.monotonic()
        elif len(self._waiting) < MAX_WAITING:
            *envelope, data = self._socket.recv_multipart(copy=False)
            self._resume(envelope[:2], self._start(envelope[0], data, handle), None)

    def _start(self, client: zmq.Frame, data: zmq.Frame, handle: Handler) -> Handling:
        sent_after = self._empty_at

        def check_awaited() -> None:
            late = time.monotonic() - sent_after > STALE_S
            if late and data.get("Socket-Type") == "REQ" and not self._try_send([client, *PROBE]):
                raise InputError("the client has stopped waiting")

        check_awaited()
        if len(data) > requests.MAX_BYTES:
            raise InputError(f"the request is {len(data):,} bytes, and the limit is {requests.MAX_BYTES:,}")
        try:
            request = self._decoder.decode(data.bytes)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(requests.fault(error)) from None
        return (yield from handle(request, check_awaited))

    def _resume(self, envelope: list[zmq.Frame], handling: Handling, done: Future | None) -> None:
        try:
            failure = done.exception() if done else None
            future = handling.throw(failure) if failure else handling.send(done and done.result())
            self._waiting.append((envelope, handling, future))
            return
        except StopIteration as finished:
            reply = finished.value
        except (InputError, OSError) as error:
            reply = requests.Reply(error=str(error))
        except Exception as error:
            log.warning("A control request failed: %r", error)
            reply = requests.Reply(error=f"the request failed: {error!r}")
        self._try_send([*envelope, msgspec.msgpack.encode(reply)])

    def _try_send(self, parts: list[zmq.Frame | bytes]) -> bool:
        try:
            self._socket.getsockopt(zmq.EVENTS)  # This makes ZeroMQ notice connections that have closed.
            self._socket.send_multipart(parts)
        except zmq.ZMQError:
            return False
        return True
