import csv
import random
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
from msgspec.structs import replace

from segcast import InputError
from segcast.formats.saved_project import SavedProject
from segcast.project.drawings import Drawings
from segcast.prompters.geometry import dice
from segcast.stream.plan import Plan
from segcast.stream.sources import Frame, Source, open_source
from segcast.stream.startup import open_run
from segcast.wire import requests
from segcast.wire.address import Address

RUNS = []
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
def running(source, segmenter=None, **plan):
    """A loop on a thread of this process. If it crashes, so do the waits in the block, and the block itself."""
    plan = {"settings": segmenter.settings, **plan} if segmenter else plan
    with open_run(Plan(source, **plan), segmenter and segmenter.models) as loop, ThreadPoolExecutor(1) as thread:
        RUNS.append(run := thread.submit(loop.run))
        try:
            yield loop
        finally:
            loop.stop.set()
            RUNS.remove(run)
            run.result()


@contextmanager
def viewing(video, segmenter, endpoint, out, **plan):
    """What `segcast run VIDEO --view --out OUT` runs, once its first frame is on screen."""
    if saved := SavedProject.read(out):
        plan["drawings"] = saved.drawings
    plan |= {"address": Address(endpoint), "attended": True, "out": out, "saved": saved}
    with running(open_source(str(video)), segmenter, **plan) as loop:
        until(lambda: loop.sink.current)
        yield loop


def idle(control):
    until(lambda: not control.status().progress)


def on_screen(control, position):
    return control.send(requests.Pin(go_to(control, position))).result


def check_runs():
    for run in RUNS:
        if run.done():
            run.result()


def drawn(labels, position=0, names={}):  # noqa: B006
    return Drawings.of([(position, np.uint8(labels))], names)


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        check_runs()
        time.sleep(0.005)
    return value


def first(subscriber, condition):
    """The first result that meets a condition."""

    def met():
        while result := subscriber.receive(0.1):
            if condition(result):
                return result
            check_runs()
            assert time.monotonic() < deadline, f"no such result; the last was {result}"

    deadline = time.monotonic() + PATIENCE_S
    return until(met)


def go_to(control, position):
    """The number of that frame on the wire, once the file is paused on it."""
    if not control.status().paused:
        control.send(requests.Pause(True))
        time.sleep(0.1)
    try:
        before = control.pin()
    except InputError:  # No frame has come yet.
        before = -1
    control.send(requests.Seek(position))
    pin = partial(control.send, requests.Pin())
    return until(lambda: (shown := pin().result).position == position and shown.frame > before and shown).frame


def at_rest(result):
    """Its objects without their velocities, which depend on how the frames were played."""
    return tuple(replace(found, velocity=None) for found in result.objects)


def overlap(result, truth, label=1):
    return dice(result.labels == label, truth == label)


def scripted(phantom, indices):
    """A recording of these frames of a phantom, at 30 fps."""
    frames = [Frame(phantom.frame(index)[0], at / 30) for at, index in enumerate(indices)]
    return Source("phantom", lambda start: iter(frames[start:]), count=len(frames))


def played(source, segmenter, **plan):
    """Each frame's result, with the model on every frame."""
    results = []
    with open_run(Plan(source, segmenter.settings, every_frame=True, **plan), segmenter.models) as loop:
        loop.sink.on_result.append(lambda result, _: results.append(result))
        loop.run()
    return results


def rows_of(file):
    return list(csv.DictReader(file.read_text("utf-8").splitlines()))
