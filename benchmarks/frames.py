"""Whole frames of real clips through `Segmenter` and `Live` on one back end, beside the peer. See `benchmarks.gpu`.

It needs no PyAV: OpenCV reads the clips.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks import peer
from benchmarks.common import PRESETS
from segcast import Live, Segmenter, configs
from segcast.labels import UNLABELLED
from segcast.prompters.geometry import dice

LIVE_FPS = 60
MOST_DICE_GAP = 0.01


@dataclass(frozen=True)
class Clip:
    name: str
    preset: str
    fps: float
    frames: list[np.ndarray]
    truths: dict[int, np.ndarray]

    @classmethod
    def read(cls, folder: Path) -> "Clip":
        video, frames = cv2.VideoCapture(str(folder / "video.mp4")), []
        while (read := video.read())[0]:
            frames.append(cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB))
        truths = {int(file.stem): np.array(Image.open(file)) for file in folder.glob("masks/*.png")}
        suite = folder.resolve().parent.name
        preset = PRESETS.get(suite, "ultrasound")
        return cls(f"{suite}/{folder.name}", preset, video.get(cv2.CAP_PROP_FPS), frames, truths)

    def dice(self, labels: list[np.ndarray]) -> np.ndarray:
        """For each labelled frame after the first, the mean over the annotated objects."""
        objects = np.setdiff1d(self.truths[0], (0, UNLABELLED))
        return np.array(
            [
                np.mean([dice((labels[index] == k) & (truth != UNLABELLED), truth == k) for k in objects])
                for index, truth in sorted(self.truths.items())
                if index
            ]
        )


def play(clip: Clip, step: Callable, period_s: float = 0) -> tuple[list, np.ndarray]:
    """What `step` returns for each frame, and its milliseconds on each after the annotated one."""
    returned, times = [step(clip.frames[0], clip.truths[0])], []
    for rgb in clip.frames[1:]:
        started = time.perf_counter()
        returned.append(step(rgb, None))
        times.append(time.perf_counter() - started)
        time.sleep(max(0, started + period_s - time.perf_counter()))
    return returned, 1000 * np.array(times)


def every_frame(clip: Clip, backend: str) -> tuple[np.ndarray, np.ndarray]:
    segmenter = Segmenter(clip.preset, backend=backend)
    labels, ms = play(clip, lambda rgb, annotation: segmenter.step(rgb, annotation, seconds=1 / clip.fps).labels)
    return clip.dice(labels), ms


def measure(clip: Clip, backends: list[str]) -> bool:
    """Prints a line for the peer and two for each back end. Says whether all of them score as the CPU does."""
    size, on_gpu = configs.load(clip.preset).model.size, backends != ["cpu"]
    model = peer.load(size).to("cuda", torch.bfloat16) if on_gpu else peer.load(size)
    labels, peer_ms = play(clip, peer.Peer(model).step)
    print(f"{clip.name}, the peer at {size} px: Dice {clip.dice(labels).mean():.3f}, {peer_ms.mean():.1f} ms a frame")
    runs = {backend: every_frame(clip, backend) for backend in dict.fromkeys(["cpu", *backends])}
    gaps = {backend: scores - runs["cpu"][0] for backend, (scores, _) in runs.items()}
    for backend in backends:
        scores, ms = runs[backend]
        print(
            f"{clip.name}, Segmenter on {backend}: Dice {scores.mean():.3f}, {gaps[backend].mean():+.3f} on the CPU's "
            f"and {abs(gaps[backend]).max():.3f} off it at most; {ms.mean():.1f} ms a frame, "
            f"{peer_ms.mean() / ms.mean():.1f} times the peer's rate"
        )
        with Live(clip.preset, fps=LIVE_FPS, backend=backend) as live:
            results, ms = play(clip, live.step, 1 / LIVE_FPS)
        answered = np.mean([result.model_frame == result.frame for result in results[1:]])
        scores = clip.dice([result.labels for result in results])
        print(
            f"{clip.name}, Live at {LIVE_FPS} fps on {backend}: Dice {scores.mean():.3f}, "
            f"SAM on {answered:.0%} of the frames, p95 {np.percentile(ms, 95):.1f} ms"
        )
    return all(abs(gap.mean()) <= MOST_DICE_GAP for gap in gaps.values())
