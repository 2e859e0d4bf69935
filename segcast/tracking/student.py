"""The student learns what each object looks like from SAM's masks, and segments it on the frames between them.

This is online distillation (Mullapudi et al., 2019) with a least-squares target model (Robinson et al., 2020): a fixed
small network describes each pixel, and an object's head is a ridge regression on that description.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from segcast.configs.settings import STUDENT_SIZE
from segcast.prompters import flow
from segcast.prompters.geometry import Window, dice, resize, sample, sdf_of, sdf_to_mask
from segcast.tracking.picture import Picture

GRID = STUDENT_SIZE[0] // 2, STUDENT_SIZE[1] // 2
"""The grid on which heads respond. Lengths named `_CELLS` are on it."""
SAMPLES = 1500
"""The pixels that one update learns from: six for each weight. More take longer and change little."""
NEAR_CELLS, FAR_DENSITY = 4.0, 0.05
"""Pixels are sampled densely this near the outline, where errors are made, and at this share of that elsewhere."""
BALANCE = 0.5
"""From 0 to 1, how far the samples inside are made up to those outside. A small object would else be outvoted."""
RIDGE = 0.03
"""The regression's penalty, as a share of each feature's variance. Less would fit the speckle."""
ANNOTATION_SHARE, MOMENTUM = 0.25, 0.5
"""The annotation keeps this share of the training weight, which limits drift. The rest is a running mean of updates."""
PRIOR, PRIOR_CELLS = 0.7, 8.0
"""To change sides, a pixel needs a response that grows to this, at this distance from the outline that flow gave."""
REACH_CELLS, BEYOND_REACH = 6.0, 0.15
"""Farther out than this, it needs this much more response for each cell, so that no look-alike is ever joined."""
BIAS = 0.1
"""Added to each response, since a ridge regression draws an outline slightly too tight."""
SURROUNDINGS = np.ones((21, 21), np.uint8)
"""A head's agreement with a mask is judged within 10 cells of it, so that a look-alike elsewhere does not count."""
FAINT_LEVELS = 15
"""A step in brightness of under this many grey levels is too faint to count on."""
TRAIL_CELLS = 1.0
"""Where the object was lately stays in reach, this much less on each run, since an occluder drags flow along."""


@dataclass(frozen=True, eq=False)
class Head:
    weights: np.ndarray
    """One for each channel of the features, and the bias. The response is about 1 on the object and -1 off it."""
    annotated: np.ndarray
    updated: np.ndarray
    """The second moments of (features, 1, side) over the annotation's samples, and over those of the updates."""
    error_px: float
    """How far off its outline was on the last updates, before it learnt from them, on the flow grid."""
    first_weights: np.ndarray
    """Those that it had from the annotation alone. They cannot drift with the track."""
    first_step: float
    """How many grey levels brighter than its surroundings the annotation was."""
    first_painted: float
    """The share of the annotation that an overlay hid."""


@dataclass(frozen=True, eq=False)
class FeaturePyramid:
    """One picture through the student's network."""

    levels: Sequence[np.ndarray]
    """Each is (C, h, w), with its channels last in memory. The last, the coarsest, says most about what a thing is."""
    grey: np.ndarray
    painted: np.ndarray
    """The picture itself, and where an overlay hid it, on GRID."""
    _responses: dict[bytes, np.ndarray] = field(default_factory=dict)

    def response(self, weights: np.ndarray) -> np.ndarray:
        """A head's, on GRID."""
        if (key := weights.tobytes()) not in self._responses:
            self._responses[key] = _response(weights, self)
        return self._responses[key]


@dataclass(frozen=True)
class Student:
    network: Callable[[np.ndarray], Sequence[np.ndarray]]

    def features(self, picture: Picture) -> FeaturePyramid:
        levels = self.network(resize(picture.tissue, STUDENT_SIZE, rough=True))
        return FeaturePyramid(levels, resize(picture.grey, GRID), picture.painted(GRID))


def examine(head: Head, features: FeaturePyramid, sdf: np.ndarray) -> dict[str, float]:
    """How a mask stands out from its surroundings. The keys are those of `Evidence`."""
    mask, response = sdf_to_mask(sdf, GRID), features.response(head.weights)
    near, drawn = _near(mask), abs(head.first_step)

    def contrast(values: np.ndarray) -> float:
        return _step(np.clip(values, -1, 1), mask, near, -1) / 2

    kept = np.sign(head.first_step) * _step(features.grey, mask, near)
    return {
        "agreement": dice(mask, (response > 0) & near),
        "contrast": contrast(response),
        "first_contrast": contrast(features.response(head.first_weights)),
        "brightness": float(kept + FAINT_LEVELS) / (drawn + FAINT_LEVELS),
    }


def seen_share(head: Head, features: FeaturePyramid, sdf: np.ndarray) -> float:
    """How much of a mask, or of its annotation if that is less, no overlay hides."""
    return 1 - max(head.first_painted, float(features.painted[sdf_to_mask(sdf, GRID)].mean()))


def _near(mask: np.ndarray) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), SURROUNDINGS).view(bool)


def _step(values: np.ndarray, mask: np.ndarray, near: np.ndarray, otherwise: float = 0) -> float:
    """The mean inside a mask less that around it, or less `otherwise` if it fills the picture."""
    around = values[near & ~mask]
    return float(values[mask].mean() - (around.mean() if len(around) else otherwise))


