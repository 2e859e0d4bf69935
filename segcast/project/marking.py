"""Turns what a user marked on a picture into masks. SAM draws those of boxes and clicks."""

from collections.abc import Sequence

import cv2
import numpy as np
from msgspec.structs import replace

from segcast import labels, limits
from segcast.engine.sam import Candidates, Features, Query, Sam
from segcast.errors import InputError
from segcast.modes.track.predictions import without_specks
from segcast.project.candidates import MaskCandidate, best_for_box, ranked, windows_around
from segcast.project.registry import Registry
from segcast.prompters import lines
from segcast.prompters.geometry import Window, resize, sdf_of
from segcast.prompters.self_prompts import BOTTOM_RIGHT, INSIDE, OUTSIDE, PADDING, TOP_LEFT, crop_around
from segcast.tracking.picture import Picture
from segcast.wire import Kind, Mark, Remove, Rle
from segcast.wire.values import checked

Annotation = np.ndarray | Mark | Remove | Sequence[Mark | Remove]

MAX_CLICKS = 64
"""In one mark. The decoder's time grows with their number."""
DAB, SLIVER = 0.12, 0.03
"""As shares of the root of a mask's area: the radius that a click paints where SAM changes nothing, and half the width
of the slivers along the rim that SAM redraws unasked, which are ignored."""
ZOOM_TIMES = 1.6
"""SAM refines a mask on a crop this many times its size, which leaves room for it to grow."""


