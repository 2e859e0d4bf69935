"""An appearance template: one object on one picture, in the student's coarsest features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from segcast.prompters.geometry import Window

OTHER_PART = 1.4
"""If the frame's edge cuts an object and its area changes by this factor, another part of it is taken to be in view."""
PART_COST = 0.2
"""The cosine that a part of an object may lack when it is compared with the whole."""
DISTANCE_COST = 0.015
"""The cosine that a match must gain for each cell that it has moved, so that the nearer of two twins wins."""


@dataclass(frozen=True, eq=False)
class Template:
    clock_s: float
    raw: np.ndarray
    """(C, h, w): the whole picture's features."""
    standard: tuple[np.ndarray, np.ndarray]
    """The mean and deviation (C, 1, 1) by which they are standardised."""
    coverage: np.ndarray
    """(h, w): how much of each cell the object covers, where its best cell counts as 1."""
    area: float

    @cached_property
    def cells(self) -> np.ndarray:
        return self._standardise(self.raw)

    @cached_property
    def prototype(self) -> np.ndarray:
        """(C,): the direction of the object's mean feature (OralSAM, Eq. 2)."""
        mean = np.tensordot(self.raw, self.coverage, 2) / (self.coverage.sum() + 5e-4)
        return unit(self._standardise(mean[:, None, None]).ravel())

    @cached_property
    def mask(self) -> np.ndarray:
        return self.coverage > 0.3

    def correlation(self, other: "Template", part: np.ndarray) -> np.ndarray:
        """(h, w): each of the other's cells' best cosine with a part of this picture (OralSAM, Eq. 1)."""
        return (self._units[:, part.ravel()].T @ other._units).max(0, initial=0).reshape(part.shape)

    def kernel(self) -> tuple[np.ndarray, Window, np.ndarray]:
        """The coverage, summing to 1; the object's box; and for each place of that box, how far it has moved."""
        x, y, across, down = box = Window.around(self.mask | (not self.mask.any()))
        rows, columns = np.ogrid[: self.mask.shape[0] - down + 1, : self.mask.shape[1] - across + 1]
        return (self.coverage / (self.coverage.sum() + 1e-6))[box.slices], box, np.hypot(rows - y, columns - x)

    def best_matches(self, other: "Template") -> tuple[float, float]:
        """Slides this object over the other picture. Returns its best cosine on the object there, and off it."""
        weights, box, distances = self.kernel()
        pattern = unit(self.cells)[(slice(None), *box.slices)] * weights
        cosines = slide(unit(other.cells), pattern)[0] - DISTANCE_COST * distances
        on_object = slide(other.coverage, weights) > 0.15
        return float(cosines[on_object].max(initial=-1)), float(cosines[~on_object].max(initial=-1))

    def scene_overlap(self, other: "Template") -> float:
        """Up to 1: how much of this whole picture is to be found somewhere in the other."""
        return float((self._middle @ other._units).max(1).mean())

    def allowance(self, later: "Template") -> float:
        """The cosine that a later template may lack, because the frame's edge hides a part of the object in one.

        What has come into view may look like anything, but only if the edge ran along the object, and did not just
        touch it. What is left in view must still look somewhat like the whole.
        """
        if later.area > OTHER_PART * self.area:
            return np.inf if self._edge_cells**2 >= max(1, self.mask.sum()) else 0
        return PART_COST if later._edge_cells and self.area > OTHER_PART * later.area else 0

    @cached_property
    def _units(self) -> np.ndarray:
        return unit(self.cells.reshape(len(self.raw), -1))

    @cached_property
    def _middle(self) -> np.ndarray:
        """Borders and burnt-in text stay whatever is shown, so they are left out."""
        return unit(self.cells[:, 3:-3:2, 4:-4].reshape(len(self.raw), -1)).T

    @property
    def _edge_cells(self) -> int:
        return int(self.mask.sum() - self.mask[1:-1, 1:-1].sum())

    def _standardise(self, cells: np.ndarray) -> np.ndarray:
        return (cells - self.standard[0]) / self.standard[1]


def unit(vectors: np.ndarray) -> np.ndarray:
    """Normalised along the first axis."""
    return vectors / (np.linalg.norm(vectors, axis=0) + 1e-12)


def slide(values: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """The cross-correlation over the kernel's axes, which are the last ones, wherever it fits."""
    windows = sliding_window_view(values, kernel.shape, tuple(range(-kernel.ndim, 0)))
    return np.tensordot(windows, kernel, kernel.ndim)
