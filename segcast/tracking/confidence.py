"""How far a mask can be believed: an estimate of its Dice with the thing that was marked.

Flow and SAM agree on anything once flow has prompted SAM, so their agreement is no part of it. The evidence comes from
the templates, the student's head with no prior, and SAM with no prompt.
"""

import numpy as np

from segcast.tracking.track import Track

FLOOR = 0.1
"""Below this confidence, which estimates a Dice, the mask shows almost nothing of the object. It is then lost."""
HALF_LIFE_S = 10.0
"""The confidence halves in this time if the model does not confirm the mask."""

# Each is some values of one piece of evidence, and the factors that they put on the confidence.
SIMILARITY = (0.38, 0.62), (0, 1)
"""Cosines. Targets in view stay above 0.45, and what they fade into falls below 0.4. Only this can lose an object."""
AGREEMENT = (0.5, 0.8, 1), (0.4, 0.65, 1)
"""Dice scores. The student's own masks are rough, so a low one is no proof."""
SIMILARITY_TO_ANNOTATION = (0.4, 0.9), (0.8, 1)
"""Cosines. Objects do change their look, so this costs little."""
PRESENCE = (0, 7), (0.8, 1)
"""SAM's logits. Under 0, SAM's mask is not used at all."""


def quality(similarity_to_annotation: float, presence: float) -> float:
    """How far a measurement is believed."""
    return float(np.interp(similarity_to_annotation, *SIMILARITY_TO_ANNOTATION) * np.interp(presence, *PRESENCE))


def confidence(track: Track) -> float:
    """0 for an object that is lost."""
    if track.sdf is None:
        return 0.0
    evidence = np.interp(track.similarity, *SIMILARITY) * np.interp(track.agreement, *AGREEMENT)
    estimate = float(track.quality * evidence * 0.5 ** (track.age_s / HALF_LIFE_S))
    return estimate if estimate >= FLOOR else 0.0
