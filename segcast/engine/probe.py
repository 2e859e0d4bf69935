"""Checks an engine against float32 on a made-up frame, through every stage."""

from dataclasses import dataclass

import numpy as np
import torch

from segcast.engine import afc
from segcast.engine.sam import Query, Sam
from segcast.engine.stage import Compiler, Eager, Runner, Stage
from segcast.phantom import Phantom

CENTRE = np.array([[0.5, 0.5, 1], [0, 0, -1]], np.float32)
LEAST_IOU = 0.95
MOST_FEATURE_ERROR = 0.02


@dataclass(frozen=True)
class Parity:
    iou: float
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


def checked(compiler: Compiler, stage: Stage) -> Runner:
    """A stage that takes one picture, compiled. Raises ArithmeticError unless its outputs match float32's."""
    run, (_, height, width, _) = compiler.compile(stage, 1), stage.frame_shapes[0]
    pixels = torch.from_numpy(Phantom((height, width)).frame(0)[0])[None].float()
    for built, exact in zip(run(pixels.to(compiler.device)), Eager().compile(stage, 1)(pixels), strict=True):
        if not (error := float((built.cpu() - exact).abs().mean() / exact.abs().mean())) <= MOST_FEATURE_ERROR:
            raise ArithmeticError(f"the {stage.name}'s features are {error:.0%} off float32's")
    return run


def compare(built: np.ndarray, exact: np.ndarray) -> Parity:
    shared, either = ((built > 0) & (exact > 0)).sum(), ((built > 0) | (exact > 0)).sum()
    return Parity(float(shared / either) if either else 1.0, float(abs(built - exact).mean() / abs(exact).mean()))
