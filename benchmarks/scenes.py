"""Scene mode on endoscapes, and on the cholec clips with each first frame as the reference."""

import argparse
import hashlib
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import common
from segcast import Segmenter
from segcast.formats.images import read_picture
from segcast.prompters import matching

PAPER = {"dense": False, "points": 10}
ABLATIONS = {
    "no votes": {"votes": 0},
    "no cycle penalty": {"cycle_penalty": 0},
    "one scale": {"scales": 1},
    "one point": {"points": 1},
    "no negatives": {"negatives": False},
    "no threshold": {"threshold": False},
    "paper's method": PAPER,
}
BACKBONES = {
    "DINOv2-base at 448x252": {"backbone": "dinov2-base", "width": 448, "height": 252},
    "ResNet-50": {"backbone": "resnet50"},
    "paper's method, ResNet-50": PAPER | {"backbone": "resnet50"},
}
FURTHER, CHOSEN, TRIES, RANDOM_TRIES = 5, 5, 4, 2
remembered: dict = {}


def remembering(segmenter: Segmenter, name: str, run: Callable) -> Callable:
    """Encoders see the same pictures in every experiment."""

    def recall(pixels):
        key = name, hashlib.sha1(segmenter.models.sam.arrays.download(pixels)).digest()
        return remembered[key] if key in remembered else remembered.setdefault(key, run(pixels))

    return recall


@cache
def load(mask: Path) -> tuple[np.ndarray, np.ndarray]:
    return read_picture(mask.parent.parent / "images" / f"{mask.stem}.jpg"), np.array(Image.open(mask))


def remembering_segmenter(threads: int | None, **scene) -> Segmenter:
    segmenter = Segmenter("surgery", threads=threads, scene=scene)
    model, runners = segmenter.models.model, segmenter.models.sam.runners
    model.backbone = remembering(segmenter, segmenter.settings.scene.backbone, model.backbone)
    runners["encode"] = remembering(segmenter, "sam", runners["encode"])
    return segmenter


def report(
    title: str, references: list[Path], queries: list[Path], threads: int | None, at_once: int = 99, **scene
) -> float:
    """IoU is pooled over the queries for each class, as score.py does it. Those past `at_once` are added singly."""
    segmenter, counts = remembering_segmenter(threads, **scene), np.zeros((6, 2))
    segmenter.teach([load(mask) for mask in references[:at_once]])
    for mask in references[at_once:]:
        segmenter.teach([load(mask)], more=True)
    for rgb, truth in map(load, queries):
        segmenter.session.step(changes=segmenter.session.search_afresh(segmenter.registry.serials))
        ours, true = segmenter.step(rgb).labels[truth != 255], truth[truth != 255]
        counts += [(((ours == c) & (true == c)).sum(), ((ours == c) | (true == c)).sum()) for c in range(1, 7)]
    ious = 100 * counts[:, 0] / counts[:, 1].clip(1)
    print(f"{title}: mIoU {ious.mean():.2f}, by class {ious.round(1).tolist()}", flush=True)
    return ious.mean()


def operation_of(mask: Path) -> str:
    return mask.stem.split("_")[0]


def choice(queries: list[Path], threads: int | None) -> None:
    """Frames of half of the operations teach, and the others are scored. The choice was designed on other halves."""
    scene, scores = remembering_segmenter(threads).models.model, []
    for random in map(np.random.default_rng, range(TRIES)):
        held = random.choice(sorted({*map(operation_of, queries)}), 5, replace=False)
        pool, scored = ([mask for mask in queries if (operation_of(mask) in held) == side] for side in (False, True))
        pool = [mask for mask in pool if scene.coarse_features(load(mask)[0]) is not None]
        sizes = Counter(map(operation_of, pool))
        weights = np.array([1 / sizes[operation_of(mask)] for mask in pool])
        picks = [matching.covering([scene.coarse_features(load(mask)[0]) for mask in pool], weights, CHOSEN)]
        picks += [random.choice(len(pool), CHOSEN, replace=False) for _ in range(RANDOM_TRIES)]
        titles = ["chosen", *["at random"] * RANDOM_TRIES]
        scores.append(
            [report(title, [pool[k] for k in rows], scored, threads) for title, rows in zip(titles, picks, strict=True)]
        )
    chosen, *at_random = np.transpose(scores)
    wins = np.sum(chosen > np.mean(at_random, 0))
    print(f"chosen {chosen.mean():.1f}, at random {np.mean(at_random):.1f}; better in {wins} of {TRIES}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "parts",
        nargs="+",
        choices=["references", "ten", "choice", "further", "ablation", "backbones", "cholec", "time"],
    )
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    references, ten, queries = (
        sorted(options.data.glob(f"endoscapes/{part}/masks/*.png")) for part in ("references", "ten", "queries")
    )

    if "references" in options.parts:
        print(f"mean: {np.mean([report(mask.stem, [mask], queries, options.threads) for mask in references]):.2f}")
        report("all three", references, queries, options.threads)
    if "ten" in options.parts:
        report("ten", ten, queries, options.threads)
        report("five, and five more one by one", ten, queries, options.threads, at_once=5)
        report("ten, no votes", ten, queries, options.threads, votes=0)
    if "choice" in options.parts:
        choice(queries, options.threads)
    if "further" in options.parts:
        # The first frame of each operation that shows the most classes, from the five operations that show the most.
        operations: dict[str, Path] = {}
        for mask in sorted(queries, key=lambda mask: -len(set(np.unique(load(mask)[1])) - {0, 255})):
            operations.setdefault(operation_of(mask), mask)
        for operation, mask in list(operations.items())[:FURTHER]:
            report(
                mask.stem,
                [mask],
                [query for query in queries if not query.stem.startswith(f"{operation}_")],
                options.threads,
            )
    for part, variants in (("ablation", ABLATIONS), ("backbones", BACKBONES)):
        for title, scene in variants.items() if part in options.parts else ():
            report(title, references[:1], queries, options.threads, **scene)
    if "cholec" in options.parts:
        segmenter = Segmenter("surgery", threads=options.threads)
        with tempfile.TemporaryDirectory() as out:
            for clip in common.clips(options.data / "cholec"):
                frames, truths = common.load(clip)
                segmenter.reset()
                for index, rgb in enumerate(frames):
                    labels = segmenter.step(rgb, None if index else truths[0]).labels
                    common.save(labels, Path(out, clip.name, "masks", f"{index:06d}.png"))
            print("cholec", common.score(options.data / "cholec", Path(out)))
    if "time" in options.parts:
        segmenter, started = Segmenter("surgery", threads=options.threads), time.perf_counter()
        segmenter.teach([load(references[0])])
        pictures, fitted = [load(mask)[0] for mask in queries[::8]], time.perf_counter()
        for rgb in pictures:
            segmenter.step(rgb)
        stepped = time.perf_counter()
        segmenter.teach([load(references[1])], more=True)
        print(f"fitting: {fitted - started:.0f} s; a second picture: {time.perf_counter() - stepped:.0f} s", end="; ")
        print(f"a model frame: {(stepped - fitted) / len(pictures):.2f} s")


if __name__ == "__main__":
    main()
