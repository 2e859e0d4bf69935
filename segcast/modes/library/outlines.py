"""Turns a rough guess of where an area is into its mask, with a score."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import cv2
import numpy as np

from segcast.engine.sam import Query, Sam
from segcast.modes.library.references import Scan, View, zoom_on
from segcast.modes.track.predictions import without_specks
from segcast.prompters.geometry import dice, resize
from segcast.prompters.self_prompts import deepest_point

SMOOTHING = 1.5
"""SAM's logits are blurred by this many of their cells, since its outline of another patient is ragged in speckle."""
WEIGHTS = {"bias": -7.7, "consensus": 5.0, "sureness": 0.4, "overlap": 2.2, "peak": 1.9, "lead": 2.7}
"""A logistic regression of a found area's Dice, which `benchmarks.library` fits. The `consensus` is how far the
references agree on it, each taken alone, and the `sureness` is SAM's own estimate of its IoU."""


class Guess(NamedTuple):
    """Roughly where an object is."""

    label: int
    scan: Scan
    """The whole picture that it is in."""
    views: list[View]
    """Those that it was learnt from, the most alike first."""
    mask: np.ndarray
    peak: float
    """The head's highest value, where a reference has 1."""
    lead: float
    """Up to 1: how far that peak stands above any other."""


class Outline(NamedTuple):
    mask: np.ndarray
    witnesses: Mapping[str, float]
    score: float

    @classmethod
    def judged(
        cls, mask: np.ndarray, witnesses: Mapping[str, float], weights: Mapping[str, float], ceiling: float = 1.0
    ) -> Self:
        logit = weights["bias"] + sum(weights[name] * said for name, said in witnesses.items())
        return cls(mask, witnesses, max(0.01, round(min(ceiling, 1 / (1 + math.exp(-logit))), 3)))


def area(guess: Guess, sam: Sam) -> Outline:
    """SAM gets the guess's deepest point, and the references as its memory."""
    rgb, window = guess.scan.rgb, zoom_on(guess.mask)
    encoded, expected = sam.encode(resize(rgb[window.slices], (sam.size,) * 2)), guess.mask[window.slices]
    memories = tuple(view.memory(guess.label) for view in guess.views[: sam.slots])
    answers = sam.segment(encoded, [Query(deepest_point(expected), None, some) for some in (memories, *zip(memories))])
    logits = (cv2.GaussianBlur(answer.logits[1 + answer.ious[1:].argmax()], (0, 0), SMOOTHING) for answer in answers)
    together, *alone = (resize(one, expected.shape) > 0 for one in logits)
    mask = np.zeros(guess.mask.shape, bool)
    mask[window.slices] = without_specks(together, expected)
    witnesses = {
        "consensus": float(np.mean([dice(together, one) for one in alone])),
        "sureness": float(answers[0].ious[1:].max()),
        "overlap": dice(mask, guess.mask),
        "peak": min(1, guess.peak),
        "lead": guess.lead,
    }
    return Outline.judged(mask, witnesses, WEIGHTS)
