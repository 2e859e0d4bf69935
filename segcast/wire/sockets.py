"""ZeroMQ sockets with segcast's options set, and its errors in plain words."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import zmq
from zmq.auth.thread import ThreadAuthenticator

from segcast.errors import InputError
from segcast.wire import keys as curve
from segcast.wire.address import Address

DOMAIN = "segcast"
"""Naming one also turns off ZeroMQ's oldest protocol, which a web page could speak by posting to a local port."""
POLL_S = 0.2
"""A wait is broken off this often, since on Windows Ctrl-C does not end one."""
LINGER_MS = 300
"""Long enough for a last message to leave, short enough for Ctrl-C."""


class Connection:
    """A client that holds one socket, until `close` or the end of its `with` block."""

    _socket: zmq.Socket

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def serving(address: Address) -> Iterator[zmq.Context]:
    """A context for a stream's listening sockets. With keys, it admits only clients whose public key is among them."""
    if not (address.is_local or address.keys):
        raise InputError(f"{address.endpoint} is open to other machines; make keys with `segcast keys` and give --keys")
    with ExitStack() as stack:
        context = zmq.Context()
        stack.callback(context.destroy)
        if address.keys:
            curve.server_options(address.keys)
            doorkeeper = ThreadAuthenticator(context)
            doorkeeper.start()
            stack.callback(doorkeeper.stop)
            doorkeeper.configure_curve(DOMAIN, address.keys)
        yield context


def listening(context: zmq.Context, kind: int, endpoint: str, keys: Path | None, **options: object) -> zmq.Socket:
    options |= {"zap_domain": DOMAIN.encode(), "linger": LINGER_MS, **(curve.server_options(keys) if keys else {})}
    return _opened(context.socket(kind), options, endpoint, listen=True)


def connected(kind: int, endpoint: str, keys: Path | None, **options: object) -> zmq.Socket:
    options = {"linger": 0, **options, **(curve.client_options(keys) if keys else {})}
    return _opened(zmq.Context.instance().socket(kind), options, endpoint, listen=False)


def ready(socket: zmq.Socket, timeout_s: float | None, event: int = zmq.POLLIN) -> bool:
    """Whether a message comes, or can go, in time."""
    deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    while not socket.poll(math.ceil(1000 * min(POLL_S, max(0, deadline - time.monotonic()))), event):
        if time.monotonic() >= deadline:
            return False
    return True


def _opened(socket: zmq.Socket, options: dict[str, object], endpoint: str, listen: bool) -> zmq.Socket:
    for name, value in options.items():
        setattr(socket, name, value)
    try:
        socket.bind(endpoint) if listen else socket.connect(endpoint)
    except zmq.ZMQError as error:
        socket.close(0)
        cause = zmq.strerror(error.errno or 0).lower()
        raise InputError(f"cannot {'listen on' if listen else 'connect to'} {endpoint}: {cause}") from None
    return socket
