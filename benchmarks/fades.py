"""A real target that goes and comes back: how soon it is lost, and how soon it is found."""

import argparse
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks import common, live
from benchmarks.disturbances import OTHER_TISSUE, painted_over
from segcast import Result, Segmenter
from segcast.prompters.geometry import dice, resize

FPS = 30
SHOWN_S, FADE_S, GONE_S = 1.5, 0.5, 2.0
KINDS = ("dark", "other", "local")


@dataclass(frozen=True)
class Script:
    frames: list[np.ndarray]
    truths: list[np.ndarray]
    """The target's masks, as if it never went."""
    gone: range
    """The frames with no trace of it."""


def script(clip: Path, kind: str) -> Script:
    """Object 1 of a clip that plays forward and back at its own rate, on a feed of FPS.

    The whole picture fades to `dark` or to `other` tissue, or the target alone fades into the tissue around it.
    """
    (frames, truths), random = common.load(clip), np.random.default_rng(0)
    others = common.load(common.clips(clip.parent.parent / OTHER_TISSUE[clip.parent.name])[0])[0]
    shown, fade, gone = (round(FPS * seconds) for seconds in (SHOWN_S, FADE_S, GONE_S))
    ramp = np.arange(1, fade + 1) / (fade + 1)
    order, rate, made, masks = common.there_and_back(len(frames)), common.fps(clip), [], []
    for index, share in enumerate(np.r_[np.zeros(shown), ramp, np.ones(gone), ramp[::-1], np.zeros(gone)]):
        at = order[int(index * rate / FPS) % len(order)]
        rgb, mask = frames[at], truths[at] == 1
        if kind == "other":
            instead = resize(others[index // 6 % len(others)], rgb.shape)
        else:
            instead = np.zeros_like(rgb) if kind == "dark" else painted_over(rgb, mask)
        made.append(common.noisy(cv2.addWeighted(rgb, 1 - share, instead, share, 0), random, 2))
        masks.append(mask)
    return Script(made, masks, range(shown + fade, shown + fade + gone))


def delays(played: Script, results: Mapping[int, Result]) -> dict:
    """In seconds: from having gone to staying lost, which may be negative, and from being whole again to found."""
    gone, back = played.gone, played.gone.stop + round(FPS * FADE_S)
    tracked = [at for at, result in results.items() if at < gone.stop and result.objects[0].state == "tracked"]
    found = [at for at, seen in results.items() if at >= gone.stop and dice(seen.labels == 1, played.truths[at]) > 0.6]
    return {
        "lost_s": None if max(tracked) >= gone.stop - 2 else round((max(tracked) + 1 - gone.start) / FPS, 2),
        "found_s": round((min(found) - back) / FPS, 2) if found else None,
    }


def stepped(segmenter: Segmenter, played: Script) -> dict[int, Result]:
    segmenter.reset()
    return {
        at: segmenter.step(rgb, None if at else played.truths[0], seconds=1 / FPS)
        for at, rgb in enumerate(played.frames)
    }


def streamed(preset: str, played: Script) -> dict[int, Result]:
    results: dict[int, Result] = {}
    live.watch(
        played.frames,
        played.truths[0].view(np.uint8),
        FPS,
        len(played.frames) / FPS,
        ["--preset", preset],
        lambda result, _: results.update({result.frame: result}),
    )
    return {at: result for at, result in results.items() if at < len(played.frames)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, nargs="+", help=f"of the suites {', '.join(OTHER_TISSUE)}")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--every-frame", action="store_true")
    options = parser.parse_args()
    for clip in options.clips:
        preset = common.PRESETS[clip.parent.name]
        play = partial(stepped, Segmenter(preset)) if options.every_frame else partial(streamed, preset)
        for kind in options.kinds:
            played = script(clip, kind)
            print(clip.parent.name, clip.name, kind, json.dumps(delays(played, play(played))), flush=True)


if __name__ == "__main__":
    main()
