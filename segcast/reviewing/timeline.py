"""Each object's confidence along a file, and the frame on which a drawing would do the most good."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

from segcast.marking.drawings import Drawings
from segcast.wire.requests import Lane

CELLS = 600
"""A longer file's frames share the cells of a lane, each of which shows its worst."""
SUGGESTED_AMONG = 200
"""Candidates between two drawings."""
LEAST_DOUBT = 0.05
"""Of any tracked frame. Where all looks well, the longest stretch with no drawing comes first."""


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
        for label in sorted(drawings.roster.serials):
            values, keys = self._along(drawings, label, frames), drawings.positions(label)
            cells = np.fmin.reduceat(values, np.unique(np.arange(CELLS) * len(values) // CELLS))
            absent = tuple(key for key in keys if not drawings.on(key)[label].mask.area())
            shown = tuple(None if np.isnan(cell) else round(cell, 2) for cell in cells.tolist())
            lanes.append(Lane(label, drawings.roster.name(label), tuple(keys), absent, shown))
        return tuple(lanes)

    def most_doubtful(self, drawings: Drawings, frames: range, besides: Collection[int] = ()) -> int | None:
        """Frames that the user has looked at count as drawn. None if no other frame has a result."""
        best: list[tuple[float, int]] = []
        for label in drawings.roster.serials:
            confidences = self._along(drawings, label, frames)
            keys = {key - frames.start for key in (*drawings.positions(label), *besides) if key in frames}
            for before, after in pairwise(sorted({-1, *keys, len(frames)})):
                gains = _gains(confidences[before + 1 : after], before in keys, after in keys)
                best += [(gain, frames.start + before + 1 + at) for at, gain in gains.items()]
        return max(best)[1] if best else None

    def _along(self, drawings: Drawings, label: int, frames: range) -> np.ndarray:
        known = self._confidences.get(drawings.roster.serials[label], np.empty(0, np.float32))
        values = _padded(known[frames.start : frames.stop], len(frames))
        values[[key - frames.start for key in drawings.positions(label) if key in frames]] = 1
        return values


def _gains(confidences: np.ndarray, drawn_before: bool, drawn_after: bool) -> dict[int, float]:
    """The doubt that a drawing on each frame of a stretch would lift. Its say falls towards the drawings around it."""
    doubts, places = np.nan_to_num(np.maximum(1 - confidences, LEAST_DOUBT)), np.arange(len(confidences))
    seen, length = np.flatnonzero(doubts), len(confidences)
    gains = {}
    for at in seen[:: 1 + len(seen) // SUGGESTED_AMONG].tolist():
        left, right = -1 if drawn_before else at - length, length if drawn_after else at + length
        gains[at] = float(doubts @ np.interp(places, (left, at, right), (0, 1, 0)))
    return gains


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    return np.pad(values, (0, length - len(values)), constant_values=np.nan)
