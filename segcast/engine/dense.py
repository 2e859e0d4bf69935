"""A small network on the backbone's features. It is not in the CycleSAM paper, and does most of scene mode's work."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

BALANCE_EXPONENT = 0.3
"""Classes are weighted by their area to the power of minus this, or the small ones would never be predicted."""
PROTOTYPE_WEIGHT = 8.0
"""Logits per unit of cosine with a class's mean feature in this same picture, so that similar cells get one class. It
is divided by the number of references, since a head that has seen many knows better."""
LEAST_SEEN = 0.03
"""A class with less weight than this, where a sure cell has 1, pulls less. Else an absent one takes others' rims."""
TEMPERING = 0.7
"""The logits are scaled by this, since the head is too sure of other operations."""
STEPS, BATCH_CELLS, LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 300, 256, 0.003, 1e-5, 0.5
"""Adam's steps, cells per step and first learning rate. The last two limit overfitting to few pictures."""


class Shape(msgspec.Struct, frozen=True):
    levels: int
    """The number of the backbone's groups of channels that it reads, the deepest last."""
    hidden: int = 128
    centring: float = 0.15
    """This share of a picture's mean feature is subtracted, since part of that mean is the patient and the light."""
    contexts: tuple[int, ...] = (3, 9)
    """The sides, in cells, of the neighbourhoods whose mean is given to the head too."""


LINEAR = Shape(1, 0, 0.3, (7,))


class Examples(NamedTuple):
    cells: Tensor
    """(N, D): the head's inputs."""
    targets: Tensor
    """(N, 1 + K): each cell's share of background and of each class, times the weight of that cell."""

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        return cls(torch.cat([part.cells for part in parts]), torch.cat([part.targets for part in parts]))

    def sampled(self, count: int) -> "Examples":
        """Fewer cells, weighted so that they stand for all. Small classes keep the most of theirs."""
        chances = (self.targets / (self.targets.sum(0) + 1e-6) ** 0.7).sum(1)
        chances = (count * chances / chances.sum()).clamp(max=1)
        kept = torch.rand(len(chances)).to(chances.device) < chances
        return Examples(self.cells[kept], self.targets[kept] / chances[kept, None])


class DenseHead(nn.Module):
    def __init__(self, channels: int, classes: int, shape: Shape) -> None:
        super().__init__()
        self._channels, self._shape, self.width = channels, shape, (shape.levels + len(shape.contexts)) * channels
        self.hidden = nn.Sequential(nn.Linear(self.width, shape.hidden), nn.GELU()) if shape.hidden else nn.Identity()
        self.linear = nn.Linear(shape.hidden or self.width, 1 + classes)

    def describe(self, features: Tensor) -> Tensor:
        """Turns features (1, C, h, w) into the head's input (h * w, D): each cell's own, and its surroundings'."""
        levels = features[0].unflatten(0, (-1, self._channels))[-self._shape.levels :]
        levels = functional.normalize(levels - self._shape.centring * levels.mean((2, 3), keepdim=True), dim=1)
        around = [functional.avg_pool2d(levels[-1], side, 1, side // 2, False, False) for side in self._shape.contexts]
        return torch.cat([*levels, *around]).flatten(1).T

    def forward(self, features: Tensor, votes: Tensor, references: int) -> Tensor:
        """The probabilities (1 + K, h, w) of the background and of each class. `votes` are logits to add."""
        cells = self.describe(features)
        deepest = cells.split(self._channels, 1)[self._shape.levels - 1]
        logits = TEMPERING * (self.linear(self.hidden(cells)) + votes.flatten(1).T)
        weights = logits.softmax(1).square()
        seen = (weights.sum(0) / LEAST_SEEN).clamp(max=1)
        prototypes = seen[:, None] * functional.normalize(weights.T @ deepest, dim=1)
        pulled = logits + PROTOTYPE_WEIGHT / references * deepest @ prototypes.T
        return pulled.softmax(1).T.unflatten(1, features.shape[2:])

    def examples_of(self, views: Sequence[Tensor], shares: Tensor) -> Examples:
        """Of one picture's views, with their cells' shares (V, 1 + K, h, w). Each picture weighs the same."""
        cells = torch.cat([self.describe(view).half() for view in views])
        return Examples(cells, shares.movedim(1, 3).flatten(0, 2) / len(views))

    def fit(self, examples: Examples) -> None:
        targets = examples.targets * (examples.targets.sum(0) + 0.1) ** -BALANCE_EXPONENT
        weights, optimiser = targets.sum(1), torch.optim.Adam(self.parameters(), LEARNING_RATE)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, STEPS)
        kept = (torch.rand(2 * BATCH_CELLS, self.width) > DROPOUT).to(weights.device) / (1 - DROPOUT)
        for rows in torch.multinomial(weights.cpu(), STEPS * BATCH_CELLS, True).reshape(STEPS, -1):
            cells = examples.cells[rows] * kept[torch.randint(len(kept), (BATCH_CELLS,))]
            loss = functional.cross_entropy(self.linear(self.hidden(cells)), targets[rows] / weights[rows, None])
            optimiser.zero_grad()
            (loss + WEIGHT_DECAY * sum(p.square().sum() for p in self.parameters() if p.ndim > 1)).backward()
            optimiser.step()
            schedule.step()
