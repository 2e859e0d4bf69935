"""Runs `segcast run` in its own process, and measures it from a subscriber in this one."""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks import common
from segcast import Control, InputError, Mark, Result, Subscriber
from segcast.phantom import PERIOD_FRAMES, Phantom
from segcast.prompters.geometry import dice
from segcast.viewer.server import Viewer
from segcast.wire.address import Address

ENDPOINT = "tcp://127.0.0.1:5655"


def watch(
    frames: Iterable[np.ndarray],
    annotation: np.ndarray,
    fps: int,
    seconds: float,
    extra: list[str],
    each: Callable[[Result, psutil.Process], None] = lambda *_: None,
) -> dict:
    """Loops the frames for a time, and calls `each` with the first message of every frame."""
    with tempfile.TemporaryDirectory() as folder, Subscriber(ENDPOINT, timeout_s=300, max_lag_s=60) as subscriber:
        video, mask = common.write_video(Path(folder, "clip.mp4"), frames, fps), Path(folder, "mask.png")
        common.save(annotation, mask)
        command = ["run", video, "--annotation", mask, "--loop", "--duration", seconds, "--publish", ENDPOINT, *extra]
        process = psutil.Popen([sys.executable, "-m", "segcast", *map(str, command)], stdout=subprocess.DEVNULL)
        latencies, answers, last, peak, interpolated = [], {}, -1, 0, 0
        for result in subscriber:
            if result.frame is not None and result.frame > last:
                latencies.append(1000 * (time.time() - result.captured_at))
                answers.setdefault(result.model_frame, result.captured_at)
                last = result.frame
                interpolated += any(found.origin == "interpolated" for found in result.objects)
                peak = peak if last % 100 else max(peak, process.memory_info().rss)
                each(result, process)
        process.wait()
    return {
        "frames": last + 1,
        "received_percent": round(100 * len(latencies) / (last + 1), 2),
        "interpolated_percent": round(100 * interpolated / (last + 1), 2),
        "latency_ms": dict(
            zip(("p50", "p95", "p99"), np.percentile(latencies, (50, 95, 99)).round(1).tolist(), strict=True)
        ),
        "answers_a_second": round((len(answers) - 1) / seconds, 2),
        "answers_in_the_first_second": sum(at - min(answers.values()) <= 1 for at in answers.values()) - 1,
        "longest_between_answers_s": round(float(np.diff(list(answers.values())).max(initial=0)), 2),
        "resident_mb": round(peak / 1e6),
    }


def latency(options: argparse.Namespace, extra: list[str]) -> dict:
    phantom = Phantom(tuple(options.size[::-1]))
    frames = (phantom.frame(index)[0] for index in range(PERIOD_FRAMES))
    return watch(frames, phantom.frame(0)[1], options.fps, options.seconds, extra)


def memory(options: argparse.Namespace, extra: list[str]) -> dict:
    """Resident memory is the median of the thousand frames after 2,000, and of the last thousand."""
    phantom, sizes = Phantom(tuple(options.size[::-1])), {}

    def each(result: Result, process: psutil.Process) -> None:
        if result.frame % 10 == 0:
            sizes[result.frame] = process.memory_info().rss

    frames = (phantom.frame(index)[0] for index in range(PERIOD_FRAMES))
    report = watch(frames, phantom.frame(0)[1], options.fps, options.frames / options.fps, extra, each)
    early, late = (
        np.median([rss for at, rss in sizes.items() if 0 <= at - start < 1000]) for start in (2000, max(sizes) - 1000)
    )
    return report | {"growth_percent": round(100 * (late / early - 1), 2)}


def clip(options: argparse.Namespace, extra: list[str]) -> dict:
    """A labelled clip, forward and back, with fresh noise on each frame. Dice is of object 1."""
    frames, truths = common.load(options.clip)
    order, scores, random = common.there_and_back(len(frames)), [], np.random.default_rng(0)

    def each(result: Result, _: psutil.Process) -> None:
        scores.append(dice(result.labels == 1, truths[order[result.frame % len(order)]] == 1))

    video = (common.noisy(frames[index], random) for index in order * 4)
    return watch(video, truths[0], options.fps, options.seconds, extra, each) | {
        "dice": round(float(np.mean(scores)), 3)
    }


