"""`segcast listen`."""

import sys

import msgspec

from segcast.cli import options
from segcast.wire import Subscriber
from segcast.wire.address import DEFAULT_ENDPOINT, DEFAULT_STREAM


def listen(endpoint: options.Endpoint = DEFAULT_ENDPOINT, stream: options.Stream = DEFAULT_STREAM) -> None:
    """Print a stream's results, one JSON line each, until it ends."""
    with Subscriber(endpoint, stream) as subscriber:
        try:
            for result in subscriber:
                sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
                sys.stdout.buffer.flush()
        except BrokenPipeError:  # The reader, such as `head`, has had enough.
            return
