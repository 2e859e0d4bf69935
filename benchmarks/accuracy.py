"""Scores segcast or a variant of it on labelled clips, with the model on every frame."""

import argparse
import json
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks import common
from segcast import Result, Segmenter

VARIANTS = {
    "default": {},
    "every-8": {"model": {"every": 8}},
    "flow": {"track": {"method": "flow"}},
    "sam": {"track": {"method": "sam", "self_prompts": False}},
    "no-self-prompts": {"track": {"self_prompts": False}},
    "fitted": {"fit": {"steps": 40}},
    "no-undamping": {"track": {"method": "flow", "undamping": 0}},
    "fp32": {"model": {"exact": True}},
    "oralsam": {},
}


def results(segmenter: Segmenter, clip: Path) -> Iterator[Result]:
    (frames, truths), seconds = common.load(clip), 1 / common.fps(clip)
    segmenter.reset()
    for index, rgb in enumerate(frames[: common.labelled(clip)[-1] + 1]):
        yield segmenter.step(rgb, None if index else truths[0], seconds=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("suites", nargs="*", default=common.SUITES)
    parser.add_argument("--variant", choices=VARIANTS, default="default")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()

    @cache
    def segmenter_for(preset: str) -> Segmenter:
        preset = "oralsam" if options.variant == "oralsam" else preset
        return Segmenter(preset, threads=options.threads, **VARIANTS[options.variant])

    for name in options.suites:
        suite, segmenter = options.data / name, segmenter_for(common.PRESETS[name])
        with tempfile.TemporaryDirectory() as out:
            for clip in common.clips(suite):
                common.write(results(segmenter, clip), common.labelled(clip), Path(out, clip.name))
            print(name, options.variant, json.dumps(common.score(suite, Path(out))), flush=True)


if __name__ == "__main__":
    main()
