"""Looks for a lost object by the grey pattern around it, and tells it from its look-alikes."""

from dataclasses import dataclass

import cv2
import numpy as np

from segcast.prompters.geometry import Window

CONTEXT = 0.25
"""The margin that is matched with an object, as a share of its shorter side."""
SAME_PATTERN = 0.8


@dataclass(frozen=True)
class Sighting:
    """The last grey picture on which an object was seen well, and its box there."""

    grey: np.ndarray
    box: Window

    @classmethod
    def of(cls, grey: np.ndarray, field: np.ndarray) -> "Sighting":
        return cls(grey, Window.around(field >= min(0, field.max())).scaled(field.shape, grey.shape))

    def likeliest(self, grey: np.ndarray) -> Window:
        return self._match(grey)[0]

    def is_other(self, grey: np.ndarray, field: np.ndarray) -> bool:
        """Whether a candidate was already in view, somewhere else, while the object was. Then it is not the object."""
        found, score = Sighting.of(grey, field)._match(self.grey)
        across, down = found.x + found.width / 2 - self.box.x, found.y + found.height / 2 - self.box.y
        return score > SAME_PATTERN and not (0 <= across <= self.box.width and 0 <= down <= self.box.height)

    def _match(self, grey: np.ndarray) -> tuple[Window, float]:
        box = self.box
        patch = box.grown(max(4, CONTEXT * min(box.width, box.height)), self.grey.shape)
        _, score, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(grey, self.grey[patch.slices], cv2.TM_CCOEFF_NORMED))
        return Window(x + box.x - patch.x, y + box.y - patch.y, box.width, box.height), score
