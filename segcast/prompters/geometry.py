"""Masks as signed distance fields, windows on a frame, and warps. Plain functions of arrays.

A field is float32, positive inside the object, in pixels of its own grid. Unlike a binary mask it can move by a
fraction of a pixel, and the mean of two fields is a shape between the two.

A warp is (h, w, 2) float32: for each pixel of a later picture, the x and y offset to where it was in an earlier one.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

Size = tuple[int, int]
"""Height and width."""

FIELD_LIMIT_PX = 16.0
"""Fields are clipped here. Only the neighbourhood of the outline matters."""


class Window(NamedTuple):
    """A rectangle of whole pixels."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def around(cls, mask: np.ndarray) -> "Window":
        return cls(*cv2.boundingRect(mask.view(np.uint8)))

    @classmethod
    def whole(cls, size: tuple[int, ...]) -> "Window":
        return cls(0, 0, size[1], size[0])

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    def grown(self, margin: float, size: tuple[int, ...]) -> "Window":
        """The window with a margin on each side, cut to a picture of this size."""
        left, top = max(0, int(self.x - margin)), max(0, int(self.y - margin))
        right, bottom = min(size[1], self.x + self.width + margin), min(size[0], self.y + self.height + margin)
        return Window(left, top, int(np.ceil(right)) - left, int(np.ceil(bottom)) - top)

    def scaled(self, source: tuple[int, ...], target: tuple[int, ...]) -> "Window":
        """The same region on another grid, rounded outwards."""
        across, down = target[1] / source[1], target[0] / source[0]
        left, top = int(self.x * across), int(self.y * down)
        right = min(target[1], int(np.ceil((self.x + self.width) * across)))
        bottom = min(target[0], int(np.ceil((self.y + self.height) * down)))
        return Window(left, top, right - left, bottom - top)


def fitted(size: tuple[int, ...], longest: int) -> Size:
    """A size of the same shape whose longer side is at most `longest`."""
    scale = min(1.0, longest / max(size[:2]))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize(image: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Resizes without aliasing. Exact halvings, which OpenCV does several times faster, do most of the work."""
    while min(image.shape[0] / size[0], image.shape[1] / size[1]) >= 2 and not (image.shape[0] | image.shape[1]) & 1:
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    shrinking = image.shape[0] > size[0] and image.shape[1] > size[1]
    return cv2.resize(image, (size[1], size[0]), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def sample(image: np.ndarray, grid: tuple[int, ...], window: Window, size: tuple[int, ...] | None = None) -> np.ndarray:
    """A window of `image` as if that were first stretched to `grid`, at `size` or else at the window's own."""
    height, width = size or (window.height, window.width)
    across, down = image.shape[1] / grid[1], image.shape[0] / grid[0]
    step_x, step_y = across * window.width / width, down * window.height / height
    matrix = np.array(
        [[step_x, 0, window.x * across + (step_x - 1) / 2], [0, step_y, window.y * down + (step_y - 1) / 2]]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def field_of(mask: np.ndarray, limit_px: float = FIELD_LIMIT_PX) -> np.ndarray:
    field = np.full(mask.shape, -limit_px, np.float32)
    if mask.any():
        near = Window.around(mask).grown(limit_px, mask.shape).slices
        inside = mask[near].astype(np.uint8)
        depth, height = (cv2.distanceTransform(side, cv2.DIST_L2, 5) for side in (inside, 1 - inside))
        field[near] = np.clip(depth - height + np.float32(0.5) - inside, -limit_px, limit_px)
    return field


def labels_of(fields: dict[int, np.ndarray], size: Size) -> np.ndarray:
    """Draws fields as one label image. Where two overlap, the deeper one wins."""
    labels, deepest = np.zeros(size, np.uint8), np.zeros(size, np.float32)
    for label, field in fields.items():
        if (inside := field > 0).any():
            window = Window.around(inside).grown(1, field.shape).scaled(field.shape, size)
            depth = sample(field, size, window)
            labels[window.slices][depth > deepest[window.slices]] = label
            np.maximum(deepest[window.slices], depth, out=deepest[window.slices])
    return labels


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """The overlap of two masks. Two empty ones agree."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0


@lru_cache(maxsize=8)
def pixel_grid(size: Size) -> np.ndarray:
    return np.dstack(np.meshgrid(np.arange(size[1], dtype=np.float32), np.arange(size[0], dtype=np.float32)))


def pull(image: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Moves a picture on the warp's own grid."""
    return cv2.remap(image, pixel_grid(warp.shape[:2]) + warp, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def chain(earlier: np.ndarray | None, later: np.ndarray) -> np.ndarray:
    """One warp that does the work of two. None stands for no motion."""
    return later if earlier is None else later + pull(earlier, later)


def carry(image: np.ndarray, occupied: np.ndarray, warp: np.ndarray, empty: float) -> np.ndarray:
    """Moves a field or a label image by a warp of any resolution. All is `empty` away from the `occupied` mask."""
    size, coarse = image.shape[:2], warp.shape[:2]
    moved = np.full_like(image, empty)
    source = Window.around(occupied).scaled(size, coarse).grown(1, coarse)
    origins = pixel_grid(coarse) + warp
    corner = np.array([source.x, source.y], float)
    reached = cv2.inRange(origins, corner - 1, corner + source[2:])
    if source.width and reached.any():
        window = Window.around(reached).grown(1, coarse).scaled(coarse, size)
        offsets = sample(warp * np.array([size[1] / coarse[1], size[0] / coarse[0]], np.float32), size, window)
        offsets += pixel_grid(size)[window.slices]
        if image.dtype == np.uint8:
            moved[window.slices] = cv2.remap(image, offsets, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        else:
            moved[window.slices] = _interpolated(image, offsets)
    return moved


def _interpolated(field: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Bessel's second-order interpolation. A field is resampled thousands of times, in which OpenCV's linear kernel
    would blur it away and its cubic one would overshoot each small step by up to half."""
    bends = (cv2.Sobel(field, -1, dx, 2 - dx, ksize=1, borderType=cv2.BORDER_REPLICATE) for dx in (2, 0))
    value, across, down = (
        cv2.remap(layer, at, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for layer in (field, *bends)
    )
    part = at - np.floor(at)
    part *= (1 - part) / 2
    return np.clip(value - part[..., 0] * across - part[..., 1] * down, -FIELD_LIMIT_PX, FIELD_LIMIT_PX)


def carry_labels(labels: np.ndarray, warp: np.ndarray | None) -> np.ndarray:
    return labels if warp is None else carry(labels, labels, warp, 0)


def carry_field(field: np.ndarray, warp: np.ndarray | None) -> np.ndarray:
    return field if warp is None else carry(field, field > 1 - FIELD_LIMIT_PX, warp, -FIELD_LIMIT_PX)


def moved_points(points: np.ndarray, warp: np.ndarray, size: Size) -> np.ndarray:
    """Where points (P, 2) of the earlier picture are on the later one, which has this size."""
    scale = np.array(size[::-1]) / warp.shape[1::-1]
    moved = points
    for _ in range(3):  # A warp is stored at the place that a point arrives, which is found by iteration.
        moved = points - scale * warp_at(warp, (moved + 0.5) / scale - 0.5)
    return moved


def warp_at(warp: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cv2.remap(warp, points[None].astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0]
