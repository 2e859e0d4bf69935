"""Chooses the cells that memory attention works on: all those near the object, and every fourth one elsewhere.

TinySAM 2 (arXiv:2605.18013) found that most memory tokens add little. Here a cell that is left out is stood in for
by the nearest that is kept, whose weight in attention grows accordingly.
"""

from typing import NamedTuple

import cv2
import numpy as np

from segcast.engine.arrays import Array

INSIDE = 0.5
"""A cell inside the object counts as this share as far from the outline."""


class Cells(NamedTuple):
    kept: np.ndarray
    """(K, 3): each one's row and column, and the logarithm of the number of cells that it stands for."""
    stand_ins: np.ndarray
    """(G * G, 2): for every cell, its stand-in's place among those, as two digits to the base G. Half precision would
    not hold one number."""


def count_of(share: float, grid: int) -> int:
    return round(share * grid * grid)


def cells_near(coverage: np.ndarray, count: int) -> Cells:
    """`coverage` (G, G) is the object's share of each cell."""
    inside, grid = np.uint8(coverage >= min(0.25, coverage.max())), len(coverage)
    depth, distance = (cv2.distanceTransform(side, cv2.DIST_L2, 3).clip(0, grid) for side in (inside, 1 - inside))
    remoteness = INSIDE * depth + distance
    remoteness[::2, ::2] = -1
    left_out = np.ones(grid * grid, np.uint8)
    left_out[np.argsort(remoteness, None, kind="stable")[:count]] = 0
    _, nearest = cv2.distanceTransformWithLabels(
        left_out.reshape(grid, grid), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    stand_ins = nearest.ravel() - 1
    kept = np.c_[*np.divmod(np.flatnonzero(left_out == 0), grid), np.log(np.bincount(stand_ins))]
    return Cells(kept, np.c_[np.divmod(stand_ins, grid)])


def index_of(digits: Array, grid: int) -> Array:
    """Of tensors (..., 2 or more) that start with a row and a column."""
    return digits[..., 0].long() * grid + digits[..., 1].long()
