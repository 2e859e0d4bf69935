"""Adaptive feature correlation (OralSAM, Eq. 1-3).

The paper replaces the features with the output of one 1x1 convolution and a ReLU, which it trains on a data set. Here
there is one picture to learn from, so that output is added to the features through a second convolution that starts
at zero: until it is fitted, it changes nothing. The weights are an input, so that fitting rebuilds no engine.
"""

import torch
from torch import Tensor, nn

from segcast.engine.stage import Stage

CHANNELS, HIDDEN_CHANNELS = 256, 64
"""Those of SAM's features, and of the adapter's hidden layer."""
WEIGHTS_SHAPE = (HIDDEN_CHANNELS, 3 * CHANNELS + 2)
"""The shape of one object's adapter. Columns: features, prototype, similarity, bias, and the second convolution."""
EPSILON, DELTA = 1e-7, 5e-4
"""These are added to a squared norm and to a mask's area in cells, so that an empty mask divides nothing by zero."""
PLAIN = 0.1
"""That share, in `contrast`."""
BACKGROUND_QUANTILE = 0.75
"""In `closed_form`, a cell must correlate better than this share of the annotation's background does."""


def identity() -> Tensor:
    weights = torch.randn(WEIGHTS_SHAPE, generator=torch.Generator().manual_seed(0)) / (2 * CHANNELS) ** 0.5
    weights[:, -CHANNELS:] = 0
    return weights


def similarity(query: Tensor, support: Tensor, support_mask: Tensor) -> Tensor:
    """(N, 1, h * w): each position's best cosine with the masked support."""
    flat = query.flatten(2), (support * support_mask).flatten(2)
    unit_query, unit_support = (x / (x.square().sum(1, keepdim=True) + EPSILON).sqrt() for x in flat)
    return (unit_support.transpose(1, 2) @ unit_query).amax(1, keepdim=True)


def prototype(support: Tensor, support_mask: Tensor) -> Tensor:
    """(N, C, 1): the mean of the masked support."""
    masked, mask = (support * support_mask).flatten(2), support_mask.flatten(2)
    return masked.sum(2, keepdim=True) / (mask.sum(2, keepdim=True) + DELTA)


def contrast(features: Tensor, mask: Tensor) -> Tensor:
    """(C + 1,): how the prototype of a mask (1, G, G) differs from the mean of its picture (1, C, G, G).

    The last channel is a share of the picture's spread, so that two masks that fill their pictures are alike.
    """
    cells = features[0].flatten(1)
    difference = (prototype(features, mask[None])[0, :, 0] - cells.mean(1)) * (mask.sum() > 0)
    return torch.cat([difference, PLAIN * cells.std(1).norm()[None]])


def closed_form(features: Tensor, mask: Tensor, strength: float) -> Tensor:
    """An adapter with no fit, from the annotation's features (1, C, G, G) and mask (1, G, G).

    It moves each cell towards the annotation's prototype, the more the better it correlates with the previous mask.
    """
    outside = similarity(features, features, mask[None]).flatten()[mask.flatten() < 0.5]
    level = outside.quantile(BACKGROUND_QUANTILE).clamp(max=0.95) if len(outside) else torch.tensor(0.95)
    weights = features.new_zeros(WEIGHTS_SHAPE)
    weights[0, 2 * CHANNELS], weights[0, 2 * CHANNELS + 1] = 1 / (1 - level), -level / (1 - level)
    weights[0, -CHANNELS:] = strength * contrast(features, mask)[:-1]
    return weights


class Correlation(nn.Module):
    def forward(
        self, coarse: Tensor, features: Tensor, support: Tensor, support_mask: Tensor, weights: Tensor
    ) -> tuple[Tensor]:
        """Corrects `features` (N, C, G, G), given the frame's own `coarse` features and the previous frame's."""
        on_features, on_prototype, on_similarity, bias, out = weights.split([CHANNELS, CHANNELS, 1, 1, CHANNELS], 2)
        hidden = on_features @ features.flatten(2) + on_prototype @ prototype(support, support_mask)
        hidden = hidden + on_similarity * similarity(coarse, support, support_mask) + bias
        return (features + (out.transpose(1, 2) @ hidden.relu()).reshape_as(features),)


def stage(grid: int) -> Stage:
    features = (CHANNELS, grid, grid)
    return Stage("afc", Correlation(), ((1, *features),), (features, features, (1, grid, grid), WEIGHTS_SHAPE))
