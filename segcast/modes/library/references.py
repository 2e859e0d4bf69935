"""A library's annotated pictures, as the networks see them. What is slow is worked out when first needed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import cv2
import numpy as np

from segcast.engine.sam import MemoryEntry, Query, Sam
from segcast.prompters.geometry import Window, fitted, regridded_points, resize
from segcast.prompters.matching import KernelHead, heat_of
from segcast.prompters.scan_area import lit_pixels, scan_area
from segcast.prompters.self_prompts import NO_POINTS, crop_around
from segcast.wire import Rle

SCREEN_PX = 128
"""The longer side of the grid that the scan is found on."""
ZOOM_TIMES = 2.0
"""SAM sees an object on a crop this many times its size, so that it fills as much of it in every patient."""

Backbone = Callable[[np.ndarray], np.ndarray]
"""From an RGB picture of any size to its feature map."""


class Reference(NamedTuple):
    """A picture, and by id, the objects that were drawn on it. It says nothing of the others."""

    rgb: np.ndarray
    masks: Mapping[int, Rle]
    unlabelled: Rle | None = None
    """What scene mode must not take for background."""


@dataclass(frozen=True, eq=False)
class Scan:
    """A picture, with the features of a window of it."""

    rgb: np.ndarray
    window: Window
    features: np.ndarray

    @classmethod
    def of(cls, rgb: np.ndarray, backbone: Backbone, window: Window | None = None) -> "Scan":
        """By default, the window is the scan without the screen around it."""
        if window is None:
            area = scan_area(lit_pixels(resize(rgb, fitted(rgb.shape, SCREEN_PX)).max(2)))
            window = Window.around(area).scaled(area.shape, rgb.shape)
        return cls(rgb, window, backbone(rgb[window.slices]))

    def heat_of(self, mask: np.ndarray) -> np.ndarray:
        """(h, w, 1): a mask's share of each cell, scaled so that a thin one peaks at 1 too."""
        shares = cv2.resize(
            np.float32(mask[self.window.slices]), self.features.shape[1::-1], None, 0, 0, cv2.INTER_AREA
        )
        if shares.sum() < 1:  # One cell is too little to learn from, so a point is taken with its surroundings.
            shares = cv2.GaussianBlur(shares, (0, 0), 1)
        return shares[..., None] / max(shares.max(), 1e-6)

    def heat_at(self, points: np.ndarray) -> np.ndarray:
        """(h, w, P): a peak at each of the points (P, 2) of the picture."""
        cells = regridded_points(points - self.window[:2], self.window[:1:-1], self.features.shape)
        return heat_of(cells, self.features.shape)

    def spread(self, heat: np.ndarray) -> np.ndarray:
        """A map (h, w, 1) on the picture's pixels."""
        pixels = np.zeros(self.rgb.shape[:2], np.float32)
        pixels[self.window.slices] = cv2.resize(heat, self.window[2:], interpolation=cv2.INTER_CUBIC)
        return pixels

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        return regridded_points(points, self.features.shape, self.window[:1:-1]) + self.window[:2]


def zoom_on(mask: np.ndarray) -> Window:
    return crop_around(Window.around(mask), (mask.shape[0], mask.shape[1]), ZOOM_TIMES)


class View:
    """A reference, or its mirror image."""

    def __init__(self, reference: Reference, backbone: Backbone, sam: Sam) -> None:
        self.rgb, self.masks, self._backbone, self._sam = reference.rgb, reference.masks, backbone, sam
        self.scan = Scan.of(self.rgb, backbone)
        self.heat = {label: self.scan.heat_of(mask.decode()) for label, mask in self.masks.items()}
        self.zoomed, self.memory = cache(self._zoomed), cache(self._memory)

    @cached_property
    def both_ways(self) -> list["View"]:
        """It and its mirror image, unless that would teach something as its twin on the other side of the body."""
        masks = {label: Rle.of(mask.decode()[:, ::-1]) for label, mask in self.masks.items()}
        mirrored = View(Reference(np.ascontiguousarray(self.rgb[:, ::-1]), masks), self._backbone, self._sam)
        heat = KernelHead([self.scan.features], [np.dstack([*self.heat.values()])])(mirrored.scan.features)
        same = all(mirrored.heat[label].flat[heat[..., row].argmax()] for row, label in enumerate(self.heat))
        return [self, mirrored] if same else [self]

    def _zoomed(self, label: int) -> Scan:
        return Scan.of(self.rgb, self._backbone, zoom_on(self.masks[label].decode()))

    def _memory(self, label: int) -> MemoryEntry:
        """An object as SAM remembers it, on the crop around it."""
        sam, mask = self._sam, self.masks[label].decode()
        part, side = zoom_on(mask).slices, (sam.size,) * 2
        encoded, soft = sam.encode(resize(self.rgb[part], side)), resize(np.float32(mask[part]), side)
        (answer,) = sam.segment(encoded, [Query(NO_POINTS, resize(20 * soft - 10, (sam.size // 4,) * 2))])
        return sam.encode_memory(encoded, soft[None], [answer.pointers[0]])[0]
