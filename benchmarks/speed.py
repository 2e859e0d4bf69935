"""Times every interface on a small and a large input, beside the peer in the same run."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import psutil

from benchmarks import common, embedded, live
from segcast import Control, Live, Mark, Rle, Segmenter, Sender, Subscriber
from segcast.formats import table
from segcast.phantom import PERIOD_FRAMES, Phantom
from segcast.wire import requests

SIZES = {"640x480": ((480, 640), 30), "1920x1080": ((1080, 1920), 60)}
"""Each with the rate at which it is played live."""
SEED, FULL_MEMORY, LIVE_S = 7, 8, 8
"""No setting was chosen on this phantom. Timing starts on this frame, and a live feed lasts this long."""

Figures = dict[str, float]
"""A key that ends in "a frame" is in ms, and is set beside the peer."""


@dataclass
class Clip:
    size: tuple[int, int]
    fps: int
    preset: str
    folder: Path

    @cached_property
    def frames(self) -> list[np.ndarray]:
        phantom = Phantom(self.size, seed=SEED)
        return [phantom.frame(index)[0] for index in range(PERIOD_FRAMES)]

    @cached_property
    def mask(self) -> np.ndarray:
        return Phantom(self.size, seed=SEED).frame(0)[1]

    @cached_property
    def marked(self) -> list:
        """The arguments of `run`."""
        common.save(self.mask, self.folder / "clips/a.png")
        video = common.write_video(self.folder / "clips/a.mp4", self.frames, self.fps)
        return [video, "--annotation", video.with_suffix(".png"), "--preset", self.preset]


@contextmanager
def command(*arguments: object) -> Iterator[psutil.Popen]:
    words = [sys.executable, "-m", "segcast", *map(str, arguments)]
    with psutil.Popen(words, stdout=subprocess.DEVNULL, env=os.environ | {"BROWSER": "true"}) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.terminate()


def step_ms(step: Callable, size: tuple[int, int], count: int, objects: int = 1) -> float:
    phantom, times = Phantom(size, objects, seed=SEED), []
    for index in range(FULL_MEMORY + count):
        rgb, labels = phantom.frame(index)
        started = time.perf_counter()
        step(rgb, None if index else labels)
        times.append(time.perf_counter() - started)
    return 1000 * float(np.mean(times[FULL_MEMORY:]))


def p95_ms(seconds: list[float]) -> float:
    return 1000 * float(np.percentile(seconds, 95))


def segmenter(clip: Clip) -> Figures:
    one, four = (step_ms(Segmenter(clip.preset).step, clip.size, 24, objects) for objects in (1, 4))
    sparse = step_ms(Segmenter(clip.preset, model={"every": 8}).step, clip.size, 96)
    return {"SAM on each, a frame": one, "every = 8, a frame": sparse, "each further object, ms": (four - one) / 3}


def every_frame(clip: Clip) -> Figures:
    with command("run", *clip.marked, "--every-frame", "--out", clip.folder / "run") as process:
        process.wait()
    times = [float(row["captured_at"]) for row in table.read(clip.folder / "run/measurements.csv")]
    return {"a frame": 1000 * float(np.diff(times[FULL_MEMORY:]).mean())}


def batch(clip: Clip) -> Figures:
    """Of two clips."""
    clips = clip.marked[0].parent
    for suffix in ("mp4", "png"):
        shutil.copy(clips / f"a.{suffix}", clips / f"b.{suffix}")
    started = time.perf_counter()
    with command("batch", clips, "--preset", clip.preset, "--out", clip.folder / "batch") as process:
        process.wait()
    return {"with its start and plots, a frame": 1000 * (time.perf_counter() - started) / (2 * PERIOD_FRAMES)}


def viewer(clip: Clip) -> Figures:
    """The requests that the page sends."""
    control = Control(live.ENDPOINT)
    with command("run", *clip.marked, "--view", "--publish", live.ENDPOINT):
        with Subscriber(live.ENDPOINT) as subscriber:
            next(result for result in subscriber if result.frame)
        control.send(requests.Pause(True))
        time.sleep(1)
        frame, click, times = control.pin(), Mark(inside=((clip.size[1] / 2, clip.size[0] / 2),)), [time.perf_counter()]
        for quick in (True, False):
            control.preview(frame, click, quick)
            times.append(time.perf_counter())
        control.send(requests.Track(0))
        while control.status().progress:
            time.sleep(0.05)
        preview, refined, tracking = 1000 * np.diff([*times, time.perf_counter()])
    return {"a click, ms": preview, "refined, ms": preview + refined, "tracking, a frame": tracking / PERIOD_FRAMES}


def start(clip: Clip) -> Figures:
    """From the command to the first mask at a subscriber. The engines were compiled beforehand."""
    with Subscriber(live.ENDPOINT) as subscriber:
        arguments, started = clip.marked, time.perf_counter()
        with command("run", *arguments, "--loop", "--publish", live.ENDPOINT) as process:
            next(result for result in subscriber if result.objects)
            return {"first mask, s": time.perf_counter() - started, "resident, MB": process.memory_info().rss / 1e6}


def run(clip: Clip) -> Figures:
    report = live.watch(clip.frames, clip.mask, clip.fps, LIVE_S, ["--preset", clip.preset])
    figures = {key: report[key] for key in ("received_percent", "interpolated_percent", "answers_a_second")}
    return {"p95, ms": report["latency_ms"]["p95"], "resident, MB": report["resident_mb"], **figures}


def embedded_live(clip: Clip) -> Figures:
    with Live(clip.preset, fps=clip.fps) as feed:
        feed.step(clip.frames[0], clip.mask)
        times = [took for *_, took in embedded.play(feed, clip.frames, LIVE_S * clip.fps, clip.fps)]
    return {"p95, ms": p95_ms(times), "stepped_percent": 100 * (len(times) + 1) / (LIVE_S * clip.fps)}


def sender(clip: Clip) -> Figures:
    """The round trip. Each frame waits for its result."""
    run, times = ["run", embedded.SOURCE, "--preset", clip.preset, "--fps", clip.fps, "--publish", live.ENDPOINT], []
    with command(*run), Sender(embedded.SOURCE) as frames, Subscriber(live.ENDPOINT) as subscriber:
        frames.wait()
        for index in embedded.paced(LIVE_S * clip.fps, clip.fps):
            started = time.perf_counter()
            frames.send(clip.frames[index % PERIOD_FRAMES], id=index)
            result = next(result for result in subscriber if result.source_id == index)
            times.append(time.perf_counter() - started)
            if not index:
                Control(live.ENDPOINT).annotate(result.frame, Mark(mask=Rle.of(clip.mask)))
    return {"p95, ms": p95_ms(times[1:]), "stepped_percent": 100 * len(times) / (LIVE_S * clip.fps)}


INTERFACES = {
    "Segmenter": segmenter,
    "every-frame": every_frame,
    "batch": batch,
    "viewer": viewer,
    "start": start,
    "run": run,
    "Live": embedded_live,
    "Sender": sender,
}


def peer_ms(size: int) -> float:
    from benchmarks import peer

    return step_ms(peer.Peer(peer.load(size)).step, SIZES["640x480"][0], 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "interfaces", nargs="*", metavar="INTERFACE", help=f"of {', '.join(INTERFACES)}; all by default"
    )
    parser.add_argument("--preset", default="ultrasound")
    parser.add_argument("--sizes", nargs="*", choices=SIZES, default=[*SIZES])
    parser.add_argument("--peer", type=int, nargs="*", default=[1024, 512], help="the peer's input sizes")
    options = parser.parse_args()
    with command("compile", "--preset", options.preset) as process:
        process.wait()
    peers = {size: peer_ms(size) for size in options.peer}
    print(*(f"The peer at {size} px: {ms:.0f} ms a frame" for size, ms in peers.items()), sep="\n")
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            clip = Clip(*SIZES[size], options.preset, Path(folder))
            for name in options.interfaces or INTERFACES:
                for what, value in INTERFACES[name](clip).items():
                    beside = peers if what.endswith("a frame") else {}
                    ratios = [f"{ms / value:.1f} times the peer at {side} px" for side, ms in beside.items()]
                    print(f"{size} {name}, {what}: {value:.4g}", *ratios, sep="; ", flush=True)


if __name__ == "__main__":
    main()
