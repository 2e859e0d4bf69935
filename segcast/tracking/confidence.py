"""One calibrated score: the likely Dice of a track's best guess. It decides what is published, remembered and lost.

It is a logistic regression on a few witnesses, none of which can overrule the others.
"""

import math
from dataclasses import replace

from segcast.configs.settings import ConfidenceSettings
from segcast.prompters.flow import radius_px
from segcast.tracking.track import Track

LIKE_ANNOTATION, LIKE_TEMPLATES, SAME_SCENE = 0.5, 0.7, 0.6
"""Cosines that a target in plain view seldom falls under. Only a shortfall counts, since more says nothing."""
AS_BRIGHT = 0.7
"""Likewise for the share that it keeps of its step in brightness."""
SURE_PRESENCE = 5.0
"""SAM's presence logit counts for little more beyond this."""


def witnesses(track: Track) -> dict[str, float]:
    """By the names of their weights in the settings. More is better in each.

    A mask that has closed to a slit cannot look like its annotation, so what compares it with that counts for less.
    """
    assert track.sdf is not None
    evidence = track.evidence
    return {
        "annotation": min(0, evidence.to_annotation - LIKE_ANNOTATION) * evidence.resolved,
        "templates": min(0, evidence.to_templates - LIKE_TEMPLATES) * evidence.resolved,
        "scene": min(0, evidence.scene - SAME_SCENE),
        "agreement": evidence.agreement,
        "contrast": evidence.contrast,
        "first_contrast": evidence.first_contrast,
        "brightness": min(0, max(0, evidence.brightness) - AS_BRIGHT) * evidence.resolved,
        "correlation": evidence.correlation,
        "presence": math.tanh(evidence.presence / SURE_PRESENCE),
        "iou": evidence.iou,
        "overlap": evidence.overlap,
        "seconded": (evidence.seconded - 1) * evidence.resolved,
        "flow": -math.log1p(track.error_px / (radius_px(track.sdf) + 0.5)),
    }


def judged(track: Track, settings: ConfidenceSettings) -> Track:
    """The track with its score. It takes more to be found than to stay tracked, so that the state does not flicker."""
    if track.sdf is None:
        return replace(track, score=0.0, lost=True)
    score = track.score  # A landmark has no Dice, and its score comes with its place.
    if track.kind != "landmark":
        logit = settings.bias + sum(getattr(settings, name) * said for name, said in witnesses(track).items())
        score = 0.5 + math.tanh(logit / 2) / 2
    return replace(track, score=score, lost=score < (settings.found_above if track.lost else settings.lost_below))
