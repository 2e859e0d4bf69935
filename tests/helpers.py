import random
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

from segcast import configs
from segcast.prompters.geometry import dice
from segcast.stream.session import Plan, session

QUICK_TOML = "[fit]\nsteps = 0\n"
QUICK = configs.load(fit={"steps": 0})
PATIENCE_S = 120
"""Waits end on a condition. This only keeps a broken test from hanging."""


def free_port(count=3):
    """The first of several free ports in a row, below the range that the system hands out."""
    while True:
        port = random.randrange(20000, 30000)
        try:
            with ExitStack() as stack:
                for offset in range(count):
                    stack.enter_context(socket.create_server(("127.0.0.1", port + offset)))
            return port
        except OSError:
            continue


def free_endpoint():
    return f"tcp://127.0.0.1:{free_port()}"


def command(*arguments):
    return [sys.executable, "-m", "segcast", *map(str, arguments)]


def segcast(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=600, **options)


@contextmanager
def started(arguments, **options):
    process = subprocess.Popen(arguments, **options)
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


@contextmanager
def running(source, **plan):
    """A pipeline on a thread of this process."""
    with session(Plan(source, **{"settings": QUICK, **plan})) as pipeline:
        thread = threading.Thread(target=pipeline.run)
        thread.start()
        try:
            yield pipeline
        finally:
            pipeline.stop.set()
            thread.join()


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def first(subscriber, condition):
    """The first result that meets a condition."""

    def met():
        while result := subscriber.receive(0.1):
            if condition(result):
                return result
            assert time.monotonic() < deadline, f"no such result; the last was {result}"

    deadline = time.monotonic() + PATIENCE_S
    return until(met)


def overlap(result, truth, label=1):
    return dice(result.labels == label, truth == label)