def vanish(options: argparse.Namespace, extra: list[str]) -> dict:
    """Every 6 s, the target is blanked for 2 s and returns 80 px away."""
    phantom, fps = Phantom(), options.fps
    script = [
        {"shift": (80 * (index // (6 * fps) % 2), 0), "hidden": index % (6 * fps) >= 4 * fps}
        for index in range(12 * fps)
    ]
    scenes, lost, found = [phantom.frame(index, **how) for index, how in enumerate(script)], {}, {}

    def each(result: Result, _: psutil.Process) -> None:
        turn, into = divmod(result.frame, 6 * fps)
        if into >= 4 * fps and result.objects[0].state == "lost":
            lost.setdefault(turn, round((into - 4 * fps) / fps, 2))
        if turn and into < 4 * fps and dice(result.labels == 1, scenes[result.frame % len(scenes)][1] == 1) > 0.85:
            found.setdefault(turn, round(into / fps, 2))

    report = watch((rgb for rgb, _ in scenes), scenes[0][1], fps, options.seconds, extra, each)
    return report | {"lost_after_s": lost, "found_after_s": found}


def viewed(options: argparse.Namespace, extra: list[str]) -> dict:
    """With the viewer's server relaying pictures to a client, and a click previewed on a fresh frame every 3 s."""
    pictures, previews, done = [], [], threading.Event()

    def look(url: str) -> None:
        number = 0
        while not done.is_set():
            update = json.load(urllib.request.urlopen(f"{url}after/{number}"))
            number = update["number"]
            pictures.append(bool(update["jpeg"]))

    def click() -> None:
        control = Control(ENDPOINT, timeout_s=2)
        while not done.wait(3):
            with suppress(TimeoutError, InputError):
                started = time.perf_counter()
                frame, mark, times = control.pin(), Mark(2, inside=((options.size[0] / 2, options.size[1] / 2),)), []
                for quick in (True, False):
                    control.preview(frame, mark, quick)
                    times.append(round(time.perf_counter() - started, 2))
                previews.append(times)

    with Viewer(Address(ENDPOINT)) as viewer, ThreadPoolExecutor() as pool:
        pool.submit(look, viewer.url), pool.submit(click)
        try:
            report = latency(options, extra)
        finally:
            done.set()
    return report | {"pictures": sum(pictures), "preview_and_refined_s": previews[1:]}


def busy(options: argparse.Namespace, extra: list[str]) -> dict:
    """Beside one process that never rests for each core."""
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(psutil.cpu_count())]
    try:
        return latency(options, extra)
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def scene(options: argparse.Namespace, extra: list[str]) -> dict:
    """A labelled clip in scene mode, forward and back, with its first frame as the reference."""
    frames, truths = common.load(options.clip)
    video = (frames[index] for index in common.there_and_back(len(frames)) * 16)  # A loop would void an answer.
    return watch(video, truths[0], options.fps, options.seconds, ["--preset", "surgery", *extra])


def length(options: argparse.Namespace, extra: list[str]) -> dict:
    """Resident memory for a file of 400 frames and one of 4,000, each played once and recorded."""
    phantom, sizes = Phantom(tuple(options.size[::-1])), {}
    period = [phantom.frame(index)[0] for index in range(PERIOD_FRAMES)]
    for count in (400, 4000):
        with tempfile.TemporaryDirectory() as folder:
            recorded = ["--out", f"{folder}/out", "--record", *extra]
            frames = (period[index % PERIOD_FRAMES] for index in range(count))
            sizes[count] = watch(frames, phantom.frame(0)[1], options.fps, count / options.fps, recorded)["resident_mb"]
    return {"resident_mb_by_frames": sizes}


def main() -> None:
    scenarios = {play.__name__: play for play in (latency, memory, clip, vanish, viewed, busy, scene, length)}
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to `segcast run`.", allow_abbrev=False
    )
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("--size", type=int, nargs=2, default=[640, 480], metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--fps", type=int, default=30)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--frames", type=int, default=200_000, help="for `memory`")
    parser.add_argument("--clip", type=Path, help="a folder with video.mp4 and masks/")
    options, extra = parser.parse_known_args()
    print(json.dumps(scenarios[options.scenario](options, extra)))


if __name__ == "__main__":
    main()
