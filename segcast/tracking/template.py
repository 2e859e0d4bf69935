"""An appearance template: one object on one picture, in the student's coarsest features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from segcast.prompters.geometry import Window

PLAIN = 0.15
"""A prototype has this as one more channel, in deviations. An object that fills the picture has no mean of its own, and
is else compared by noise."""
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
    purity: float
    """Up to 1: how much of a cell it covers, on average over its own area."""

    @cached_property
    def cells(self) -> np.ndarray:
        return self._standardise(self.raw)

    @cached_property
    def prototype(self) -> np.ndarray:
        """(C + 1,): the direction of the object's mean feature (OralSAM, Eq. 2)."""
        mean = np.tensordot(self.raw, self.coverage, 2) / (self.coverage.sum() + 5e-4)
        return unit(np.r_[self._standardise(mean[:, None, None]).ravel(), PLAIN * len(mean) ** 0.5])

    @cached_property
    def mask(self) -> np.ndarray:
        return self.coverage > 0.3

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

    @cached_property
    def _units(self) -> np.ndarray:
        return unit(self.cells.reshape(len(self.raw), -1))

    @cached_property
    def _middle(self) -> np.ndarray:
        """Borders and burnt-in text stay whatever is shown, so they are left out."""
        return unit(self.cells[:, 3:-3:2, 4:-4].reshape(len(self.raw), -1)).T

    def _standardise(self, cells: np.ndarray) -> np.ndarray:
        return (cells - self.standard[0]) / self.standard[1]


def unit(vectors: np.ndarray) -> np.ndarray:
    """Normalised along the first axis."""
    return vectors / (np.linalg.norm(vectors, axis=0) + 1e-12)


def slide(values: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """The cross-correlation over the kernel's axes, which are the last ones, wherever it fits."""
    windows = sliding_window_view(values, kernel.shape, tuple(range(-kernel.ndim, 0)))
    return np.tensordot(windows, kernel, kernel.ndim)
