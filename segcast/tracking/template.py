"""One object on one picture, in the student's coarsest features, and the ways to compare two of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor
from torch.nn import functional

from segcast.engine import afc
from segcast.prompters.geometry import Window

OTHER_PART = 1.4
"""If the frame's edge cuts an object and its area changes by this factor, a portrait shows another part of it."""
PART_COST = 0.2
"""The cosine with the whole object that a part of it may lack."""
STEP_COST = 0.015
"""The cosine that a match must gain for each cell that it has moved, so that the nearer of two twins wins."""


@dataclass(frozen=True, eq=False)
class Template:
    clock_s: float
    raw: Tensor
    """(C, h, w): the view's cells."""
    standard: tuple[Tensor, Tensor]
    """The gallery's centre and spread."""
    shares: Tensor
    """(1, 1, h, w): how much of each cell the object covers, where its best cell counts as 1."""
    area: float

    @cached_property
    def cells(self) -> Tensor:
        """(1, C, h, w), standardised."""
        return self._standardised(self.raw)[None]

    @cached_property
    def prototype(self) -> Tensor:
        mean = afc.prototype(self.raw[None], self.shares).reshape(-1, 1, 1)
        return functional.normalize(self._standardised(mean).flatten(), dim=0)

    @cached_property
    def mask(self) -> np.ndarray:
        return self.shares[0, 0].numpy() > 0.3

    def similarity(self, other: "Template", part: Tensor) -> Tensor:
        """(h, w): each of the other's cells' best cosine with a part of this picture."""
        return afc.similarity(other.cells, self.cells, part).reshape(self.mask.shape)

    def template(self, weights: Tensor | float = 1) -> tuple[Tensor, np.ndarray]:
        """The object's shares, summing to 1 and cut to its box, and how far each place for that box is from its own."""
        x, y, across, down = box = Window.around(self.mask | (not self.mask.any()))
        rows, columns = np.ogrid[: self.mask.shape[0] - down + 1, : self.mask.shape[1] - across + 1]
        shares = weights * self.shares / (self.shares.sum() + 1e-6)
        return shares[(..., *box.slices)], np.hypot(rows - y, columns - x)

    def matches(self, other: "Template") -> tuple[float, float]:
        """This object's best cosine as a template on the other picture: on the object there, and off it."""
        pattern, steps = self.template(functional.normalize(self.cells))
        cosines = functional.conv2d(functional.normalize(other.cells), pattern)[0, 0].numpy() - STEP_COST * steps
        on_object = functional.conv2d(other.shares, self.template()[0])[0, 0].numpy() > 0.15
        return float(cosines[on_object].max(initial=-1)), float(cosines[~on_object].max(initial=-1))

    def recurs_in(self, other: "Template") -> float:
        """How much of this whole picture is somewhere in the other, up to 1."""
        return float((self._middle @ other._units).amax(1).mean())

    @cached_property
    def _units(self) -> Tensor:
        cells = self.cells[0].flatten(1)
        return cells * cells.square().sum(0).clamp_(1e-6).rsqrt_()

    @cached_property
    def _middle(self) -> Tensor:
        """Borders and burnt-in text stay whatever is shown, so they are left out."""
        return functional.normalize(self.cells[0, :, 3:-3:2, 4:-4].flatten(1).T)

    def _standardised(self, cells: Tensor) -> Tensor:
        return (cells - self.standard[0]) / self.standard[1]

    def allowance(self, later: "Template") -> float:
        """The cosine that a later portrait may lack, because the frame's edge hides a part of the object in one.

        What has come into view may look like anything, but only if the edge ran along the object, and did not just
        touch it. What is left in view must still look somewhat like the whole.
        """
        if later.area > OTHER_PART * self.area:
            return np.inf if self._edge_cells**2 >= max(1, self.mask.sum()) else 0
        return PART_COST if later._edge_cells and self.area > OTHER_PART * later.area else 0

    @property
    def _edge_cells(self) -> int:
        return int(self.mask.sum() - self.mask[1:-1, 1:-1].sum())
