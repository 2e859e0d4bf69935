"""A linear head on the backbone's features. It is not in the CycleSAM paper, and does most of scene mode's work."""

import torch
from torch import Tensor, nn
from torch.nn import functional

CENTRING_SHARE = 0.3
"""This share of a picture's mean feature is subtracted, since part of that mean is the patient and the light."""
CONTEXT_CELLS = 7
"""The side, in feature cells, of the neighbourhood whose mean is given to the head as context."""
BALANCE_EXPONENT = 0.6
"""Classes are weighted by their area to the power of minus this, or the small ones would never be predicted."""
PROTOTYPE_WEIGHT = 7.0
"""Logits per unit of cosine with a class's mean feature in this same picture, so that similar cells get one class."""
STEPS, BATCH_CELLS, LEARNING_RATE, WEIGHT_DECAY = 200, 1024, 0.1, 1e-4
"""Adam's steps, cells per step and first learning rate, and the L2 penalty that limits overfitting to few pictures."""


def describe(features: Tensor) -> Tensor:
    """Turns features (1, C, h, w) into the head's input (h * w, 2C): each cell's own, and its neighbourhood's mean."""
    centred = functional.normalize(features - CENTRING_SHARE * features.mean((2, 3), keepdim=True), dim=1)
    context = functional.avg_pool2d(centred, CONTEXT_CELLS, 1, CONTEXT_CELLS // 2, count_include_pad=False)
    return torch.cat([centred, context], 1)[0].flatten(1).T


class DenseHead(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * features, 1 + classes)

    def forward(self, features: Tensor) -> Tensor:
        """The probabilities (1 + K, h, w) of the background and of each class."""
        cells = describe(features)
        centred, probs = cells[:, : features.shape[1]], self.linear(cells).softmax(1)
        prototypes = functional.normalize(probs.square().T @ centred, dim=1)
        return (probs.log() + PROTOTYPE_WEIGHT * centred @ prototypes.T).softmax(1).T.unflatten(1, features.shape[2:])

    def fit(self, views: list[Tensor], shares: Tensor) -> None:
        """Trains on the views' features and their cells' shares (V, 1 + K, h, w) of background and each class."""
        cells, targets = torch.cat([describe(view) for view in views]), shares.movedim(1, 3).flatten(0, 2)
        targets = targets * (targets.sum(0) + 1) ** -BALANCE_EXPONENT
        targets /= targets.sum(1).mean()
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        optimiser, random = torch.optim.Adam(self.parameters(), LEARNING_RATE), torch.Generator().manual_seed(0)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, STEPS)
        for _ in range(STEPS):
            rows = torch.randint(len(cells), (BATCH_CELLS,), generator=random)
            loss = functional.cross_entropy(self.linear(cells[rows]), targets[rows])
            optimiser.zero_grad()
            (loss + WEIGHT_DECAY * self.linear.weight.square().sum()).backward()
            optimiser.step()
            schedule.step()
