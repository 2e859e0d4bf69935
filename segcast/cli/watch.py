"""`segcast listen` and `segcast view`: the subscribers that come with segcast."""

import sys
import threading
import time
import webbrowser
from typing import Annotated

import msgspec
from typer import Option

from segcast.cli import options, signals
from segcast.wire import Subscriber
from segcast.wire.address import DEFAULT_ENDPOINT, DEFAULT_STREAM, Address


def listen(
    endpoint: options.Endpoint = DEFAULT_ENDPOINT, stream: options.Stream = DEFAULT_STREAM, keys: options.Keys = None
) -> None:
    """Print a stream's results, one JSON line each, until it ends."""
    signals.on_stop(signals.leave)
    with Subscriber(endpoint, stream, keys=keys) as subscriber:
        try:
            for result in subscriber:
                sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
                sys.stdout.buffer.flush()
                if result.error:
                    raise OSError(f"the run failed: {result.error}")
        except BrokenPipeError:  # The reader, such as `head`, has had enough.
            return


def view(
    endpoint: options.Endpoint = DEFAULT_ENDPOINT,
    stream: options.Stream = DEFAULT_STREAM,
    keys: options.Keys = None,
    browser: options.Browser = True,
    attached: Annotated[bool, Option(hidden=True, help="Stop when standard input closes.")] = False,
) -> None:
    """Watch, mark and measure a stream in the browser."""
    from segcast.viewer.server import Viewer

    signals.on_stop(signals.leave)
    with Viewer(Address(endpoint, stream, keys)) as viewer:
        print(f"Viewer: {viewer.url}", flush=True)
        if browser:
            threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
        if attached:
            sys.stdin.read()
        while not attached:
            time.sleep(1)  # Which Ctrl-C ends on Windows too.
