"""Scores segcast, a variant of it, or the peer on labelled clips, with the model on every frame."""

import argparse
import json
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import common, peer
from segcast import Segmenter
from segcast.prompters.geometry import dice

UNFITTED = {"fit": {"steps": 0}}
VARIANTS = {
    "default": {},
    "flow": {"track": {"method": "flow"}},
    "sam": {"track": {"method": "sam", "self_prompts": False}, **UNFITTED},
    "fused": {"track": {"self_prompts": False}, **UNFITTED},
    "self-prompts": UNFITTED,
    "afc": {"fit": {"self_correction": 0}},
    "always-fitted": {"fit": {"least_gain": -1}},
    "no-undamping": {"track": {"method": "flow", "undamping": 0}},
    "fp32": {"model": {"exact": True}},
    "oralsam": {},
    "peer": {},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("suites", nargs="*", default=list(common.PRESETS))
    parser.add_argument("--variant", choices=VARIANTS, default="default")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()

    @cache
    def segmenter_for(preset: str) -> Segmenter:
        preset = "oralsam" if options.variant == "oralsam" else preset
        return Segmenter(preset, threads=options.threads, **VARIANTS[options.variant])

    for name in options.suites:
        suite, pairs = options.data / name, []
        with tempfile.TemporaryDirectory() as out:
            for clip in common.clips(suite):
                frames, truths = common.load(clip)
                if options.variant == "peer":
                    tracker = peer.Peer(peer.load(512))
                    masks = [tracker.step(rgb, None if i else truths[0]) for i, rgb in enumerate(frames)]
                else:
                    segmenter = segmenter_for(common.PRESETS[name])
                    segmenter.reset()
                    results = [segmenter.step(rgb, None if i else truths[0]) for i, rgb in enumerate(frames)]
                    masks = [result.labels for result in results]
                    pairs += [
                        (own.confidence, dice(result.labels == own.id, truth == own.id))
                        for result, truth in zip(results[1:], truths[1:], strict=True)
                        for own in result.objects
                        if own.state == "tracked"
                    ]
                for index, labels in enumerate(masks):
                    common.save(labels, Path(out, clip.name, "masks", f"{index:06d}.png"))
            scores = common.score(suite, Path(out))
        if pairs and options.variant == "default":
            scores["confidence_r"] = round(float(np.corrcoef(np.transpose(pairs))[0, 1]), 2)
        print(name, options.variant, json.dumps(scores), flush=True)


if __name__ == "__main__":
    main()
