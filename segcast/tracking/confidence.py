"""How far a mask can be believed: an estimate of its Dice with the thing that was marked.

Flow and SAM agree on anything once flow has prompted SAM, so their agreement is no part of it. The witnesses are the
gallery, the student's head with no prior, and SAM with no prompt.
"""

import numpy as np

from segcast.tracking.track import Track

FLOOR = 0.1
"""Below this confidence an object is lost."""
HALF_LIFE_S = 10.0
"""Of the confidence in a mask that no answer has confirmed."""

# Each is a witness's values, and the factors that they put on the confidence.
RESEMBLANCE = (0.38, 0.62), (0, 1)
"""Targets in view stay above 0.45, and what they fade into falls below 0.4. Only this one can reach the floor alone."""
AGREEMENT = (0.5, 0.8, 1), (0.4, 0.65, 1)
FIDELITY = (0.4, 0.9), (0.8, 1)
PRESENCE = (0, 7), (0.8, 1)


def quality(fidelity: float, presence: float) -> float:
    """Of an answer, from its cosine with the annotation and SAM's logit for the object being there."""
    return float(np.interp(fidelity, *FIDELITY) * np.interp(presence, *PRESENCE))


def confidence(track: Track) -> float:
    """0 for an object that is lost."""
    if track.field is None:
        return 0.0
    witnesses = np.interp(track.resemblance, *RESEMBLANCE) * np.interp(track.agreement, *AGREEMENT)
    estimate = float(track.quality * witnesses * 0.5 ** (track.age_s / HALF_LIFE_S))
    return estimate if estimate >= FLOOR else 0.0
