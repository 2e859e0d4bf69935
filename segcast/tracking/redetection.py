"""Where to look for a lost object, and how to tell it from a look-alike."""

import cv2
import numpy as np

from segcast.prompters.geometry import Size, Window, resize, sdf_of
from segcast.tracking.student import View
from segcast.tracking.track import Track

SAME_THING = 0.4
"""A match this good with something that stood beside the object, and clearly better than with it, is that thing."""
CLEARLY = 0.15
"""Near a look-alike, or where one has been followed to, the match with the object must be the clearly better one."""


def likeliest(track: Track, view: View, grid: Size) -> Window:
    """The box of the object's last size, on the field grid, whose content is most like it."""
    assert track.gallery is not None
    scores = track.gallery.likelihood(view)
    if track.rival is not None:
        scores[resize(track.rival, scores.shape) > -8] = scores.min()
    *_, width, height = Window.around(track.gallery.proven[-1].mask)
    x, y = cv2.minMaxLoc(cv2.matchTemplate(scores, np.ones((height, width), np.float32), cv2.TM_CCORR))[3]
    return Window(x, y, width, height).scaled(scores.shape, grid)


def without_rivals(field: np.ndarray, track: Track, view: View) -> tuple[np.ndarray, np.ndarray | None]:
    """Splits what is offered for an object into what can be the object, and the track's look-alike.

    A part that flow did not lead to is a look-alike if it was in view while the object was, or is where one has been
    followed to. That keeps it one, however much it changes while the object is hidden.
    """
    assert track.gallery is not None
    inside = field > 0
    count, parts = cv2.connectedComponents(inside.view(np.uint8))
    expected = () if track.field is None else np.unique(parts[inside & (track.field > 0)])
    refused, rival = np.zeros_like(inside), track.rival
    for part in (parts == number for number in range(1, count) if number not in expected):
        itself, other = track.gallery.origins(view, part.astype(np.float32))
        followed = track.rival is not None and (track.rival[part] > 0).mean() > 0.5
        suspect = followed or track.gallery.nearer_a_twin(view, part.astype(np.float32))
        if itself < other + CLEARLY if suspect else other > max(itself + CLEARLY, SAME_THING):
            refused |= part
        elif followed:
            rival = None
    if not refused.any():
        return field, rival
    return sdf_of(inside & ~refused), sdf_of(refused if rival is None else refused | (rival > 0))
