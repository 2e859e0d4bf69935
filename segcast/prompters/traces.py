"""Keeps an open line on the edge or the ridge that it was drawn along, by a search of the whole line at once.

A profile is the brightness along the normal at one point. Speckle makes each one a poor witness, so the line takes the
path of moves that fits the drawing's profiles best, with a cost on each step between neighbours (Viterbi, 1967).
Lengths are in pixels of the sdf's grid.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from segcast.prompters.anchors import peak_offset
from segcast.prompters.edges import FAINT_LEVELS, HALF_WIDTH, MAX_SHIFT, correlations, normalised, profiles

STRIDE = 3
"""The search has a node for this many points."""
STEP_COST = 0.1
"""The correlation that a node must gain to move one sample more than its neighbour. It grows with the square."""
MOVE_COST = 0.004
"""Likewise for each sample that it moves at all, so that of two edges that look alike it keeps to the nearer."""
NODE_SIGMA, LIKENESS_SIGMA, DRAWN_SIGMA = 1.5, 8.0, 12.0
"""In points: how far profiles are averaged along the line for the search, to judge its result, and in the drawing."""
CORRELATION_RAMP = (0.6, 0.85)
"""A point's weight rises from 0 to 1 over these correlations with the drawing's profile."""


@dataclass(frozen=True, eq=False)
class Trace:
    """What lay across a line when it was drawn."""

    profiles: np.ndarray
    """(P, 2 HALF_WIDTH + 1), each with zero mean and unit norm."""
    weights: np.ndarray
    """(P,), up to 1: how far each stands out from the speckle."""
    step_px: float

    @classmethod
    def of(cls, grey: np.ndarray, line: np.ndarray, normals: np.ndarray, half_px: float) -> "Trace":
        seen = profiles(grey, line, normals, half_px / HALF_WIDTH)[:, MAX_SHIFT:-MAX_SHIFT]
        drawn = _along(seen, DRAWN_SIGMA)
        rise, speckle = np.ptp(drawn, axis=1), np.median((seen - drawn).std(1))
        return cls(normalised(drawn), rise**4 / (rise**4 + (FAINT_LEVELS + speckle) ** 4), half_px / HALF_WIDTH)

    def search(self, grey: np.ndarray, line: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's move along its normal, and up to 1, how surely that puts it on its edge."""
        nodes = np.linspace(0, len(line) - 1, len(line) // STRIDE).round().astype(int)
        seen = _along(profiles(grey, line, normals, self.step_px), NODE_SIGMA)[nodes]
        shifts = _best_path(correlations(seen, self.profiles[nodes]) * self.weights[nodes, None])
        moves = np.interp(np.arange(len(line)), nodes, shifts) * self.step_px
        # The path has also bent towards the speckle, which would flatter it.
        there = line + normals * (smoother(len(line), LIKENESS_SIGMA) @ moves)[:, None]
        found = _along(profiles(grey, there, normals, self.step_px)[:, MAX_SHIFT:-MAX_SHIFT], LIKENESS_SIGMA)
        return moves, self.weights * np.interp((normalised(found) * self.profiles).sum(1), CORRELATION_RAMP, (0, 1))


def _best_path(scores: np.ndarray) -> np.ndarray:
    """For scores (nodes, shifts): each node's shift from the middle one, to a fraction of a sample."""
    shifts = np.arange(scores.shape[1] - 2) - (MAX_SHIFT - 1)
    gains, steps = scores[:, 1:-1] - MOVE_COST * abs(shifts), STEP_COST * (shifts - shifts[:, None]) ** 2
    totals = gains.copy()
    for node in range(1, len(totals)):
        totals[node] += (totals[node - 1] - steps).max(1)
    path = [totals[-1].argmax()]
    for earlier in totals[-2::-1]:
        path.append((earlier - steps[path[-1]]).argmax())
    best, nodes = np.array(path[::-1]), np.arange(len(scores))
    return shifts[best] + peak_offset(*(scores[nodes, best + side] for side in range(3)))


def smoother(count: int, sigma: float, weights: np.ndarray | None = None) -> np.ndarray:
    """The matrix that fits a straight line around each of a line's values, so that a slope holds up to its ends."""
    if weights is None:
        return _plain_smoother(count, sigma)
    offsets = np.arange(count) - np.arange(count)[:, None]
    near = np.exp(-0.5 * (offsets / sigma) ** 2) * (weights + 1e-6)
    near *= (near * offsets**2).sum(1, keepdims=True) - offsets * (near * offsets).sum(1, keepdims=True)
    return near / near.sum(1, keepdims=True)


@cache
def _plain_smoother(count: int, sigma: float) -> np.ndarray:
    return smoother(count, sigma, np.ones(count))


def _along(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (1, 2 * int(3 * sigma) + 1), 0, sigmaY=sigma)
