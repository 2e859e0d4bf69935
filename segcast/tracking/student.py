"""The student: learns what each object looks like from SAM's answers, and redraws it on the frames between them.

This is online distillation (Mullapudi et al., 2019) with a least-squares target model (Robinson et al., 2020): a fixed
small network describes each pixel, and an object's head is a ridge regression on that description.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segcast.engine import mobilenet
from segcast.engine.stage import Runner
from segcast.prompters import flow
from segcast.prompters.geometry import Window, dice, mask_on, resize, sample, sdf_of
from segcast.tracking.picture import Picture

GRID = mobilenet.SIZE[0] // 2, mobilenet.SIZE[1] // 2
"""Where heads respond. Lengths named `_CELLS` are on this grid."""
SAMPLES = 1500
NEAR_CELLS, FAR_DENSITY = 4.0, 0.05
"""Samples are drawn densely within about this distance of the outline, and at this share of that density elsewhere."""
BALANCE = 0.5
"""How far the samples inside are made up to those outside, from 0 to 1. A small object would else be outvoted."""
RIDGE = 0.03
"""As a share of each feature's variance."""
FIRST_SHARE, MOMENTUM = 0.25, 0.5
"""The first lesson keeps this weight for good. The rest goes to a running mean of the others."""
PRIOR, PRIOR_CELLS = 0.7, 8.0
"""The response that a pixel needs to change sides, which it reaches this far from the outline that flow carried."""
REACH_CELLS, BEYOND_REACH = 6.0, 0.15
"""Farther out, it needs this much more for each cell, so that no look-alike is ever joined."""
BIAS = 0.1
"""Added to each response, since a ridge regression draws an outline slightly too tight."""
AROUND = np.ones((21, 21), np.uint8)
"""The surroundings in which a head is asked whether it agrees with a mask."""
TRAIL_CELLS = 1.0
"""Where the object was lately counts as this much farther away with each look. An occluder drags flow along with it."""


@dataclass(frozen=True, eq=False)
class View:
    """One picture through the student's network."""

    maps: tuple[Tensor, ...]

    @cached_property
    def cells(self) -> Tensor:
        """(C, h, w): the coarsest map, which says most of what a thing is."""
        return self.maps[-1][0]

    def response(self, head: "Head") -> np.ndarray:
        if head not in self._responses:
            self._responses[head] = _response(head.weights, self)
        return self._responses[head]

    @cached_property
    def _responses(self) -> dict["Head", np.ndarray]:
        return {}


@dataclass(frozen=True, eq=False)
class Head:
    weights: Tensor
    """One for each channel of a view, and the bias. The response is about 1 on the object and -1 off it."""
    first: Tensor
    later: Tensor
    """The mean outer product of (features, 1, side) over the first lesson's samples, and over the later ones'."""
    error_px: float
    """How far off its outline was on the last lessons before it learnt them, on the flow grid."""


class Student:
    def __init__(self, network: Runner) -> None:
        """The network takes and returns tensors on the CPU."""
        self._network = network

    def see(self, picture: Picture) -> View:
        pixels = torch.from_numpy(resize(picture.rgb, mobilenet.SIZE, rough=True))
        return View(self._network(pixels[None].float()))


def _response(weights: Tensor, view: View) -> np.ndarray:
    """On GRID. A head is linear, so it is applied before the maps are enlarged."""
    *parts, bias = weights.split([*(level.shape[1] for level in view.maps), 1])
    total = np.full(GRID, float(bias), np.float32)
    for part, level in zip(parts, view.maps, strict=True):
        total += cv2.resize((part @ level[0].flatten(1)).numpy().reshape(level.shape[2:]), GRID[::-1])
    return total


def agreement(head: Head, view: View, field: np.ndarray) -> float:
    """The Dice between a field and what the head alone takes for the object around there."""
    mask = mask_on(field, GRID)
    return dice(mask, (view.response(head) > 0) & cv2.dilate(mask.view(np.uint8), AROUND).view(bool))


