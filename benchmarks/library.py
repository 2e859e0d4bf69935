"""Marks clips from a library of other patients' first tracings, with `segcast batch --library`, and scores them."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import common
from benchmarks.calibration import regression
from segcast import labels
from segcast.engine.backends import load_engines
from segcast.modes.library.finder import Finder, settings_for
from segcast.modes.library.outlines import WEIGHTS
from segcast.modes.library.references import Reference
from segcast.modes.loading import cores
from segcast.prompters.geometry import dice
from segcast.stream.scout import FRAMES
from segcast.stream.sources import open_source
from segcast.study.queue import Queue

SUITES = "carotid", "echo", "nerve", "tongue", "polyp"
FAILED = 0.7
"""A clip under this Dice is a failure."""


def turns(suite: Path, options: argparse.Namespace) -> Iterator[tuple[list[Path], list[Path]]]:
    """Each library, and the clips of the other patients. The number before an echo's view is its patient's."""
    clips = sorted(suite.iterdir())
    for first in range(options.first, len(clips), options.every):
        library = (clips * 2)[first : first + min(options.size, len(clips) - 1)]
        patients = {clip.name.removesuffix("_2CH").removesuffix("_4CH") for clip in library}
        yield library, [clip for clip in clips if not clip.name.startswith(tuple(patients))]


def run(library: list[Path], clips: list[Path], folder: Path) -> Path:
    """Only the library's first tracings are in reach of the batch."""
    for name, members in (("library", library), ("clips", clips)):
        (folder / name).mkdir()
        for clip in members:
            (folder / name / f"{clip.name}.mp4").symlink_to(clip / "video.mp4")
    for clip in library:
        first = min(clip.glob("masks/*.png"), default=clip / "first.json")
        (folder / "library" / f"{clip.name}{first.suffix}").symlink_to(first)
    preset = common.PRESETS.get(library[0].parent.name, "ultrasound")
    command = ["batch", "clips", "--library", "library", "--preset", preset, "--out", "out"]
    subprocess.run([sys.executable, "-m", "segcast", *command], cwd=folder, capture_output=True, check=False)
    return folder / "out"


def scored(clip: Path, out: Path) -> dict:
    (suite := out.parent / "truth" / clip.name / clip.parent.name).mkdir(parents=True)
    (suite / clip.name).symlink_to(clip)
    return common.score(suite, out / "clips", clip.parent.parent)


def accuracy(options: argparse.Namespace) -> None:
    """A clip in which nothing is found scores 0."""
    everything = []
    for name in options.suites:
        figures, queued, seconds = defaultdict(list), [], 0.0
        for library, clips in turns(options.data / name, options):
            with tempfile.TemporaryDirectory() as folder:
                started, out = time.perf_counter(), run(library, clips, Path(folder))
                seconds += time.perf_counter() - started
                confidences = {entry.name: entry.confidence for entry in Queue(out).entries}
                for clip in clips:
                    for key, value in (scores := scored(clip, out)).items():
                        figures[key] += [value] if key != "clips" else []
                    queued += [(confidences[clip.name], scores["dice"])] if "dice" in scores else []
        means = {key: round(float(np.mean(values)), 3) for key, values in figures.items() if values}
        count = len(figures["missed"])
        print(f"{name}, {count} clips at {seconds / count:.1f} s:", json.dumps(means), queue(queued), flush=True)
        everything += queued
    print("all:", queue(everything))


def queue(clips: list[tuple[float, float]]) -> str:
    """Of clips given as their confidence and Dice."""
    failed, quarter = (
        np.array([score for _, score in sorted(clips, key=lambda clip: clip[0])]) < FAILED,
        round(len(clips) / 4),
    )
    return f"the queue's first {quarter} hold {failed[:quarter].sum()} of {failed.sum()} failures" if clips else ""


def foreign(options: argparse.Namespace) -> None:
    """How many clips of each other suite get a mask from the first library of each."""
    for name in options.suites:
        library, _ = next(turns(options.data / name, options))
        references = [Reference(*labelled_frame(clip, 0)) for clip in library]
        finder = Finder(references, {1: "area"}, load_engines(settings_for("auto"), cores()))
        for other in (other for other in (*SUITES, "cholec", "davis") if other != name):
            scores = []
            for clip in sorted((options.data / other).iterdir()):
                source = open_source(str(clip / "video.mp4"))
                positions = np.linspace(0, (source.count or 1) - 1, FRAMES).round().astype(int).tolist()
                found = finder.find({at: source.frame_at(at).rgb for at in positions}, [1])
                scores.append(max((here[1].score for here in found.values()), default=0))
            print(
                f"{name} in {other}: {np.count_nonzero(scores)} of {len(scores)}, at most {max(scores)} sure",
                flush=True,
            )


def weights(options: argparse.Namespace) -> None:
    """Fits a found area's score, on a few labelled frames of each clip. Each suite weighs the same."""
    engines, said, dices, counts = load_engines(settings_for("auto"), cores()), [], [], []
    for name in (name for name in options.suites if name != "tongue"):
        before = len(dices)
        for library, clips in turns(options.data / name, options):
            references = [Reference(*labelled_frame(clip, 0)) for clip in library]
            kinds = dict.fromkeys(references[0].masks, "area")
            finder = Finder(references, kinds, engines)
            for clip in clips:
                known = common.labelled(clip)
                truths = {at: labelled_frame(clip, at) for at in known[:: max(1, len(known) // 3)]}
                for at, found in finder.find({at: rgb for at, (rgb, _) in truths.items()}, kinds).items():
                    said += [[1, *one.witnesses.values()] for one in found.values()]
                    masks = {label: mask.decode() for label, mask in truths[at][1].items()}
                    dices += [dice(one.mask, masks[k]) if k in masks else 0 for k, one in found.items()]
        counts += [1 / (len(dices) - before)] * (len(dices) - before)
    fitted = regression(np.array(said), np.array(dices), np.array(counts))
    print(dict(zip(WEIGHTS, fitted.round(1).tolist(), strict=True)))


def labelled_frame(clip: Path, position: int) -> tuple[np.ndarray, dict]:
    truth = np.array(Image.open(clip / "masks" / f"{position:05d}.png"))
    masks = {label: mask for label, mask in labels.encoded(truth).items() if label != labels.UNLABELLED}
    return open_source(str(clip / "video.mp4")).frame_at(position).rgb, masks


def options_of(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("suites", nargs="*", default=SUITES)
    parser.add_argument("--size", type=int, default=3, help="the clips in each library")
    parser.add_argument("--every", type=int, default=1, help="take only every so many of the libraries")
    parser.add_argument("--first", type=int, default=0, help="starting with this one")
    return parser.parse_args()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=["accuracy", "foreign", "weights"])
    options = options_of(parser)
    globals()[options.scenario](options)


if __name__ == "__main__":
    main()
