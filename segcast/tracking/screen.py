"""Watches a feed's screen: where the scan is on it, and whether the whole picture has changed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from segcast import pixels
from segcast.pixels import Pixels
from segcast.prompters import flow, picture_changes
from segcast.prompters.geometry import Window, fitted, regridded, resize, warp_image
from segcast.prompters.scan_area import lit_pixels, scan_area
from segcast.tracking.framing import Crop, Framing
from segcast.tracking.picture import Picture

THUMBNAIL_PX = 128
"""The scan is looked for on a copy with this longer side."""
SMALL_SHARE, MARGIN_SHARE = 0.7, 0.1
"""A scan is cropped to if, with a margin of the second share of its size, it spans under the first of each side."""
LOOK_EVERY_S = 0.25
"""The scan's area is brought up to date this often. It only grows, since dark tissue looks like the background."""
ABRUPT, USUAL_SHARE = 2.0, 0.3
"""A flip or a zoom is looked for if the picture changes this many times as much as usual. The usual change is a
running mean, in which the newest has this share."""
LEAST_CHANGE = 0.01
"""Nor is one looked for under this change: 1 less the correlation of the two pictures."""
SHORTEST_FRAME_S = 1 / 30
"""A skipped frame is taken to have lasted at least this long, since a source may send faster than it records."""
OTHER_LIGHT = 0.3
"""A step of this size in the logarithm of a channel's mean may be another light. Exposure control steps less."""


class View(NamedTuple):
    """A frame as the tracker gets it."""

    picture: Picture
    jump: np.ndarray | None = None
    """If it has been flipped or rescaled since the one before: the matrix (3, 3), on a grid of one cell."""
    frames: int = 1
    """How many frames ago that one was."""

    @property
    def zoom(self) -> float | None:
        """The factor of a step in scale."""
        factor = 1.0 if self.jump is None else abs(self.jump[0, 0])
        return None if math.isclose(factor, 1) else float(factor)


