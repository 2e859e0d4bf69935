"""Where to look for a lost object, and how to tell it from a distractor."""

import cv2
import numpy as np

from segcast.prompters.geometry import Size, Window, resize, sdf_of
from segcast.tracking.student import FeaturePyramid
from segcast.tracking.track import Track

SAME_THING = 0.4
"""With this cosine to something that stood beside the object, and clearly less to it, a mask shows that thing."""
CLEARLY = 0.15
"""The lead in cosine that settles which of two things a mask shows."""


def likeliest_window(track: Track, features: FeaturePyramid, grid: Size) -> Window:
    """The box of the object's last size, on the sdf's grid, whose content is most like it."""
    templates = track.appearance.templates
    assert templates is not None
    scores = templates.likelihood(features)
    if track.distractor is not None:
        scores[resize(track.distractor, scores.shape) > -8] = scores.min()
    *_, width, height = Window.around(templates.accepted[-1].mask)
    x, y = cv2.minMaxLoc(cv2.matchTemplate(scores, np.ones((height, width), np.float32), cv2.TM_CCORR))[3]
    return Window(x, y, width, height).scaled(scores.shape, grid)


def split_distractors(sdf: np.ndarray, track: Track, features: FeaturePyramid) -> tuple[np.ndarray, np.ndarray | None]:
    """Splits a mask that is offered for an object into what can be the object, and the track's new distractor.

    A part that flow did not lead to is a distractor if it was in view beside the object, if one has been followed to
    there, or if it is what the user rejected with Not here.
    """
    templates, inside = track.appearance.templates, sdf > 0
    assert templates is not None
    count, parts = cv2.connectedComponents(inside.view(np.uint8))
    expected = () if track.sdf is None else np.unique(parts[inside & (track.sdf > 0)])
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
    return sdf_of(inside & ~refused), sdf_of(refused if distractor is None else refused | (distractor > 0))
