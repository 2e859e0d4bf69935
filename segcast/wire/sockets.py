"""ZeroMQ sockets with segcast's options set, and its errors in plain words."""

import zmq

from segcast.errors import InputError

LINGER_MS = 300
"""Long enough for a last message to leave, short enough for Ctrl-C."""


def listening(context: zmq.Context, kind: int, endpoint: str, **options: int) -> zmq.Socket:
    socket = _socket(context, kind, options)
    try:
        socket.bind(endpoint)
    except zmq.ZMQError as error:
        socket.close(0)
        advice = "; choose another with --publish" if error.errno == zmq.EADDRINUSE else ""
        raise InputError(f"cannot listen on {endpoint}: {zmq.strerror(error.errno or 0).lower()}{advice}") from None
    return socket


def connected(kind: int, endpoint: str, **options: int) -> zmq.Socket:
    socket = _socket(zmq.Context.instance(), kind, options)
    try:
        socket.connect(endpoint)
    except zmq.ZMQError as error:
        socket.close(0)
        raise InputError(f"cannot connect to {endpoint}: {zmq.strerror(error.errno or 0).lower()}") from None
    return socket


def _socket(context: zmq.Context, kind: int, options: dict[str, int]) -> zmq.Socket:
    socket = context.socket(kind)
    for name, value in {"linger": LINGER_MS, **options}.items():
        setattr(socket, name, value)
    return socket
