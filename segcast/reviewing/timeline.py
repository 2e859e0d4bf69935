"""Each object's confidence along a file, and the frame on which a drawing would do the most good."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

from segcast.project.drawings import Drawings
from segcast.wire.requests import Lane

CELLS = 600
"""A longer file's frames share the cells of a lane, each of which shows its worst."""
REACH = 30
"""The frames to either side that a drawing is taken to mend, less with each."""
DOUBT_POWER, LEAST_DOUBT = 4, 0.05
"""A middling confidence often goes with a good mask, and a low one seldom. So the worst frames count far more."""
LOST_DOUBT = 0.7
"""An object is often lost because it has gone."""


class Timeline:
    def __init__(self) -> None:
        self._confidences: dict[int, np.ndarray] = {}
        """By serial and then position. NaN where the object has no result."""

    def note(self, serial: int, position: int, confidence: float | None) -> None:
        known = self._confidences.get(serial, np.empty(0, np.float32))
        if position >= len(known):
            known = self._confidences[serial] = _padded(known, 2 * position + 1)
        known[position] = np.nan if confidence is None else confidence

    def lanes(self, drawings: Drawings, frames: range) -> tuple[Lane, ...]:
        lanes = []
        for label in sorted(drawings.registry.serials):
            values, keys = self._along(drawings, label, frames), drawings.positions(label)
            cells = np.fmin.reduceat(values, np.unique(np.arange(CELLS) * len(values) // CELLS))
            shown = tuple(None if np.isnan(cell) else round(cell, 2) for cell in cells.tolist())
            lanes.append(Lane(label, drawings.registry.name(label), tuple(keys), _absent(drawings, label), shown))
        return tuple(lanes)

    def most_doubtful(self, drawings: Drawings, frames: range, besides: Collection[int] = ()) -> int | None:
        """Frames that the user has looked at count as drawn. None if no other frame has a result."""
        best: list[tuple[float, int]] = []
        for label in drawings.registry.serials:
            absent = [key - frames.start for key in (*_absent(drawings, label), *besides) if key in frames]
            doubts = _doubts(self._along(drawings, label, frames), absent)
            keys = {key - frames.start for key in (*drawings.positions(label), *besides) if key in frames}
            for before, after in pairwise(sorted({-1, *keys, len(frames)})):
                if (stretch := doubts[before + 1 : after]).any():
                    gains = np.convolve(stretch, np.bartlett(2 * REACH + 1))[REACH:-REACH] * (stretch > 0)
                    best.append((gains.max(), frames.start + before + 1 + int(gains.argmax())))
        return max(best)[1] if best else None

    def _along(self, drawings: Drawings, label: int, frames: range) -> np.ndarray:
        known = self._confidences.get(drawings.registry.serials[label], np.empty(0, np.float32))
        values = _padded(known[frames.start : frames.stop], len(frames))
        values[[key - frames.start for key in drawings.positions(label) if key in frames]] = 1
        return values


def _absent(drawings: Drawings, label: int) -> tuple[int, ...]:
    return tuple(key for key in drawings.positions(label) if not drawings.on(key)[label].mask.area())


def _doubts(confidences: np.ndarray, checked: list[int]) -> np.ndarray:
    """A lost stretch is in no doubt once the user has let one of its frames stand."""
    lost = confidences == 0
    doubts = np.nan_to_num(np.where(lost, LOST_DOUBT, np.maximum(1 - confidences, LEAST_DOUBT)))
    stretches = np.cumsum(~lost & ~np.isin(range(len(lost)), checked))
    doubts[lost & np.isin(stretches, stretches[checked])] = LEAST_DOUBT
    return doubts**DOUBT_POWER


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    return np.pad(values, (0, length - len(values)), constant_values=np.nan)
