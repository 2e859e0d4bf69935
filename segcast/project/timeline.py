"""Each object's confidence along a file, and the frame on which a drawing would do the most good."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np

from segcast.project.store import MaskStore
from segcast.wire.requests import Lane

CELLS = 600
"""About a lane's width in screen pixels. A longer file's frames share the cells, and each shows its worst."""
REACH = 30
"""A drawing is taken to mend this many frames to either side, each less than the one before."""
DOUBT_POWER, LEAST_DOUBT = 4, 0.05
"""A frame's doubt is 1 less its confidence, to this power: a middling confidence often goes with a good mask."""
FLAGGED_SHARE = 0.7
"""A flagged mask counts with this share of its confidence, which puts it before all the sound ones."""
LOST_DOUBT = 0.7
"""The doubt of a lost frame, which is under 1 because the object has often really gone."""


def lanes(store: MaskStore, frames: range) -> tuple[Lane, ...]:
    found = []
    for label in sorted(store.drawings.registry.serials):
        values, drawn, absent = _along(store, label, frames)
        values[[at - frames.start for at in absent if at in frames]] = 0
        starts = np.unique(np.arange(CELLS) * len(values) // CELLS)
        cells, flagged = (
            np.fmin.reduceat(values, starts),
            np.logical_or.reduceat(_flagged(store, label, frames), starts),
        )
        shown = tuple(None if np.isnan(cell) else round(cell, 2) for cell in cells.tolist())
        name = store.drawings.registry.name(label)
        found.append(Lane(label, name, tuple(drawn), tuple(absent), shown, tuple(np.flatnonzero(flagged).tolist())))
    return tuple(found)


def most_doubtful(store: MaskStore, frames: range, besides: Collection[int] = ()) -> int | None:
    """Frames that the user has looked at count as drawn. None if no other frame has a mask."""
    best: list[tuple[float, int]] = []
    for label in store.drawings.registry.serials:
        values, *marked = _along(store, label, frames)
        drawn, absent, seen = ({at - frames.start for at in keys if at in frames} for keys in (*marked, besides))
        for before, after in pairwise(sorted({-1, *drawn, len(frames)})):
            # If the object was followed right up to a Not here, its mask went astray somewhere on the way.
            way = values[before + 1 : after]
            if len(way) and before in drawn - absent and after in absent and way[-1]:
                way *= np.linspace(1, 0.1, len(way))
            elif len(way) and after in drawn - absent and before in absent and way[0]:
                way *= np.linspace(0.1, 1, len(way))
        values[_flagged(store, label, frames)] *= FLAGGED_SHARE
        doubts = _doubts(values, [*absent, *seen])
        for before, after in pairwise(sorted({-1, *drawn, *seen, len(frames)})):
            if (stretch := doubts[before + 1 : after]).any():
                gains = np.convolve(stretch, np.bartlett(2 * REACH + 1))[REACH:-REACH] * (stretch > 0)
                best.append((gains.max(), frames.start + before + 1 + int(gains.argmax())))
    return max(best)[1] if best else None


def _along(store: MaskStore, label: int, frames: range) -> tuple[np.ndarray, list[int], list[int]]:
    """An object's confidences, the positions that a person drew it on, and those of them that are a Not here."""
    drawings, serial = store.drawings, store.drawings.registry.serials[label]
    values, own = (
        store.confidences(serial, frames),
        {at: drawings.frames[at][serial] for at in drawings.positions(label)},
    )
    for position in filter(frames.__contains__, own):
        values[position - frames.start] = 1 if own[position].score is None else own[position].score
    return values, [at for at in own if own[at].score is None], [at for at in own if own[at].not_here]


def _flagged(store: MaskStore, label: int, frames: range) -> np.ndarray:
    return np.isin(frames, [*store.flagged[store.drawings.registry.serials[label]]])


def _doubts(confidences: np.ndarray, checked: list[int]) -> np.ndarray:
    """A lost stretch is in no doubt once the user has let one of its frames stand."""
    lost = confidences == 0
    doubts = np.nan_to_num(np.where(lost, LOST_DOUBT, np.maximum(1 - confidences, LEAST_DOUBT)))
    stretches = np.cumsum(~lost & ~np.isin(range(len(lost)), checked))
    doubts[lost & np.isin(stretches, stretches[checked])] = LEAST_DOUBT
    return doubts**DOUBT_POWER
