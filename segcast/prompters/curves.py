"""Follows a curve along the edge or the ridge that it was drawn on. Lengths are in pixels of the sdf's grid."""

from dataclasses import dataclass

import numpy as np

from segcast.prompters import lines
from segcast.prompters.edges import MAX_HALF_PX
from segcast.prompters.traces import Trace, smoother

SIGMAS, SHARPER = (5.0, 8.0, 13.0, 21.0), np.radians(15)
"""On each frame, the change from the drawing is smoothed over the fewest of these points with which no turn is this
much sharper than the drawing's sharpest. So no spike can grow."""
GAIN = 0.3
"""The share of the way to its edge that a point goes on each frame. With more, it leaps to a neighbouring ridge."""


@dataclass(frozen=True, eq=False)
class Curve:
    drawn: np.ndarray
    trace: Trace

    @classmethod
    def of(cls, grey: np.ndarray, line: np.ndarray) -> "Curve":
        return cls(line, Trace.of(grey, line, lines.normals_of(line), MAX_HALF_PX))

    def snap(self, grey: np.ndarray | None, line: np.ndarray) -> np.ndarray:
        """The drawn line with a smooth change, so that it keeps its own corners and can grow no others."""
        line = lines.resample(line, len(self.drawn))
        if grey is not None:
            moves, weights = self.trace.search(grey, line, normals := lines.normals_of(line))
            line = line + normals * (GAIN * weights * moves)[:, None]
        change, allowed = line - self.drawn, _sharpest_turn(self.drawn) + SHARPER
        for sigma in SIGMAS:
            smooth = (matrix := smoother(len(line), sigma)) @ change
            if _sharpest_turn(line := self.drawn + smooth + matrix @ (change - smooth)) < allowed:
                break
        return line


def _sharpest_turn(line: np.ndarray) -> float:
    """In radians, within four points."""
    angles = np.unwrap(np.arctan2(*np.diff(line, axis=0).T))
    return float(abs(angles[4:] - angles[:-4]).max())
