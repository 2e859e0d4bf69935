"""ZeroMQ sockets with segcast's options set, and its errors in plain words."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import zmq
from zmq.auth.thread import ThreadAuthenticator

from segcast.errors import InputError
from segcast.wire import keys as curve
from segcast.wire.address import Address

DOMAIN = "segcast"
"""Naming one also turns off ZeroMQ's oldest protocol, which a web page could speak by posting to a local port."""
LINGER_MS = 300
"""Long enough for a last message to leave, short enough for Ctrl-C."""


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
    socket = _socket(
        context, kind, {"zap_domain": DOMAIN.encode(), **options, **(curve.server_options(keys) if keys else {})}
    )
    try:
        socket.bind(endpoint)
    except zmq.ZMQError as error:
        socket.close(0)
        raise InputError(f"cannot listen on {endpoint}: {zmq.strerror(error.errno or 0).lower()}") from None
    return socket


def connected(kind: int, endpoint: str, keys: Path | None) -> zmq.Socket:
    socket = _socket(zmq.Context.instance(), kind, {"linger": 0, **(curve.client_options(keys) if keys else {})})
    try:
        socket.connect(endpoint)
    except zmq.ZMQError as error:
        socket.close(0)
        raise InputError(f"cannot connect to {endpoint}: {zmq.strerror(error.errno or 0).lower()}") from None
    return socket


def _socket(context: zmq.Context, kind: int, options: dict[str, object]) -> zmq.Socket:
    socket = context.socket(kind)
    for name, value in {"linger": LINGER_MS, **options}.items():
        setattr(socket, name, value)
    return socket
