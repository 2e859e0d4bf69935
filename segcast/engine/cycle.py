"""CycleSelect's trainable half (CycleSAM, Algorithms 1-3): how much each place resembles each class.

The paper is read as follows where it contradicts itself. The cycle mask penalises places that match back outside the
class. Its `sign` selects between the largest and the smallest similarity. The sums of Eq. 1 are averages. Its feature
pyramid is pooled from one map, since a ViT has only one.

Shapes: K classes, S scales, X target features a class, D channels.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

CHANNELS = 64
"""The backbone's features are projected to this many, so that a fit on one picture has few weights to learn."""
TARGET_POINTS = 15
"""The number of reference features sampled for each class, beside their mean. Matching time grows with it."""
VOTE_TEMPERATURE, VOTE_FLOOR = 0.05, 0.05
"""That of the softmax over cosines, and what every class gets, as a share of a cell's mean vote."""


class CycleSelect(nn.Module):
    def __init__(self, features: int, classes: int, scales: int, cycle_penalty: float) -> None:
        super().__init__()
        self.cycle_penalty = cycle_penalty
        self.laterals = nn.ModuleList(nn.Conv2d(features, CHANNELS, 1) for _ in range(scales))
        self.map_projectors = nn.Parameter(torch.eye(CHANNELS).repeat(scales, classes, 1, 1))
        self.target_projectors = nn.Parameter(torch.eye(CHANNELS).repeat(scales, classes, 1, 1))
        self.scale_weights = nn.Parameter(torch.zeros(scales, classes, 1, 1))

    def pyramid(self, features: Tensor) -> list[Tensor]:
        """Projects features (B, C, h, w) to unit vectors (B, D, h, w), and likewise at each halving of that size."""
        features = functional.normalize(features, dim=1) * features.shape[1] ** 0.5
        levels = [
            lateral(functional.avg_pool2d(features, 2**scale, ceil_mode=True))
            for scale, lateral in enumerate(self.laterals)
        ]
        for scale in reversed(range(len(levels) - 1)):
            levels[scale] = levels[scale] + functional.interpolate(levels[scale + 1], levels[scale].shape[2:])
        return [functional.normalize(level, dim=1) for level in levels]

    def forward(self, features: Tensor, references: Tensor, shares: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Matches all classes at once.

        `features` is (1, C, h, w), `references` (R, C, h, w), and `shares` (R, K, h, w) each class's share of each
        reference cell. Returns the similarities (K, h, w), and the raw cosines (K, X, h, w) of each scale.
        """
        maps, cosines = [], []
        for scale, (level, reference) in enumerate(zip(self.pyramid(features), self.pyramid(references), strict=True)):
            cells, reference_cells = level[0].flatten(1).T, reference.movedim(1, 3).flatten(0, 2)
            inside = _class_cells(shares, reference.shape[2:]).transpose(0, 1).flatten(1)
            targets = functional.normalize(_targets(reference_cells, inside) @ self.target_projectors[scale], dim=2)
            cosine = targets @ functional.normalize(cells @ self.map_projectors[scale], dim=2).transpose(1, 2)
            high, low = cosine.amax(1), cosine.amin(1)
            consistent = inside[:, (cells @ reference_cells.T).argmax(1)]
            similarity = torch.where(high >= -low, high, low) - self.cycle_penalty * ~consistent
            similarity = similarity.unflatten(1, level.shape[2:])[None]
            maps.append(functional.interpolate(similarity, features.shape[2:], mode="bilinear")[0])
            cosines.append(cosine.unflatten(2, level.shape[2:]))
        return (self.scale_weights.softmax(0) * torch.stack(maps)).sum(0), cosines


def votes(cosines: Tensor, shares: Tensor) -> Tensor:
    """Logits (1 + K, N) for the background and each class, from cosines (R, N, M) with references' cells (R, K, M).

    This is cycle consistency in a soft form, with no training: a match counts by the chance of choosing it both ways.
    """
    both_ways = (cosines / VOTE_TEMPERATURE).softmax(2) * (cosines / VOTE_TEMPERATURE).softmax(1)
    counts = (torch.cat([1 - shares.sum(1, keepdim=True), shares], 1) @ both_ways.mT).sum(0)
    return (counts / counts.sum(0).mean() + VOTE_FLOOR).log()


def _class_cells(shares: Tensor, size: torch.Size) -> Tensor:
    """Which cells of a coarser grid belong to each class. A class smaller than a cell keeps its fullest ones."""
    pooled = functional.adaptive_avg_pool2d(shares, (size[0], size[1]))
    return pooled > 0.5 * pooled.amax((0, 2, 3), keepdim=True)


def _targets(cells: Tensor, inside: Tensor) -> Tensor:
    """(K, X, D): evenly sampled features of each class, and their mean."""
    counts = inside.sum(1, keepdim=True)
    ranks = (torch.arange(TARGET_POINTS, device=cells.device) + 0.5) / TARGET_POINTS * counts
    sampled = torch.searchsorted(inside.cumsum(1).float().contiguous(), ranks).clamp(max=len(cells) - 1)
    return torch.cat([cells[sampled], (inside.float() @ cells / counts.clamp(min=1))[:, None]], 1)


def contrastive_loss(cosines: list[Tensor], shares: Tensor, labelled: Tensor) -> Tensor:
    """Algorithm 3, for one view with class shares (K, h, w), of which `labelled` (1, h, w) is known."""
    losses = []
    for cosine in cosines:
        size = cosine.shape[2], cosine.shape[3]
        inside, known = (functional.adaptive_avg_pool2d(x, size) for x in (shares, labelled))
        pull, push = mean_over(1 - cosine.mean(1), inside), mean_over(cosine.amax(1).relu(), known - inside)
        losses.append((0.5 * pull + 0.5 * push).mean())
    return torch.stack(losses).mean()


def mean_over(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum((-2, -1)) / (weights.sum((-2, -1)) + 1e-6)
