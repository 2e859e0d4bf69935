"""Adaptive feature correlation (OralSAM, Eq. 1-3).

The paper replaces the features with the output of one 1x1 convolution and a ReLU, which it trains on a data set. Here
there is one picture to learn from, so that output is added to the features through a second convolution that starts
at zero: until it is fitted, it changes nothing. The weights are an input, so that fitting rebuilds no engine.
"""

from itertools import accumulate, pairwise
from types import ModuleType

import numpy as np

from segcast.engine.arrays import Array

CHANNELS, HIDDEN_CHANNELS = 256, 64
"""Those of SAM's features, and of the adapter's hidden layer."""
WEIGHTS_SHAPE = (HIDDEN_CHANNELS, 3 * CHANNELS + 2)
"""The shape of one object's adapter."""
COLUMNS = [slice(*ends) for ends in pairwise(accumulate((0, CHANNELS, CHANNELS, 1, 1, CHANNELS)))]
"""Of an adapter: for the features, the prototype and the similarity, the bias, and the second convolution."""
EPSILON, DELTA = 1e-7, 5e-4
"""These are added to a squared norm and to a mask's area in cells, so that an empty mask divides nothing by zero."""
PLAIN = 0.1
"""The share of a picture's spread that `contrast` ends with."""
BACKGROUND_QUANTILE = 0.75
"""In `closed_form`, a cell must correlate better than this share of the annotation's background does."""


def identity() -> np.ndarray:
    weights = np.random.default_rng(0).standard_normal(WEIGHTS_SHAPE, np.float32) / (2 * CHANNELS) ** 0.5
    weights[:, -CHANNELS:] = 0
    return weights


def _cells(maps: Array) -> Array:
    return maps.reshape(*maps.shape[:2], -1)


def similarity(query: Array, support: Array, support_mask: Array, xp: ModuleType = np) -> Array:
    """(N, 1, h * w): each position's best cosine with the masked support."""
    flat = _cells(query), _cells(support * support_mask)
    unit_query, unit_support = (x / xp.sqrt((x * x).sum(1)[:, None] + EPSILON) for x in flat)
    return xp.amax(unit_support.mT @ unit_query, 1)[:, None]


def prototype(support: Array, support_mask: Array) -> Array:
    """(N, C, 1): the mean of the masked support."""
    return (_cells(support * support_mask).sum(2) / (_cells(support_mask).sum(2) + DELTA))[..., None]


def corrected(
    coarse: Array, features: Array, support: Array, support_mask: Array, weights: Array, xp: ModuleType
) -> Array:
    """Corrects `features` (N, C, G, G), given the frame's own `coarse` features and the previous frame's."""
    on_features, on_prototype, on_similarity, bias, out = (weights[..., columns] for columns in COLUMNS)
    hidden = on_features @ _cells(features) + on_prototype @ prototype(support, support_mask)
    hidden = hidden + on_similarity * similarity(coarse, support, support_mask, xp) + bias
    return features + (out.mT @ hidden.clip(0)).reshape(features.shape)


def contrast(features: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """(C + 1,): how the prototype of a mask (1, G, G) differs from the mean of its picture (1, C, G, G).

    The last channel is a share of the picture's spread, so that two masks that fill their pictures are alike.
    """
    cells = _cells(features)[0]
    difference = (prototype(features, mask[None])[0, :, 0] - cells.mean(1)) * mask.any()
    return np.r_[difference, PLAIN * np.linalg.norm(cells.std(1, ddof=1))]


def closed_form(features: np.ndarray, mask: np.ndarray, strength: float) -> np.ndarray:
    """An adapter with no fit, from the annotation's features (1, C, G, G) and mask (1, G, G).

    It moves each cell towards the annotation's prototype, the more the better it correlates with the previous mask.
    """
    outside = similarity(features, features, mask[None]).ravel()[mask.ravel() < 0.5]
    level = min(0.95, np.quantile(outside, BACKGROUND_QUANTILE)) if len(outside) else 0.95
    weights = np.zeros(WEIGHTS_SHAPE, np.float32)
    weights[0, 2 * CHANNELS], weights[0, 2 * CHANNELS + 1] = 1 / (1 - level), -level / (1 - level)
    weights[0, -CHANNELS:] = strength * contrast(features, mask)[:-1]
    return weights
