"""`segcast listen` and `segcast view`: the subscribers that come with segcast."""

import sys
import threading
import time
import webbrowser
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Option

from segcast.cli import options, signals
from segcast.errors import Stopped
from segcast.wire import Result, Subscriber
from segcast.wire.address import DEFAULT_ENDPOINT, DEFAULT_STREAM, Address


def listen(
    endpoint: options.Endpoint = DEFAULT_ENDPOINT,
    stream: options.Stream = DEFAULT_STREAM,
    keys: options.Keys = None,
    rerun: Annotated[bool, Option("--rerun", help="Show pictures, masks and measures in Rerun instead.")] = False,
    save: Annotated[
        Path | None, Option(help="Save them as Rerun's file, and open no window.", metavar="FILE.rrd")
    ] = None,
) -> None:
    """Print a stream's results, one JSON line each, until it ends."""
    if save:
        from segcast.formats.files import check_new

        check_new(save)
    with ExitStack() as stack, suppress(Stopped, BrokenPipeError):  # The reader, such as `head`, may have had enough.
        show: Callable[[Result], None] = _print
        if pictures := rerun or save is not None:
            from segcast.viewer.rerun import recording

            show = stack.enter_context(recording(save))
        for result in stack.enter_context(Subscriber(endpoint, stream, keys=keys, pictures=pictures)):
            show(result)
            if result.error:
                raise OSError(f"the run failed: {result.error}")


def _print(result: Result) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
    sys.stdout.buffer.flush()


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
        print(f"Viewer: {viewer.url}\nFor OBS or VLC: {viewer.url}overlay.mjpeg", flush=True)
        if browser:
            threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
        if attached:
            sys.stdin.read()
        while not attached:
            time.sleep(1)  # Which Ctrl-C ends on Windows too.