def train(head: Head | None, features: FeaturePyramid, sdf: np.ndarray) -> Head:
    """The head after it has learnt from one more mask. The first is the annotation."""
    mask = sdf_to_mask(sdf, GRID)
    distances = _distances(mask)
    moments = _moments(features, sdf, distances)
    annotated, updated = (head.annotated, moments + MOMENTUM * (head.updated - moments)) if head else (moments, moments)
    weights = _solve(updated + ANNOTATION_SHARE * (annotated - updated))

    guess = features.response(head.weights if head else weights) + _prior(np.minimum(distances + REACH_CELLS, 0)) > 0
    outline = np.count_nonzero(abs(distances) < 1) / 2
    error_px = np.count_nonzero(guess != mask) / max(1, outline) * flow.GRID_PX / GRID[1]
    return Head(
        weights,
        annotated,
        updated,
        (error_px + head.error_px) / 2 if head else error_px,
        head.first_weights if head else weights,
        head.first_step if head else _step(features.grey, mask, _near(mask)),
        head.first_painted if head else float(features.painted[mask].mean()),
    )


def expected_distances(sdf: np.ndarray, trail: np.ndarray | None) -> np.ndarray:
    """Signed distances on GRID to where flow puts the object, or to where it was lately."""
    distances = _distances(sdf_to_mask(sdf, GRID))
    return distances if trail is None else np.maximum(distances, np.minimum(trail, 0) - TRAIL_CELLS)


def scores(responses: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each object's score on GRID, positive inside. Objects compete for a pixel that several claim."""
    claims = [response + BIAS + _prior(distances) for response, distances in zip(responses, expected, strict=True)]
    # The background has what the objects leave, so no seam opens between two that touch.
    background = 1 - np.sum([np.maximum(claim + 1, 0) for claim in claims], 0)
    return [claim - np.max([background, *(other for other in claims if other is not claim)], 0) for claim in claims]


def sdf_from(score: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(grid, bool)
    if (inside := score > 0).any():
        window = Window.around(inside).grown(1, GRID).scaled(GRID, grid)
        mask[window.slices] = sample(score, grid, window) > 0
    return sdf_of(mask)


def _response(weights: np.ndarray, features: FeaturePyramid) -> np.ndarray:
    """On GRID. A head is linear, so it is applied before the levels are enlarged."""
    *parts, bias = np.split(weights, np.cumsum([len(level) for level in features.levels]))
    total = np.full(GRID, bias[0], np.float32)
    for part, level in zip(parts, features.levels, strict=True):
        total += cv2.resize((part @ level.reshape(len(level), -1)).reshape(level.shape[1:]), GRID[::-1])
    return total


def _solve(moments: np.ndarray) -> np.ndarray:
    gram, sides = moments[:-1, :-1].astype(float), moments[:-1, -1].astype(float)
    variances = gram.diagonal() - gram[-1] ** 2
    return np.linalg.solve(gram + np.diag(RIDGE * variances + 1e-4), sides).astype(np.float32)


def _prior(distances: np.ndarray) -> np.ndarray:
    return PRIOR * np.clip(distances / PRIOR_CELLS, -1, 1) + BEYOND_REACH * np.minimum(distances + REACH_CELLS, 0)


def _distances(mask: np.ndarray) -> np.ndarray:
    return sdf_of(mask, 32)


def _moments(features: FeaturePyramid, sdf: np.ndarray, distances: np.ndarray) -> np.ndarray:
    inside = distances.ravel() > 0
    density = FAR_DENSITY + np.exp(-abs(distances.ravel()) / NEAR_CELLS, dtype=float)
    density[inside] *= (max(1, density[~inside].sum()) / max(1, density[inside].sum())) ** BALANCE
    random, totals = np.random.default_rng(0), density.cumsum()
    cells = np.searchsorted(totals, (np.arange(SAMPLES) + random.random(SAMPLES)) * (totals[-1] / SAMPLES))
    places = (np.c_[cells % GRID[1], cells // GRID[1]] + random.random((SAMPLES, 2))) / GRID[::-1]
    columns, rows = (places * sdf.shape[::-1]).astype(int).T
    sides = np.where(sdf[rows, columns] > 0, 1, -1).astype(np.float32)[None]
    samples = np.concatenate([*(_bilinear(level, places) for level in features.levels), np.ones_like(sides), sides])
    return samples @ samples.T / SAMPLES


def _bilinear(level: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(C, P): a level's values at places (P, 2), whose x and y run from 0 to 1."""
    (channels, height, width), last = level.shape, np.array(level.shape[:0:-1]) - 1
    x, y = np.clip(places * (width, height) - 0.5, 0, last).T
    left, top = np.minimum(x.astype(int), width - 2), np.minimum(y.astype(int), height - 2)
    across, down = (x - left).astype(np.float32), (y - top).astype(np.float32)
    corners = (top * width + left) + np.array([[0], [1], [width], [width + 1]])
    weights = np.stack([(1 - across) * (1 - down), across * (1 - down), (1 - across) * down, across * down])
    return (weights.T[:, None] @ level.reshape(channels, -1).T.take(corners.T, 0))[:, 0].T
