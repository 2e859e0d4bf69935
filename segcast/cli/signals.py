"""What Ctrl-C, SIGTERM and a terminal that closes do to a command."""

import os
import signal
from collections.abc import Callable

from segcast.errors import Stopped


def on_stop(handler: Callable[[int], object]) -> None:
    """SIGHUP is a terminal that closes, and stays ignored if it is, as under nohup."""
    for stop in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if stop in (signal.SIGINT, signal.SIGTERM) or signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, _: handler(number))


def abandon(number: int) -> None:
    """Unwinds the command, so that it tidies up. A second signal does not wait for that."""
    on_stop(lambda again: os._exit(Stopped(again).status))
    raise Stopped(number)


def leave(_: int) -> None:
    """For a command that has no end of its own, while it has nothing to complete."""
    os._exit(0)
