"""Checks an engine against float32 on a made-up frame, through every stage."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from segcast.engine import afc
from segcast.engine.sam import Query, Sam
from segcast.engine.stage import Compiler, Eager, Runner, Stage
from segcast.phantom import Phantom

CENTRE = np.array([[0.5, 0.5, 1], [0, 0, -1]], np.float32)
LEAST_IOU = 0.95
MOST_FEATURE_ERROR, MOST_8_BIT_ERROR = 0.02, 0.35
"""In 8 bits, DINOv2's features are 22% off, and scene mode's figures are with those."""


@dataclass(frozen=True)
class Parity:
    iou: float
    """The median of SAM's three masks. One of them may hover about its threshold, which any rounding tips."""
    logit_error: float
    """The mean absolute difference, as a share of the mean absolute logit."""

    @property
    def passed(self) -> bool:
        return self.iou >= LEAST_IOU and np.isfinite(self.logit_error)


def logits(sam: Sam) -> np.ndarray:
    """The three tracking masks of a frame, with that frame's own mask in memory."""
    rgb, labels = Phantom((sam.size, sam.size), radius=0.4).frame(0)
    features, points = sam.encode(rgb), CENTRE[[0] * (sam.points - 1) + [1]]
    (first,) = sam.segment(features, [Query(points)])
    glimpses = sam.remember(features, labels[None], [first.pointers[0]])
    adapter = (afc.identity() + 1e-3).to(sam.device)
    return sam.segment(features, [Query(points, None, tuple(glimpses), adapter)])[0].logits[1:]


def _features(run: Runner, stage: Stage, device: torch.device) -> list[Tensor]:
    """Of a stage that takes one picture."""
    _, height, width, _ = stage.frame_shapes[0]
    pixels = torch.from_numpy(Phantom((height, width)).frame(0)[0])[None].float()
    return [output.cpu() for output in run(pixels.to(device))]


def feature_error(run: Runner, stage: Stage, device: torch.device) -> float:
    """The worst output's mean difference from float32's, as a share of its mean size."""
    pairs = zip(_features(run, stage, device), _features(Eager().compile(stage, 1), stage, Eager().device), strict=True)
    return float(torch.stack([(built - exact).abs().mean() / exact.abs().mean() for built, exact in pairs]).max())


def checked(compiler: Compiler, stage: Stage) -> Runner:
    """A stage that takes one picture, compiled. Raises ArithmeticError unless its outputs match float32's."""
    error = feature_error(run := compiler.compile(stage, 1), stage, compiler.device)
    if not error <= (MOST_8_BIT_ERROR if stage.heavy and compiler.name.endswith("int8") else MOST_FEATURE_ERROR):
        raise ArithmeticError(f"the {stage.name} stage is {error:.0%} off float32")
    return run


def compare(built: np.ndarray, exact: np.ndarray) -> Parity:
    shared, either = ((built > 0) & (exact > 0)).sum((1, 2)), ((built > 0) | (exact > 0)).sum((1, 2))
    iou = np.median(np.where(either, shared / either.clip(1), 1))
    return Parity(float(iou), float(abs(built - exact).mean() / abs(exact).mean()))
