"""Finds landmarks and curves from a library of other patients, and checks their confidence.

Tongue's curves and their points are its publishers'. Elsewhere they are taken from one object's true outline.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.calibration import regression
from benchmarks.library import labelled_frame, options_of, turns
from segcast import Rle
from segcast.engine.backends import load_engines
from segcast.engine.sam import Engines
from segcast.modes.library.finder import Finder, settings_for
from segcast.modes.library.outlines import Outline
from segcast.modes.library.references import Reference
from segcast.modes.loading import cores
from segcast.prompters import lines
from segcast.stream.sources import open_source
from segcast.wire import Kind

NEAR, FAR = 0.05, 0.1
"""A point is right within the first share of the picture's longer side, and far off beyond the second."""
SURE, FEW = 0.5, 30
AREA, CURVE = 1, 2
"""Landmarks have the ids after these."""
GALLBLADDER = 10


class Marked(NamedTuple):
    reference: Reference
    points: dict[int, np.ndarray]
    """By id: a curve's points, or a landmark's one."""


class Trial(NamedTuple):
    found: Outline | None
    errors: np.ndarray
    """Of each of its pixels, from the truth."""


def marked(clip: Path, position: int = 0) -> Marked:
    """An area gives its roof as a curve, and as landmarks its centre, top and right, and any mitral hinges."""
    if clip.parent.name == "tongue":
        curve = np.array(json.loads((clip / "clip.json").read_text())["curves"][str(position)])
        rgb, masks, landmarks = open_source(str(clip / "video.mp4")).frame_at(position).rgb, {}, [*curve[::5]]
    else:
        rgb, truth = labelled_frame(clip, position)
        masks = {AREA: truth[GALLBLADDER if clip.parent.name == "cholec" else 1]}
        rows, columns = np.nonzero(area := masks[AREA].decode())
        x, y = (np.quantile(values, 0.5, method="nearest") for values in (columns, rows))
        across = np.quantile(columns, np.linspace(0.1, 0.9, 9), method="nearest")
        curve = np.array([(column, rows[columns == column].min()) for column in across], float)
        landmarks = [(x, y), (x, rows[columns == x].min()), (columns[rows == y].max(), y)]
        if clip.parent.name == "echo":
            valve = np.argwhere(area & (cv2.dilate(np.uint8(truth[3].decode()), np.ones((9, 9))) > 0))[:, ::-1]
            landmarks += [valve[valve[:, 0].argmin()], valve[valve[:, 0].argmax()]]
    dots = {label: np.array([point], float) for label, point in enumerate(landmarks, CURVE + 1)}
    masks |= {label: Rle.of(lines.dot(point, rgb.shape)) for label, (point,) in dots.items()}
    masks[CURVE] = Rle.of(lines.band(curve, rgb.shape[:2]))
    return Marked(Reference(rgb, masks), dots | {CURVE: lines.resample(curve, 200)})


def trials(suite: Path, options: argparse.Namespace, engines: Engines) -> Iterator[tuple[str, Trial]]:
    """Each landmark is sought twice: with the area that it belongs to, and alone."""
    for library, clips in turns(suite, options):
        references = [marked(clip).reference for clip in library]
        kinds: dict[int, Kind] = dict.fromkeys(references[0].masks, "landmark")
        finder = Finder(references, kinds | {AREA: "area", CURVE: "curve"}, engines)
        for reference, truths in map(marked, clips):
            searches = {"alone": kinds.keys() - {AREA}}
            if AREA in kinds:
                searches["with its area"] = kinds.keys() - {CURVE}
            for how, labels in searches.items():
                found = finder.find({0: reference.rgb}, labels).get(0, {})
                for label in labels - {AREA}:
                    name, errors = "curve" if label == CURVE else f"landmark {how}", np.array([np.inf])
                    if one := found.get(label):
                        pixels = np.argwhere(one.mask)[:, None, ::-1]
                        errors = np.linalg.norm(pixels - truths[label], axis=2).min(1) / max(one.mask.shape)
                    yield name, Trial(one, errors)


def summary(group: list[Trial]) -> str:
    found = [(one.found.score, one.errors) for one in group if one.found]
    sure = [np.median(errors) > FAR for score, errors in found if score > SURE]
    right, score = np.mean([((errors < NEAR).mean(), score) for score, errors in found] or [(0, 0)], 0)
    return (
        f"{len(found)} of {len(group)} found, {right:.2f} of them right, at a mean confidence of {score:.2f}; "
        f"{len(sure)} over {SURE}, and {sum(sure)} of those far off"
    )


def fitted(suites: list[list[Trial]]) -> dict[str, float]:
    """Each suite weighs the same, unless it has very few trials."""
    rows = [
        (one.found.witnesses, (one.errors < NEAR).mean(), 1 / max(FEW, len(suite)))
        for suite in suites
        for one in suite
        if one.found
    ]
    witnesses, right, counts = zip(*rows, strict=True)
    said = np.array([[1, *one.values()] for one in witnesses])
    weights = regression(said, np.array(right), np.array(counts), typical_gap=1)
    return dict(zip(["bias", *witnesses[0]], weights.round(1).tolist(), strict=True))


def main() -> None:
    options = options_of(argparse.ArgumentParser(description=__doc__))
    engines, everything = load_engines(settings_for("auto"), cores()), []
    for suite in options.suites:
        groups = defaultdict(list)
        for name, trial in trials(options.data / suite, options, engines):
            groups[name].append(trial)
        for name, group in groups.items():
            print(f"{suite}, {name}: {summary(group)}", flush=True)
        everything.append([trial for group in groups.values() for trial in group])
    print("The weights that fit these:", fitted(everything))


if __name__ == "__main__":
    main()
