"""A frame, and the smaller copies of it that each part of segcast works on."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from segcast import limits
from segcast.prompters import flow
from segcast.prompters.geometry import SDF_LIMIT_PX, Size, Window, fitted, resize, sdf_of

SDF_GRID_PX = 512
"""The longer side of the grid that masks are kept on. A finer one would cost time on every frame."""
NOISE_LEVELS = 1
"""Pictures that differ nowhere by more grey levels than this, on the flow grid, are one: a codec does that much."""


@dataclass(frozen=True, eq=False)
class Picture:
    rgb: np.ndarray
    clock_s: float = 0.0
    """When it was taken, in the feed's own running time."""

    @classmethod
    def of(cls, image: np.ndarray, clock_s: float = 0) -> "Picture":
        """A checked copy of a caller's frame, since callers reuse their buffers."""
        image = limits.validate_frame(image)
        return cls(np.array(image, order="C") if image.ndim == 3 else np.dstack([image] * 3), clock_s)

    @property
    def size(self) -> Size:
        return self.rgb.shape[0], self.rgb.shape[1]

    @property
    def sdf_size(self) -> Size:
        return fitted(self.size, SDF_GRID_PX)

    @cached_property
    def grey(self) -> np.ndarray:
        """On the flow grid."""
        return flow.to_flow_grey(self.fine)

    @cached_property
    def fine(self) -> np.ndarray:
        """In grey, on the sdf's grid."""
        return resize(cv2.cvtColor(self.rgb, cv2.COLOR_RGB2GRAY), self.sdf_size)

    @cached_property
    def coarse(self) -> np.ndarray:
        """In grey, on half the flow grid, with the speckle blurred away."""
        return cv2.GaussianBlur(cv2.pyrDown(self.grey), (0, 0), 1)

    def shows_same(self, other: "Picture") -> bool:
        return self is other or (
            self.size == other.size and cv2.norm(self.grey, other.grey, cv2.NORM_INF) <= NOISE_LEVELS
        )

    def sdf_of(self, mask: np.ndarray) -> np.ndarray:
        """A mask of this picture as a signed distance field on its grid."""
        scale = self.sdf_size[1] / self.size[1]
        sdf = resize(sdf_of(mask, SDF_LIMIT_PX / scale), self.sdf_size) * np.float32(scale)
        # An object thinner than a cell of the grid keeps its best cells.
        return sdf + np.float32(max(0.0, 0.25 - sdf.max()))

    def crop(self, window: Window, size: Size | None) -> np.ndarray:
        """A window of the sdf's grid, cut from the full picture and stretched to `size`."""
        across, down = self.size[1] / self.sdf_size[1], self.size[0] / self.sdf_size[0]
        rows = slice(round(window.y * down), round((window.y + window.height) * down))
        part = self.rgb[rows, round(window.x * across) : round((window.x + window.width) * across)]
        return resize(part, size) if size else part
