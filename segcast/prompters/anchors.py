"""Finds a marked point again by the patch of picture around it, which undoes the drift of flow.

Lengths are in pixels of the sdf's grid.
"""

from dataclasses import dataclass

import cv2
import numpy as np

HALF_PX, REACH_PX = 20, 6
"""Half the side of the patch, and how far from flow's guess it is looked for."""
BLUR_PX = 2.5
"""Patches are blurred, so that speckle which is renewed weighs less than the structure that lasts."""
DISTANCE_COST = 0.003
"""The correlation that a match must gain for each pixel from the guess. Along a plain edge, flow then has the say."""
PULL_RAMP, SAME_RAMP = (0.3, 0.6), (0.85, 0.95)
"""Over these correlations, the share of the way that a point is moved to its match rises from 0 to 1: for a landmark,
and for a point that lies on no feature of its own."""
RENEWAL, DRAWN_SHARE = 0.1, 0.6
"""A followed patch is renewed by this share on each frame, and the drawn patch is this share of what comes in."""


@dataclass(frozen=True, eq=False)
class Anchor:
    patch: np.ndarray

    @classmethod
    def at(cls, grey: np.ndarray, point: np.ndarray) -> "Anchor":
        return cls(_around(grey, point, HALF_PX))

    def near(self, grey: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, float]:
        """Where the point is, and the correlation there."""
        shift, correlation = self._match(grey, guess)
        return guess + shift * np.interp(correlation, PULL_RAMP, (0, 1)), correlation

    def recognised(self, grey: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """The guess, unless the very same tissue is near it. Along a wall, other tissue looks much the same."""
        shift, correlation = self._match(grey, guess)
        return guess + shift * np.interp(correlation, SAME_RAMP, (0, 1))

    def _match(self, grey: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, float]:
        scores = cv2.matchTemplate(_around(grey, guess, HALF_PX + REACH_PX), self.patch, cv2.TM_CCOEFF_NORMED)
        offsets = np.arange(-REACH_PX, REACH_PX + 1)
        worth = scores - DISTANCE_COST * np.hypot(offsets, offsets[:, None])
        row, column = np.add(np.unravel_index(worth[1:-1, 1:-1].argmax(), (2 * REACH_PX - 1,) * 2), 1)
        lines = scores[row, column - 1 : column + 2], scores[row - 1 : row + 2, column]
        return offsets[[column, row]] + [peak_offset(*line) for line in lines], float(scores[row, column])

    def refreshed(self, grey: np.ndarray, point: np.ndarray, drawn: "Anchor") -> "Anchor":
        """A running mean, which evens out speckle and follows a slow change of look. The drawing keeps a share."""
        now = (1 - DRAWN_SHARE) * _around(grey, point, HALF_PX) + DRAWN_SHARE * drawn.patch
        return Anchor(self.patch + RENEWAL * (now - self.patch))


def peak_offset(before: np.ndarray, peak: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Where a parabola through three neighbouring scores peaks, in steps from the middle one."""
    return np.clip((after - before) / (2 * np.maximum(2 * peak - before - after, 1e-6)), -0.5, 0.5)


def _around(grey: np.ndarray, point: np.ndarray, half_px: int) -> np.ndarray:
    rim = round(3 * BLUR_PX)
    part = cv2.getRectSubPix(grey, (2 * (half_px + rim) + 1,) * 2, point.tolist(), patchType=cv2.CV_32F)
    return cv2.GaussianBlur(part, (0, 0), BLUR_PX)[rim:-rim, rim:-rim]