def taught(head: Head | None, view: View, field: np.ndarray) -> Head:
    """The head after one more lesson."""
    mask = mask_on(field, GRID)
    distances = _distances(mask)
    lesson = _moments(view, field, distances)
    first, later = (head.first, lesson.lerp(head.later, MOMENTUM)) if head else (lesson, lesson)
    weights = _solved(later.lerp(first, FIRST_SHARE))

    guess = _response(head.weights if head else weights, view) + _prior(np.minimum(distances + REACH_CELLS, 0)) > 0
    outline = np.count_nonzero(abs(distances) < 1) / 2
    error_px = np.count_nonzero(guess != mask) / max(1, outline) * flow.GRID_PX / GRID[1]
    return Head(weights, first, later, (error_px + head.error_px) / 2 if head else error_px)


def unlearnt(head: Head) -> Head:
    """The head with only its first lesson."""
    return Head(_solved(head.first), head.first, head.first, head.error_px)


def _solved(moments: Tensor) -> Tensor:
    gram, sides = moments[:-1, :-1].double(), moments[:-1, -1].double()
    variances = gram.diagonal() - gram[-1] ** 2
    return torch.linalg.solve(gram + torch.diag(RIDGE * variances + 1e-4), sides).float()


def expectation(field: np.ndarray, trail: np.ndarray | None) -> np.ndarray:
    """Signed distances on GRID to where flow puts the object, or to where it was lately."""
    distances = _distances(mask_on(field, GRID))
    return distances if trail is None else np.maximum(distances, np.minimum(trail, 0) - TRAIL_CELLS)


def outlines(responses: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each object's score on GRID, positive inside. Objects compete for a pixel that several claim."""
    scores = [response + BIAS + _prior(distances) for response, distances in zip(responses, expected, strict=True)]
    # The background has what the objects leave, so no seam opens between two that touch.
    background = 1 - np.sum([np.maximum(score + 1, 0) for score in scores], 0)
    return [score - np.max([background, *(other for other in scores if other is not score)], 0) for score in scores]


def field_from(score: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(grid, bool)
    if (inside := score > 0).any():
        window = Window.around(inside).grown(1, GRID).scaled(GRID, grid)
        mask[window.slices] = sample(score, grid, window) > 0
    return sdf_of(mask)


def _prior(distances: np.ndarray) -> np.ndarray:
    return PRIOR * np.clip(distances / PRIOR_CELLS, -1, 1) + BEYOND_REACH * np.minimum(distances + REACH_CELLS, 0)


def _distances(mask: np.ndarray) -> np.ndarray:
    return sdf_of(mask, 32)


def _moments(view: View, field: np.ndarray, distances: np.ndarray) -> Tensor:
    inside = distances.ravel() > 0
    density = FAR_DENSITY + np.exp(-abs(distances.ravel()) / NEAR_CELLS, dtype=float)
    density[inside] *= (max(1, density[~inside].sum()) / max(1, density[inside].sum())) ** BALANCE
    random, totals = np.random.default_rng(0), density.cumsum()
    cells = np.searchsorted(totals, (np.arange(SAMPLES) + random.random(SAMPLES)) * (totals[-1] / SAMPLES))
    places = (np.c_[cells % GRID[1], cells // GRID[1]] + random.random((SAMPLES, 2))) / GRID[::-1]
    columns, rows = (places * field.shape[::-1]).astype(int).T
    sides = torch.from_numpy(np.where(field[rows, columns] > 0, 1, -1)).float()
    at = torch.from_numpy(2 * places - 1).float()[None, None]
    features = [
        functional.grid_sample(level, at, padding_mode="border", align_corners=False)[0, :, 0] for level in view.maps
    ]
    samples = torch.cat([*features, torch.ones_like(sides)[None], sides[None]])
    return samples @ samples.T / SAMPLES
