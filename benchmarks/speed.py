"""Frames a second with the model on every frame, beside the peer, in one run."""

import argparse
import time
from collections.abc import Callable

import numpy as np

from benchmarks import peer
from segcast import Segmenter
from segcast.phantom import Phantom

TIMED = range(8, 13)
"""The peer's memory is full by then."""


def step_ms(step: Callable, objects: int = 1, timed: range = TIMED) -> float:
    phantom, times = Phantom(objects=objects), []
    for index in range(timed.stop):
        rgb, labels = phantom.frame(index)
        started = time.perf_counter()
        step(rgb, None if index else labels)
        times.append(time.perf_counter() - started)
    return 1000 * float(np.mean(times[timed.start :]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="ultrasound")
    parser.add_argument("--peer", type=int, nargs="*", default=[1024, 512], help="the peer's input sizes")
    options = parser.parse_args()

    segmenter = Segmenter(options.preset)
    one = step_ms(segmenter.step, timed=range(8, 40))
    print(f"segcast ({segmenter.models.sam.backend}): {one:.0f} ms a frame")
    for objects in (4, 16):
        segmenter.reset()
        many = step_ms(segmenter.step, objects)
        print(
            f"{objects} objects: {many:.0f} ms; each further one costs {(many - one) / (objects - 1) / one:.0%} of one"
        )
    sparse = step_ms(Segmenter(options.preset, model={"every": 8}).step, timed=range(9, 129))
    print(f"with model.every = 8: {sparse:.1f} ms a frame")
    for size in options.peer:
        theirs = step_ms(peer.Peer(peer.load(size)).step)
        print(f"peer at {size} px: {theirs:.0f} ms a frame, {theirs / one:.1f} and {theirs / sparse:.0f} times those")


if __name__ == "__main__":
    main()
