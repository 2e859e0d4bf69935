"""A frame, and the smaller copies of it that each part of segcast works on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from segcast import limits
from segcast.pixels import LazyRgb, Pixels, whole
from segcast.prompters import flow
from segcast.prompters.geometry import SDF_LIMIT_PX, Size, Window, fitted, resize, sdf_of, transformed
from segcast.prompters.overlays import without_overlays

SDF_GRID_PX = 512
"""The longer side of the grid that masks are kept on. A finer one would cost time on every frame."""
NOISE_LEVELS = 3
"""A cell of `coarse` that differs by no more than this has not changed: a codec or an analogue grabber does that."""
MARGIN_SHARE, CLOCK_SHARE = 0.15, 0.02
"""A frozen screen's clock still runs. It is in a margin of this share of each side, and covers this share at most."""


@dataclass(frozen=True, eq=False)
class Picture:
    screen: Pixels
    """The whole frame, in RGB."""
    clock_s: float = 0.0
    """When it was taken, in the feed's own running time."""
    window: Window | None = None
    """The part of the screen that is the picture, if not all of it is."""
    overlays: bool = False
    """Whether to take off what a scanner has painted over it."""
    light: np.ndarray | None = None
    """After a change of light, the matrix (3, 3) that turns its colours back."""

    @classmethod
    def of(cls, image: np.ndarray, clock_s: float = 0) -> "Picture":
        """A checked copy of a caller's frame, since callers reuse their buffers."""
        image = limits.validate_frame(image)
        return cls(np.array(image, order="C") if image.ndim == 3 else np.dstack([image] * 3), clock_s)

    @cached_property
    def rgb(self) -> np.ndarray:
        return np.ascontiguousarray(whole(self.screen)[self.window.slices]) if self.window else whole(self.screen)

    @cached_property
    def halved(self) -> np.ndarray:
        """Halved as often as that is exact, and leaves it no smaller than the sdf's grid."""
        rgb = self.screen.halved if isinstance(self.screen, LazyRgb) and not self.window else self.rgb
        while max(rgb.shape) >= 2 * SDF_GRID_PX and not (rgb.shape[0] | rgb.shape[1]) & 1:
            rgb = resize(rgb, (rgb.shape[0] // 2, rgb.shape[1] // 2))
        return rgb

    @cached_property
    def _unpainted(self) -> np.ndarray:
        return without_overlays(self.halved) if self.overlays else self.halved

    @cached_property
    def tissue(self) -> np.ndarray:
        """That copy with no overlays, and in the first light. Flow and the networks see nothing else."""
        return self._unpainted if self.light is None else cv2.transform(self._unpainted, self.light)

    def painted(self, size: Size) -> np.ndarray:
        """Where that tissue was filled in under an overlay, on a grid of this size."""
        if self._unpainted is self.halved:
            return np.zeros(size, bool)
        return cv2.resize(cv2.absdiff(self._unpainted, self.halved), size[::-1]).any(2)

    @property
    def size(self) -> Size:
        return (self.window.height, self.window.width) if self.window else (self.screen.shape[0], self.screen.shape[1])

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
        return resize(cv2.cvtColor(self.tissue, cv2.COLOR_RGB2GRAY), self.sdf_size)

    @cached_property
    def coarse(self) -> np.ndarray:
        """In grey, on half the flow grid, with the speckle blurred away."""
        return cv2.GaussianBlur(cv2.pyrDown(self.grey), (0, 0), 1)

    def shows_same(self, other: "Picture", watched: Iterable[np.ndarray] = ()) -> bool:
        """Whether they differ only by noise and a running clock, which is near none of the `watched` sdfs."""
        if self is other or self.size != other.size:
            return self is other
        changed = cv2.absdiff(self.coarse, other.coarse) > NOISE_LEVELS
        down, across = (round(MARGIN_SHARE * side) for side in changed.shape)
        if changed[down:-down, across:-across].any() or changed.mean() > CLOCK_SHARE:
            return False
        return not any((cv2.resize(sdf, changed.shape[::-1])[changed] > -SDF_LIMIT_PX).any() for sdf in watched)

    def transformed(self, matrix: np.ndarray) -> "Picture":
        """By an affine matrix for a grid of one cell. The screen around it is dropped."""
        return replace(self, screen=transformed(self.rgb, matrix), window=None)

    def sdf_of(self, mask: np.ndarray) -> np.ndarray:
        """A mask of this picture as a signed distance field on its grid."""
        scale = self.sdf_size[1] / self.size[1]
        sdf = resize(sdf_of(mask, SDF_LIMIT_PX / scale), self.sdf_size) * np.float32(scale)
        # An object thinner than a cell of the grid keeps its best cells.
        return sdf + np.float32(max(0.0, 0.25 - sdf.max()))

    def crop(self, window: Window, size: Size) -> np.ndarray:
        """A window of the sdf's grid, cut from the full picture and stretched to `size`."""
        rgb = self.rgb if self.tissue is self.halved else self.tissue
        across, down = rgb.shape[1] / self.sdf_size[1], rgb.shape[0] / self.sdf_size[0]
        rows = slice(round(window.y * down), round((window.y + window.height) * down))
        part = rgb[rows, round(window.x * across) : round((window.x + window.width) * across)]
        return resize(part, size)
