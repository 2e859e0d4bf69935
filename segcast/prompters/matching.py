"""Compares the feature maps of two pictures of different patients. A map is (h, w, C), with a unit vector in each cell.

A match is *cycle consistent* if matching back leads to where it started, as in CycleSelect (CycleSAM, section 2.1).
"""

from collections.abc import Sequence

import cv2
import numpy as np

from segcast.prompters.geometry import pixel_grid

CYCLE_PENALTY = 0.1
"""The cosine that a match loses if it is not cycle consistent."""
PEAK_CELLS = 2
"""A peak is the centre of the heat within this distance of the hottest cell."""
SHARPNESS, RIDGE = 4.0, 1.0
"""The kernel is exp(SHARPNESS (cosine - 1)), and RIDGE is its penalty. Halving or doubling either changes little."""
FAR_STRIDE = 2
"""Away from the object, only every second row and column is learnt from, with the weight of those left out."""


def unit(features: np.ndarray) -> np.ndarray:
    return features / (np.linalg.norm(features, axis=-1, keepdims=True) + 1e-9)


def cells(features: np.ndarray) -> np.ndarray:
    return features.reshape(-1, features.shape[2])


def matches(reference: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each cell of a reference: its cosine with its nearest in another picture, and whether that match is cycle
    consistent, to within a cell."""
    cosines, grid = cells(reference) @ cells(features).T, cells(pixel_grid(reference.shape[:2]))
    return cosines.max(1), abs(grid[cosines.argmax(0)[cosines.argmax(1)]] - grid).max(1) <= 1


def likeness(reference: np.ndarray, features: np.ndarray) -> float:
    cosines, consistent = matches(reference, features)
    return float(np.mean(cosines - CYCLE_PENALTY * ~consistent))


def covering(
    pictures: Sequence[np.ndarray], weights: np.ndarray, count: int, known: Sequence[np.ndarray] = ()
) -> list[int]:
    """Chooses the pictures that, with those already `known`, give the most cells of all a cycle consistent match.

    This is greedy facility location. Each picture counts by its weight.
    """

    def cover_of(reference: np.ndarray) -> np.ndarray:
        return np.array([np.multiply(*matches(picture, reference)) for picture in pictures], np.float16)

    covers, chosen = [*map(cover_of, pictures)], list[int]()
    covered = np.max([np.zeros_like(covers[0]), *map(cover_of, known)], 0)
    for _ in range(min(count, len(pictures))):
        gains = {
            k: np.maximum(cover, covered).mean(1, np.float32) @ weights
            for k, cover in enumerate(covers)
            if k not in chosen
        }
        chosen.append(max(gains, key=gains.__getitem__))
        covered = np.maximum(covered, covers[chosen[-1]])
    return chosen


class KernelHead:
    """Kernel ridge regression from a cell's features to heat maps (h, w, K), each of which peaks at 1."""

    def __init__(self, features: Sequence[np.ndarray], heat: Sequence[np.ndarray]) -> None:
        sparse = np.zeros(heat[0].shape[:2], bool)
        sparse[::FAR_STRIDE, ::FAR_STRIDE] = True
        near = np.stack([cv2.dilate(np.uint8(maps.max(2) > 0.05), np.ones((5, 5))) > 0 for maps in heat])
        kept = near | sparse
        self._cells = np.stack(features)[kept]
        penalties = np.where(near[kept], RIDGE, RIDGE / FAR_STRIDE**2).astype(np.float32)
        self._weights = np.linalg.solve(self._kernel(self._cells) + np.diag(penalties), np.stack(heat)[kept])

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return (self._kernel(cells(features)) @ self._weights).reshape(*features.shape[:2], -1)

    def _kernel(self, others: np.ndarray) -> np.ndarray:
        return np.exp(SHARPNESS * (others @ self._cells.T - 1))


def heat_of(points: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    """(h, w, P): a Gaussian of one cell around each of the points (P, 2), which are x and y in cells."""
    return np.exp(-((pixel_grid((grid[0], grid[1]))[:, :, None] - np.float32(points)) ** 2).sum(3) / 2)


def peaks(heat: np.ndarray) -> np.ndarray:
    """(P, 2): where each of the maps (h, w, P) peaks, between the cells."""
    grid, values = cells(pixel_grid((heat.shape[0], heat.shape[1]))), cells(heat)
    around = abs(grid[values.argmax(0)] - grid[:, None]).max(2) <= PEAK_CELLS
    weights = (values.clip(1e-6) ** 4 * around).astype(float)
    return weights.T @ grid / weights.sum(0)[:, None]
