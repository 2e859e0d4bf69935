"""What an adapter is fitted to. Gathering it takes no PyTorch."""

from dataclasses import dataclass

import numpy as np

from segcast.engine.sam import Features, Query

MAX_TOKENS = 150_000
"""The most image tokens that are decoded in a fit. It bounds the time if objects are many."""


@dataclass(frozen=True)
class Example:
    """A training example: one object on one encoded picture."""

    features: Features
    query: Query
    truth: np.ndarray | None
    """(S / 4, S / 4) in 0..1: the true mask. Only an augmented view of the annotation has one."""
    previous: np.ndarray
    """(S / 4, S / 4) logits: the prediction on the picture before, moved onto this one."""