class Screen:
    def __init__(self, overlays: bool) -> None:
        self._overlays = overlays
        self.framing = Framing.of((0, 0), None)
        self.area = np.ones((1, 1), bool)
        """Where the scan is on the picture, on a small grid."""
        self._scan: Window | None = None
        """The part of the screen that was found to hold it, if that is small."""
        self._lit: np.ndarray | None = None
        self._before: Picture | None = None
        self._number = 0
        self._latest = 0.0, 0
        """The time and the number of the last frame, blank or not."""
        self._looked_s = self._usual = 0.0
        self._light: np.ndarray | None = None
        self._first_colour = np.ones(3)

    def cut(self, picture: Picture) -> Picture:
        """Any picture of this screen, as the tracker is to see it."""
        plain = replace(self.framing.cut(picture), overlays=self._overlays)
        if self._light is None:
            return plain
        return min(plain, replace(plain, light=self._light), key=lambda one: _step(_colour(one), self._first_colour))

    def frame(self, picture: Picture, crop: Crop | None, drawn: Sequence[np.ndarray], first: bool) -> bool:
        """Chooses the window, and says if it has changed. The `first` drawings choose, and later it only grows."""
        size, masks = picture.size, [mask for mask in drawn if mask.any()]
        if crop or size != self.framing.size or any(mask.shape != size for mask in masks):
            self._scan = None
        if not crop and first and masks and all(mask.shape == size for mask in masks):
            self._scan = _small_scan(picture.screen, Window.around(np.any(masks, 0)))
        elif self._scan and (masks or picture.clock_s - self._looked_s >= LOOK_EVERY_S):
            boxes = [_scan_box(picture.screen, self._scan), *map(Window.around, masks)]
            if (wanted := Window.spanning([self._scan, *filter(None, boxes)])) != self._scan:
                self._scan = _small_scan(picture.screen, wanted)
        before, self.framing = self.framing, Framing.of(size, crop or self._scan)
        return self.framing != before

    def see(self, whole: Picture, number: int, cut: bool) -> View:
        """The feed's next frame. After a `cut` it has nothing to do with the one before."""
        before, picture, jump = self._before, self.cut(whole), None
        seconds = max(whole.clock_s - self._latest[0], abs(number - self._latest[1]) * SHORTEST_FRAME_S)
        self._latest = whole.clock_s, number
        if before is None or cut or before.size != picture.size:
            self._lit, self._usual = None, 0.0
        elif picture.coarse.std() <= 1:  # Scanners blank the screen while they change the depth.
            return View(picture)
        else:
            picture = self._in_first_light(before, picture)
            jump = self._jump(before, picture, seconds)
        if jump is not None or self._lit is None or picture.clock_s - self._looked_s >= LOOK_EVERY_S:
            lit = lit_pixels(resize(picture.grey, picture.coarse.shape))
            self._lit = lit if jump is not None or self._lit is None else lit | self._lit
            self.area, self._looked_s = scan_area(self._lit), picture.clock_s
        frames, self._before, self._number = number - self._number, picture, number
        return View(picture, jump, frames)

    def _jump(self, before: Picture, after: Picture, seconds: float) -> np.ndarray | None:
        if after.shows_same(before):
            return None
        scan = Window.around(self.area)
        change, usual = 1 - flow.correlation(before.coarse[scan.slices], after.coarse[scan.slices]), self._usual
        self._usual += USUAL_SHARE * (change - usual) if usual else change
        if change < max(LEAST_CHANGE, ABRUPT * usual):
            return None
        if (matrix := picture_changes.flip_or_zoom(before.coarse, after.coarse, scan, seconds)) is None:
            return None
        self._usual = usual
        return regridded(matrix, after.coarse.shape, (1, 1))

    def _in_first_light(self, before: Picture, picture: Picture) -> Picture:
        """Under narrow-band light, all that was learnt of an object's colour would be wrong."""
        self._light = picture.light
        if _step(_colour(picture), _colour(before)) < OTHER_LIGHT:
            return picture
        size, plain = picture.grey.shape, replace(picture, light=None)
        warp = flow.estimate(before.grey, _matched(plain.grey, before.grey), np.zeros(size, np.uint8)).warp
        inside = cv2.erode(resize(self.area.view(np.uint8), size), None, iterations=8) > 0
        if not picture_changes.is_same_view(warp_image(before.grey, warp), plain.grey, inside):
            return picture
        colours = resize(plain.tissue, size)[inside], warp_image(resize(before.tissue, size), warp)[inside]
        self._light, self._first_colour = picture_changes.colour_transfer(*colours), _colour(before)
        return replace(picture, light=self._light)


def _colour(picture: Picture) -> np.ndarray:
    return np.array(cv2.mean(picture.tissue[::8, ::8])[:3]) + 1


def _step(first: np.ndarray, second: np.ndarray) -> float:
    return float(abs(np.log(first / second)).max())


def _matched(grey: np.ndarray, other: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(grey, alpha=(other.mean() + 1) / (grey.mean() + 1))


def _scan_box(screen: Pixels, near: Window) -> Window | None:
    """None if nothing is lit there."""
    size, stride = fitted(screen.shape, THUMBNAIL_PX), max(1, max(screen.shape) // (2 * THUMBNAIL_PX))
    lit = lit_pixels(resize(cv2.cvtColor(pixels.whole(screen)[::stride, ::stride], cv2.COLOR_RGB2GRAY), size))
    area = scan_area(lit, near.scaled(screen.shape, size))
    return None if area.all() and not lit.all() else Window.around(area).scaled(size, screen.shape)


def _small_scan(screen: Pixels, near: Window) -> Window | None:
    box = Window.spanning([near, _scan_box(screen, near) or Window.whole(screen.shape)])
    box = box.grown(MARGIN_SHARE * max(box.width, box.height), screen.shape)
    return box if box.width < SMALL_SHARE * screen.shape[1] and box.height < SMALL_SHARE * screen.shape[0] else None
