"""Fits the confidence's weights: a logistic regression of the best guess's Dice on its witnesses."""

import numpy as np

from benchmarks.records import Record, grouped

RIDGE = 0.01
"""The penalty on the weight of a witness of unit variance. Frames of one clip are far from independent."""
TYPICAL_GAP = 0.1
"""A record that is farther off than this counts less, so that the confidence is the typical Dice and not the mean."""


def fit(records: list[Record]) -> dict[str, float]:
    """A trial's length does not matter. No witness gets a weight against its own sense."""
    trials = grouped((one for one in records if one.witnesses), "suite", "clip", "kind").values()
    rows, counts = [one for trial in trials for one in trial], np.array([1 / len(t) for t in trials for _ in t])
    dices, names = np.array([one.guess_dice * one.present for one in rows]), [*rows[0].witnesses]
    weights = dict.fromkeys(["bias", *names], 0.0)
    while True:
        said = np.array([[1, *(one.witnesses[name] for name in names)] for one in rows])
        bias, *found = regression(said, dices, counts).round(2).tolist()
        if min(found, default=0) >= 0:
            return weights | {"bias": bias} | dict(zip(names, found, strict=True))
        del names[np.argmin(found)]


def regression(said: np.ndarray, dices: np.ndarray, counts: np.ndarray, typical_gap: float = TYPICAL_GAP) -> np.ndarray:
    """By Newton's method, with the records reweighted at each step. With a `typical_gap` of 1, it fits their mean."""
    weights, penalty = (
        np.zeros(said.shape[1]),
        np.diag(RIDGE * said.var(0) + 1e-3 * (said.var(0) < 1e-9) * (np.arange(said.shape[1]) > 0)),
    )
    for _ in range(20):
        scores = 1 / (1 + np.exp(-said @ weights))
        shares = counts / np.maximum(abs(dices - scores), typical_gap) ** 0.5
        shares /= shares.sum()
        curvature = said.T * (shares * scores * (1 - scores)) @ said + penalty
        weights += np.linalg.solve(curvature, said.T @ (shares * (dices - scores)) - penalty @ weights)
    return weights
