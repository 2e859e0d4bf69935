"""Recognises a point on another picture by the scene around it. A patch alone has look-alikes all over a scan.

Lengths are in pixels of the flow grid.
"""

from typing import NamedTuple

import cv2
import numpy as np

from segcast.prompters import flow
from segcast.prompters.geometry import transformed, transformed_points, warp_points

SCENE_PX = 15
"""The radius of the disc that flow follows. A wider one misses jumps, and a narrower one finds look-alikes."""
SAME_SCENE = 0.7
"""Two scenes are the same if they correlate this well."""
RETURN_PX = 4.0
"""Flow must also take a point back this near to where it came from (Kalal et al., 2010)."""


class Sighting(NamedTuple):
    """A point on a grey picture."""

    grey: np.ndarray
    point: np.ndarray

    def resembles(self, other: "Sighting") -> bool:
        side = 2 * (SCENE_PX + flow.LK_WINDOW_PX) + 1
        scenes = (cv2.getRectSubPix(grey, (side, side), point.tolist()) for grey, point in (self, other))
        return flow.correlation(*scenes) > SAME_SCENE

    def recognised(self, grey: np.ndarray) -> "Sighting | None":
        there, correlation = self._carried(grey)
        if correlation <= SAME_SCENE:
            return None
        back, _ = there._carried(self.grey)
        return there if np.hypot(*back.point - self.point) < RETURN_PX else None

    def transformed(self, matrix: np.ndarray) -> "Sighting":
        """By an affine matrix for a grid of one cell."""
        return Sighting(
            transformed(self.grey, matrix), transformed_points(self.point[None], matrix, self.grey.shape)[0]
        )

    def _carried(self, grey: np.ndarray) -> "tuple[Sighting, float]":
        disc = cv2.circle(np.zeros_like(grey), self.point.round().astype(int).tolist(), SCENE_PX, 1, -1)
        motion = flow.estimate(self.grey, grey, disc)
        return Sighting(grey, warp_points(self.point[None], motion.warp, grey.shape)[0]), motion.evidence(1).correlation