class Canvas:
    """A picture that is being marked. The whole of it is encoded once, however often the marks change."""

    def __init__(self, sam: Sam, picture: Picture) -> None:
        self.picture, self._sam = picture, sam
        self._whole: Features | None = None
        self._chosen: dict[bytes, list[np.ndarray]] = {}

    def read(self, annotation: Annotation, registry: Registry) -> tuple[dict[int, np.ndarray], Registry]:
        """Each marked object's mask, and the registry as the annotation leaves it."""
        masks: dict[int, np.ndarray] = {}
        if not isinstance(annotation, Mark | Remove | Sequence):
            image = labels.validate_labels(np.asarray(annotation))
            labels.check_fit(image, self.picture.size)
            masks, annotation = labels.masks(image), ()
            registry = registry.including(dict.fromkeys(masks))
        for mark in [annotation] if isinstance(annotation, Mark | Remove) else annotation:
            if isinstance(mark, Remove):
                registry.check_has(mark.id)
                masks.pop(mark.id, None)
                registry = registry.without([mark.id])
            elif isinstance(mark, Mark):
                limits.check_count(len(masks))
                mark = _plain(mark)
                label = registry.free_id() if mark.id is None else mark.id
                masks[label] = self._checked(label, mark)
                kind: Kind = "curve" if mark.curve else "landmark" if mark.point else "area"
                # A mask only mends an object, so a curve stays a curve.
                registry = registry.including({label: mark.name}, {} if mark.mask else {label: kind})
            else:
                raise InputError(f"an annotation is a label image, Marks or Removes, not {type(mark).__name__}")
        limits.check_count(len(registry.serials))
        return masks, registry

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
            return self._mended(mark.mask.decode(), mark) if mark.inside or mark.outside else mark.mask.decode()
        if mark.curve:
            if len(mark.curve) < 2 or not (abs(np.array(mark.curve)) <= 2 * limits.MAX_SIDE_PX).all():
                raise InputError("a curve needs two or more points, in or near the frame")
            return lines.band(np.array(mark.curve), size)
        if mark.point:
            return lines.dot(_clicks(Mark(inside=(mark.point,)), size)[0, :2], size)
        points = _points(mark, size)
        self._whole = self._whole or self._encode(whole)
        if len(points) == 1:
            masks = self._choices(self._whole, points, quick)
            return masks[mark.choice % len(masks)]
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

    def _choices(self, whole: Features, click: np.ndarray, quick: bool) -> list[np.ndarray]:
        """The last click's are kept, for the user to step through."""
        if known := self._chosen.get(click.tobytes()):
            return known
        size, (x, y, _), found = self.picture.size, click[0], []
        clicked = np.zeros(size, bool)
        clicked[round(y), round(x)] = True
        for number, window in enumerate([Window.whole(size), *(() if quick else windows_around(x, y, size))]):
            answer = self._answer(self._encode(window) if number else whole, click, window, None)
            for logits, iou in zip(answer.logits[1:], answer.ious[1:], strict=True):
                mask = np.zeros(size, bool)
                mask[window.slices] = resize(logits, (window.height, window.width)) > 0
                found.append(MaskCandidate(without_specks(mask, clicked), float(iou), window))
        masks = ranked(found, self.picture.rgb)
        self._chosen = {} if quick else {click.tobytes(): masks}
        return masks

    def _mended(self, mask: np.ndarray, mark: Mark) -> np.ndarray:
        """Only what SAM changes at a click is taken, so the rest stays as it was. If it changes nothing, a dab does."""
        size, sdf = self.picture.size, sdf_of(mask)
        clicks = _clicks(mark, size)
        wanted, (columns, rows) = mask.copy(), clicks[:, :2].round().astype(int).T
        wanted[rows, columns] = True
        window = crop_around(Window.around(wanted), size, ZOOM_TIMES)
        drawn = np.zeros(size, bool)
        drawn[window.slices] = self._logits(self._encode(window), clicks, window, sdf[window.slices] / 4) > 0
        mended, area = mask.astype(np.uint8), np.count_nonzero(mask)
        sliver = np.ones((2 * round(SLIVER * area**0.5) + 1,) * 2, np.uint8)
        _, changes = cv2.connectedComponents(cv2.morphologyEx((drawn != mask).view(np.uint8), cv2.MORPH_OPEN, sliver))
        for column, row, inside in zip(columns.tolist(), rows.tolist(), (clicks[:, 2] == INSIDE).tolist(), strict=True):
            if mask[row, column] == inside:
                continue
            part = (changes == changes[row, column]) & (mask != inside)
            if changes[row, column] and (inside or np.count_nonzero(part) < area / 2):
                mended[part] = inside
            else:
                cv2.circle(mended, (column, row), max(2, round(DAB * area**0.5)), int(inside), -1)
        return mended.view(bool)

    def _logits(self, features: Features, points: np.ndarray, window: Window, hint: np.ndarray | None) -> np.ndarray:
        answer, size = self._answer(features, points, window, hint), (window.height, window.width)
        if points[0, 2] != TOP_LEFT or len(points) > 2:
            return resize(answer.logits[0], size)
        return best_for_box([resize(logits, size) for logits in answer.logits], answer.ious, points[:, :2] - window[:2])

    def _answer(self, features: Features, points: np.ndarray, window: Window, hint: np.ndarray | None) -> Candidates:
        scaled = np.c_[(points[:, :2] + 0.5 - window[:2]) / window[2:], points[:, 2]]
        hint = None if hint is None else resize(hint, (self._sam.size // 4,) * 2)
        (answer,) = self._sam.segment(features, [Query(np.r_[scaled, [[0, 0, PADDING]]].astype(np.float32), hint)])
        return answer


def _plain(mark: Mark) -> Mark:
    mask = Rle.of(mark.mask) if isinstance(mark.mask, np.ndarray) and mark.mask.ndim == 2 else mark.mask
    return checked(replace(mark, mask=mask, name=mark.name or None), Mark, "the mark")


def _clicks(mark: Mark, size: tuple[int, int]) -> np.ndarray:
    clicks = [(*point, INSIDE) for point in mark.inside] + [(*point, OUTSIDE) for point in mark.outside]
    if len(clicks) > MAX_CLICKS:
        raise InputError(f"{len(clicks)} clicks are more than the limit of {MAX_CLICKS}")
    for x, y, _ in clicks:
        if not (0 <= x <= size[1] - 1 and 0 <= y <= size[0] - 1):
            raise InputError(f"the click at ({x}, {y}) is outside the {size[1]}x{size[0]} frame")
    return np.array(clicks, float)


def _points(mark: Mark, size: tuple[int, int]) -> np.ndarray:
    if not (mark.box or mark.inside):
        raise InputError("a mark needs a mask, a curve, a point, a box or a click inside it")
    if not mark.box:
        return _clicks(mark, size)
    corners = np.clip(np.sort(np.reshape(mark.box, (2, 2)), 0), 0, np.array(size[::-1]) - 1)
    if not (corners[1] > corners[0]).all():
        raise InputError(f"the box {mark.box} covers nothing of the {size[1]}x{size[0]} frame")
    return np.array([(*corners[0], TOP_LEFT), (*corners[1], BOTTOM_RIGHT), *_clicks(mark, size)], float)
