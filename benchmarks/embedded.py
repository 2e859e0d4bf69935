"""segcast inside another program: `Live`, two feeds at once, and a sender in a process of its own."""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from benchmarks import common
from segcast import Live, Result, Sender, Subscriber
from segcast.phantom import PERIOD_FRAMES, Phantom
from segcast.stream.feed import GRACE_S

ENDPOINTS, SOURCE = ("tcp://127.0.0.1:5655", "tcp://127.0.0.1:5665"), "zmq://127.0.0.1:5660"


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    return {f"p{share}": round(1000 * float(np.percentile(seconds, share)), 1) for share in (50, 95, 99)}


def paced(count: int, fps: float) -> Iterator[int]:
    """Each frame's number when it is due, but for those that the caller comes too late for."""
    started = time.perf_counter()
    for index in range(count):
        if (early_s := started + index / fps - time.perf_counter()) > -GRACE_S:
            time.sleep(max(0, early_s))
            yield index


def play(live: Live, frames: Sequence[np.ndarray], count: int, fps: float) -> Iterator[tuple[int, Result, float]]:
    """The frames after the first, each with its result and the time that its step took."""
    for index in islice(paced(count, fps), 1, None):
        started = time.perf_counter()
        yield index, live.step(frames[index % len(frames)]), time.perf_counter() - started


def period(seed: int = 0) -> tuple[list[np.ndarray], np.ndarray]:
    phantom = Phantom(seed=seed)
    return [phantom.frame(index)[0] for index in range(PERIOD_FRAMES)], phantom.frame(0)[1]


def step(options: argparse.Namespace) -> dict:
    """640x480 at 30 fps."""
    (frames, labels), before = period(), threading.active_count()
    with Live(options.preset) as live:
        live.step(frames[0], labels)
        steps = [(result.model_frame, took) for _, result, took in play(live, frames, options.frames, 30)]
    return {
        "stepped_percent": round(100 * (len(steps) + 1) / options.frames, 1),
        "step_ms": percentiles([took for _, took in steps]),
        "answers_a_second": round(len({answer for answer, _ in steps}) * 30 / options.frames, 1),
        "threads_left": threading.active_count() - before,
    }


def accuracy(options: argparse.Namespace) -> dict:
    """As `benchmarks.paced`, through `Live`."""
    scores = {}
    for name in options.suites:
        rate = common.fps(common.clips(options.data / name)[0])
        with Live(common.PRESETS[name], fps=rate), tempfile.TemporaryDirectory() as out:  # It keeps the engines loaded.
            for clip in common.clips(options.data / name):
                (frames, truths), fps = common.load(clip), common.fps(clip)
                with Live(common.PRESETS[name], fps=fps) as live:
                    results = [live.step(frames[0], truths[0])]
                    for index, result, _ in play(live, frames, len(frames), fps):
                        result.frame = index
                        results.append(result)
                common.write(results, common.labelled(clip), Path(out, clip.name))
            scored = common.score(options.data / name, Path(out))
            scores[name] = {key: scored[key] for key in ("dice", "misleading")}
    return scores


def two(options: argparse.Namespace) -> dict:
    """Two feeds of 640x480 at 25 fps in this process, each heard by `segcast listen`."""

    def feed(live: Live, frames: list[np.ndarray]) -> dict:
        steps = [(result.model_frame, took) for _, result, took in play(live, frames, options.frames, 25)]
        answers = round(len({answer for answer, _ in steps}) * 25 / options.frames, 1)
        return {"step_ms": percentiles([took for _, took in steps]), "answers_a_second": answers}

    periods, heard = [period(seed) for seed in range(2)], [tempfile.TemporaryFile() for _ in ENDPOINTS]  # noqa: SIM115
    listeners = [
        subprocess.Popen([sys.executable, "-m", "segcast", "listen", endpoint], stdout=file)
        for endpoint, file in zip(ENDPOINTS, heard, strict=True)
    ]
    with (
        Live(options.preset, fps=25, publish=ENDPOINTS[0]) as one,
        Live(options.preset, fps=25, publish=ENDPOINTS[1]) as other,
        ThreadPoolExecutor() as pool,
    ):
        for live, (frames, labels) in zip((one, other), periods, strict=True):
            live.step(frames[0], labels)
        reports = list(pool.map(feed, (one, other), (frames for frames, _ in periods)))
    for listener, file, report in zip(listeners, heard, reports, strict=True):
        listener.wait()
        file.seek(0)
        frames = {json.loads(line)["frame"] for line in file} - {None}
        report["published_percent"] = round(100 * len(frames) / options.frames, 1)
    return dict(enumerate(reports, 1))


def sender(options: argparse.Namespace) -> dict:
    """640x480 at 30 fps to `segcast run` in another process. A round trip ends when the result is decoded here."""
    (frames, labels), trips = period(), {}
    payloads = [cv2.imencode(".jpg", rgb)[1].tobytes() for rgb in frames] if options.jpeg else frames

    def listen(subscriber: Subscriber) -> None:
        for result in subscriber:
            if result.source_id is not None:
                trips.setdefault(result.source_id, time.perf_counter() - result.source_time)

    with tempfile.TemporaryDirectory() as folder, Sender(SOURCE) as out, Subscriber(ENDPOINTS[0]) as subscriber:
        common.save(labels, mask := Path(folder, "mask.png"))
        cv2.imwrite(picture := f"{folder}/first.png", frames[0])
        run = ["run", SOURCE, "--reference", picture, "--annotation", str(mask), "--publish", ENDPOINTS[0]]
        command = [sys.executable, "-m", "segcast", *run, "--preset", options.preset]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process, ThreadPoolExecutor() as pool:
            pool.submit(listen, subscriber)
            out.wait()
            for index in paced(options.frames, 30):
                out.send(payloads[index % len(payloads)], f"frame {index}", time.perf_counter())
            time.sleep(0.5)
            process.terminate()
    return {
        "matched_percent": round(100 * len(trips) / options.frames, 1),
        "round_trip_ms": percentiles([*trips.values()]),
    }


def main() -> None:
    scenarios = {scenario.__name__: scenario for scenario in (step, accuracy, two, sender)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("data", type=Path, nargs="?", help="for `accuracy`")
    parser.add_argument("suites", nargs="*", default=common.SUITES)
    parser.add_argument("--preset", default="ultrasound")
    parser.add_argument("--frames", type=int, default=600)
    parser.add_argument("--jpeg", action="store_true", help="for `sender`")
    options = parser.parse_args()
    print(json.dumps(scenarios[options.scenario](options)))


if __name__ == "__main__":
    main()
