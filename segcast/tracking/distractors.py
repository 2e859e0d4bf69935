"""Tells an object from a distractor: something else that SAM offers for it."""

import cv2
import numpy as np

from segcast.prompters.geometry import sdf_of
from segcast.tracking.student import FeaturePyramid
from segcast.tracking.track import Track

SAME_THING = 0.4
"""With this cosine to something that stood beside the object, and clearly less to it, a mask shows that thing."""
CLEARLY = 0.15
"""The lead in cosine that settles which of two things a mask shows."""


def split_distractors(sdf: np.ndarray, track: Track, features: FeaturePyramid) -> tuple[np.ndarray, np.ndarray | None]:
    """Splits a mask that is offered for an object into what can be the object, and the track's new distractor.

    A part that flow did not lead to is a distractor if it was in view beside the object, if one has been followed to
    there, or if it is what the user rejected with Not here.
    """
    templates, inside = track.appearance.templates, sdf > 0
    assert templates is not None
    count, parts = cv2.connectedComponents(inside.view(np.uint8))
    expected = () if track.sdf is None or track.lost else np.unique(parts[inside & (track.sdf > 0)])
    refused, distractor = np.zeros_like(inside), track.distractor
    for part in (parts == number for number in range(1, count) if number not in expected):
        followed = track.distractor is not None and (track.distractor[part] > 0).mean() > 0.5
        shape = part.astype(np.float32)
        if track.rejected is not None:
            look = templates.template(features, shape).prototype
            if followed or look @ track.rejected > look @ templates.accepted[0].prototype:
                refused |= part
                continue
        itself, other = templates.best_matches(features, shape)
        suspect = followed or templates.nearer_a_look_alike(features, shape)
        if itself < other + CLEARLY if suspect else other > max(itself + CLEARLY, SAME_THING):
            refused |= part
        elif followed:
            distractor = None
    if not refused.any():
        return sdf, distractor
    return sdf_of(inside & ~refused), sdf_of(refused if distractor is None else refused | _apart(distractor, refused))


def _apart(distractor: np.ndarray, refused: np.ndarray) -> np.ndarray:
    """The parts that have not just been outlined anew. Flow's outline of the others has drifted."""
    parts = cv2.connectedComponents((distractor > 0).view(np.uint8))[1]
    return (parts > 0) & ~np.isin(parts, np.unique(parts[refused]))
