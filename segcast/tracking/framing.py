"""A crop of the frame: the tracker sees only that, while users and results speak of the whole frame."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from segcast import limits
from segcast.errors import InputError
from segcast.prompters.geometry import Size, Window
from segcast.tracking.picture import Picture

Crop = tuple[int, int, int, int]
"""Left, top, width and height."""


@dataclass(frozen=True)
class Framing:
    size: Size
    window: Window

    @classmethod
    def of(cls, size: Size, crop: Crop | None) -> "Framing":
        """A crop that no longer fits, after a change of size, gives way to the whole frame."""
        return cls(size, Window(*crop) if crop and limits.crop_fits(crop, size) else Window.whole(size))

    @property
    def corner(self) -> np.ndarray:
        return np.array(self.window[:2])

    def cut(self, picture: Picture) -> Picture:
        """A picture of another size is taken to be cropped already."""
        whole = picture.screen.shape[:2] != self.size or self.window == Window.whole(self.size)
        return picture if whole else replace(picture, window=self.window)

    def cut_masks(self, masks: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        parts = {}
        for label, mask in masks.items():
            parts[label] = np.ascontiguousarray(mask[self.window.slices]) if mask.shape == self.size else mask
            if not parts[label].any() and mask.any():
                raise InputError(f"object {label} lies outside the crop")
        return parts

    def placed(self, labels: np.ndarray) -> np.ndarray:
        if labels.shape == self.size:
            return labels
        whole = np.zeros(self.size, np.uint8)
        whole[self.window.slices] = labels
        return whole
