"""Turns what a user marked on a picture into masks. SAM draws those of boxes and clicks."""

from collections.abc import Sequence

import numpy as np

from segcast import labels, limits
from segcast.engine.sam import Features, Query, Sam
from segcast.errors import InputError
from segcast.marking.roster import Roster
from segcast.modes.track.fusion import without_specks
from segcast.prompters import lines
from segcast.prompters.geometry import Window, resize
from segcast.prompters.self_prompts import BOTTOM_RIGHT, INSIDE, OUTSIDE, PADDING, TOP_LEFT, crop_around
from segcast.tracking.picture import Picture
from segcast.wire import Mark, Remove

Annotation = np.ndarray | Mark | Remove | Sequence[Mark | Remove]

MAX_CLICKS = 64
ZOOM_TIMES = 1.6
"""The second look is this many times the first mask's size."""


class Canvas:
    """A picture that is being marked. The whole of it is encoded once, however often the marks change."""

    def __init__(self, sam: Sam, picture: Picture) -> None:
        self.picture, self._sam = picture, sam
        self._whole: Features | None = None

    def read(self, annotation: Annotation, roster: Roster) -> tuple[dict[int, np.ndarray], Roster]:
        """Each marked object's mask, and the roster as the annotation leaves it."""
        masks: dict[int, np.ndarray] = {}
        if not isinstance(annotation, Mark | Remove | Sequence):
            image = labels.normalised(np.asarray(annotation))
            labels.check_fit(image, self.picture.size)
            masks, roster, annotation = labels.masks(image), roster.including(dict.fromkeys(labels.ids(image)), ()), ()
        for mark in [annotation] if isinstance(annotation, Mark | Remove) else annotation:
            if isinstance(mark, Remove):
                roster.check_has(mark.id)
                masks.pop(mark.id, None)
                roster = roster.without([mark.id])
            elif isinstance(mark, Mark):
                limits.check_count(len(masks))
                label = roster.free_id() if mark.id is None else mark.id
                masks[label], roster = (
                    self._checked(label, mark),
                    roster.including({label: mark.name}, [label] if mark.curve else []),
                )
            else:
                raise InputError(f"an annotation is a label image, Marks or Removes, not {type(mark).__name__}")
        limits.check_count(len(roster.serials))
        return masks, roster

    def _checked(self, label: int, mark: Mark) -> np.ndarray:
        if not 1 <= label <= limits.MAX_ID:
            raise InputError(f"object id {label} is outside 1 to {limits.MAX_ID}")
        if not (mask := self.draw(mark)).any():
            raise InputError(f"the mark for object {label} gives an empty mask")
        return mask

    def draw(self, mark: Mark, quick: bool = False) -> np.ndarray:
        """(H, W) bool. SAM finds the object in the whole picture, then, unless `quick`, outlines it on a crop."""
        size, whole = self.picture.size, Window.whole(self.picture.size)
        if mark.mask:
            if mark.mask.size != size:
                raise InputError(
                    f"the mask is {mark.mask.size[1]}x{mark.mask.size[0]}, but the frame is {size[1]}x{size[0]}"
                )
            return mark.mask.decode()
        if mark.curve:
            if len(mark.curve) < 2 or not (abs(np.array(mark.curve)) <= 2 * limits.MAX_SIDE_PX).all():
                raise InputError("a curve needs two or more points, in or near the frame")
            return lines.band(np.array(mark.curve), size)
        points = _points(mark, size)
        self._whole = self._whole or self._encode(whole)
        rough = self._logits(self._whole, points, whole, None)
        wanted = rough > 0
        wanted[points[:, 1].round().astype(int), points[:, 0].round().astype(int)] = True
        window = whole if quick else crop_around(Window.around(wanted), size, ZOOM_TIMES)
        logits = rough if window == whole else self._logits(self._encode(window), points, window, rough[window.slices])
        mask, clicked = np.zeros(size, bool), np.zeros(size, bool)
        for x, y in mark.inside:
            clicked[round(y), round(x)] = True
        mask[window.slices] = logits > 0
        return without_specks(mask, clicked)

    def _encode(self, window: Window) -> Features:
        return self._sam.encode(resize(self.picture.rgb[window.slices], (self._sam.size,) * 2))

    def _logits(self, features: Features, points: np.ndarray, window: Window, hint: np.ndarray | None) -> np.ndarray:
        scaled = np.c_[(points[:, :2] + 0.5 - window[:2]) / window[2:], points[:, 2]]
        hint = None if hint is None else resize(hint, (self._sam.size // 4,) * 2)
        (answer,) = self._sam.segment(features, [Query(np.r_[scaled, [[0, 0, PADDING]]].astype(np.float32), hint)])
        ambiguous = len(points) == 1 and hint is None
        return resize(answer.logits[1 + answer.ious[1:].argmax() if ambiguous else 0], (window.height, window.width))


def _points(mark: Mark, size: tuple[int, int]) -> np.ndarray:
    if not (mark.box or mark.inside):
        raise InputError("a mark needs a mask, a curve, a box or a click inside it")
    clicks = [(*point, INSIDE) for point in mark.inside] + [(*point, OUTSIDE) for point in mark.outside]
    if len(clicks) > MAX_CLICKS:
        raise InputError(f"{len(clicks)} clicks are more than the limit of {MAX_CLICKS}")
    last = np.array(size[::-1]) - 1
    for x, y, _ in clicks:
        if not (0 <= x <= last[0] and 0 <= y <= last[1]):
            raise InputError(f"the click at ({x}, {y}) is outside the {size[1]}x{size[0]} frame")
    if not mark.box:
        return np.array(clicks, float)
    corners = np.clip(np.sort(np.reshape(mark.box, (2, 2)), 0), 0, last)
    if not (corners[1] > corners[0]).all():
        raise InputError(f"the box {mark.box} covers nothing of the {size[1]}x{size[0]} frame")
    return np.array([(*corners[0], TOP_LEFT), (*corners[1], BOTTOM_RIGHT), *clicks], float)
