"""Thin layers and curves: the thickness of phantoms, and the errors on a real muscle and real tongues."""

import argparse
import itertools
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import common, twin
from benchmarks.phantoms import LAYER_MM_PER_PX, Layer
from segcast import Mark, Result, Rle, Segmenter, Spacing
from segcast.formats.annotations import read_drawings
from segcast.measures.sections import with_sections
from segcast.project.drawings import Calibration, Drawings, PlacedCaliper
from segcast.project.marking import Canvas
from segcast.project.results import measured
from segcast.stream.sources import open_source
from segcast.tracking.picture import Picture
from segcast.wire import Object

AT_MM, SPACING, LIVE_ANSWER_S = (1, 2, 3), Spacing(LAYER_MM_PER_PX, LAYER_MM_PER_PX), 0.2
TISSUES = {"dark in bright": (130, 55, 130), "on bone": (30, 95, 190), "on shadow": (30, 120, 55)}
GRAINS = {"fine": 1.2, "coarse": 3.0}


def layer_errors(segmenter: Segmenter, layer: Layer, live: bool, seed: int = 0, count: int = 60) -> np.ndarray:
    """In mm, on the worst frame: at each distance from the margin, of `mean_thickness`, and of a caliper."""
    frames, truths, margins = zip(*layer.frames(count, seed), strict=True)
    marks = [Mark(1, mask=Rle.of(truths[0])), Mark(2, point=margins[0])]
    masks, registry = Canvas(segmenter.models.sam, Picture(frames[0])).read(marks, Drawings().registry)
    drawings = replace(
        Drawings().drawn(0, masks, registry),
        calibration=Calibration(SPACING, truths[0].shape),
        calipers={1: PlacedCaliper(0, (320, 200), (320, 300))},
    )
    results, errors = twin.play(segmenter, frames, drawings, 30, LIVE_ANSWER_S if live else 0), []
    for result, truth, margin in zip(results, truths, margins, strict=True):
        area = Object(1, "", "tracked", 1, Rle.of(truth))
        landmark = Object(2, "", "tracked", 1, Rle.of(masks[2]), landmark=True, points=(margin,))
        true = measured(Result(run="", frame=0, size=truth.shape, captured_at=0, objects=(area, landmark)), SPACING)
        caliper = result.objects[0].caliper
        middle = caliper.thickness - LAYER_MM_PER_PX * truth[:, 315:326].sum(0).mean() if caliper else np.inf
        errors.append([*_thickness(result) - _thickness(true), middle])
    return abs(np.array(errors)).max(0)


def _thickness(result: Result) -> np.ndarray:
    found = with_sections(result, AT_MM).objects[0]
    readings = [section.reading.thickness if section.reading else np.inf for section in found.thickness_at]
    return np.array([*readings, found.measures.mean_thickness if found.measures else np.inf])


def phantoms(segmenter: Segmenter, options: argparse.Namespace) -> None:
    """Each shape in each tissue and grain. They take turns to thicken or thin, and to face left or right."""
    worst = []
    for number, (wedge, tissue, grain) in enumerate(itertools.product((False, True), TISSUES, GRAINS)):
        turn = number // 2 + number + options.seed
        ends = ((0.8, 1.5), (2, 0.7), (0.7, 2))[turn % 3]
        layer = Layer(*ends, wedge, TISSUES[tissue], GRAINS[grain], (0.9, 0)[turn // 2 % 2], turn % 2 == 1)
        worst.append((errors := layer_errors(segmenter, layer, options.live, options.seed)).max())
        shape = "wedge" if wedge else "band"
        print(f"{shape}, {tissue}, {grain}, lasting {layer.lasting}, {ends}: {errors.round(2)}", flush=True)
    print(f"{np.sum(np.array(worst) <= 0.1)} of {len(worst)} stay within 0.1 mm; the median is {np.median(worst):.3f}")


def real(segmenter: Segmenter, options: argparse.Namespace) -> None:
    for suite in options.suites:
        with tempfile.TemporaryDirectory() as out:
            for clip in sorted((options.data / suite).iterdir()):
                frames = [frame.rgb for frame in open_source(str(clip / "video.mp4")).frames(0)]
                drawings = read_drawings(next(clip.glob("masks/*.png"), clip / "first.json"))
                results = twin.play(segmenter, frames, drawings, common.fps(clip), LIVE_ANSWER_S if options.live else 0)
                scored = json.loads((clip / "clip.json").read_text()).get("curves", range(len(frames)))
                common.write(results, {*map(int, scored)}, Path(out, clip.name))
            print(suite, json.dumps(common.score(options.data / suite, Path(out))), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="score the real clips in it, and not the phantoms")
    parser.add_argument("suites", nargs="*", default=("muscle", "tongue"))
    parser.add_argument("--live", action="store_true", help="with SAM's answers as late as on two cores")
    parser.add_argument("--seed", type=int, default=1, help="the settings were chosen on 0")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    (real if options.data else phantoms)(Segmenter(threads=options.threads), options)


if __name__ == "__main__":
    main()
