"""A large video frame, whose full RGB is made only if something asks for it. Most frames need only half the size."""

from collections.abc import Callable
from functools import cached_property

import numpy as np


class LazyRgb:
    def __init__(self, halved: np.ndarray, whole: Callable[[], np.ndarray]) -> None:
        self.halved, self._whole = halved, whole
        self.shape = 2 * halved.shape[0], 2 * halved.shape[1], 3

    @cached_property
    def whole(self) -> np.ndarray:
        return self._whole()


Pixels = np.ndarray | LazyRgb


def whole(pixels: Pixels) -> np.ndarray:
    """(H, W, 3) uint8 RGB."""
    return pixels.whole if isinstance(pixels, LazyRgb) else pixels
