"""A linear head on the backbone's features. It is not in the CycleSAM paper, and does most of scene mode's work."""

import torch
from torch import Tensor, nn
from torch.nn import functional

CENTRING = 0.3
"""This share of a picture's mean feature is taken out: part of it is the patient and the light, not the organ."""
CONTEXT_CELLS = 7
BALANCE = 0.6
"""Classes are weighted by their area to the minus this, or the small ones would never be predicted."""
KINSHIP = 7.0
"""How far a place is drawn to the class whose places, in this same picture, it resembles."""
STEPS, BATCH, LEARNING_RATE, DECAY = 200, 1024, 0.1, 1e-4


def describe(features: Tensor) -> Tensor:
    """(1, C, h, w) to (h * w, 2C): each place, and its neighbourhood."""
    centred = functional.normalize(features - CENTRING * features.mean((2, 3), keepdim=True), dim=1)
    around = functional.avg_pool2d(centred, CONTEXT_CELLS, 1, CONTEXT_CELLS // 2, count_include_pad=False)
    return torch.cat([centred, around], 1)[0].flatten(1).T


class DenseHead(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * features, 1 + classes)

    def forward(self, features: Tensor) -> Tensor:
        """The chances (1 + K, h, w) of the background and of each class."""
        places = describe(features)
        centred, chances = places[:, : features.shape[1]], self.linear(places).softmax(1)
        prototypes = functional.normalize(chances.square().T @ centred, dim=1)
        return (chances.log() + KINSHIP * centred @ prototypes.T).softmax(1).T.unflatten(1, features.shape[2:])

    def fit(self, views: list[Tensor], shares: Tensor) -> None:
        """From features, and the shares (V, 1 + K, h, w) of the background and the classes in their cells."""
        places, targets = torch.cat([describe(view) for view in views]), shares.movedim(1, 3).flatten(0, 2)
        targets = targets * (targets.sum(0) + 1) ** -BALANCE
        targets /= targets.sum(1).mean()
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        optimiser, random = torch.optim.Adam(self.parameters(), LEARNING_RATE), torch.Generator().manual_seed(0)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, STEPS)
        for _ in range(STEPS):
            rows = torch.randint(len(places), (BATCH,), generator=random)
            loss = functional.cross_entropy(self.linear(places[rows]), targets[rows])
            optimiser.zero_grad()
            (loss + DECAY * self.linear.weight.square().sum()).backward()
            optimiser.step()
            schedule.step()
