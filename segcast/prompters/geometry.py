"""Masks as signed distance fields (SDFs), windows on a frame, and warps. Plain functions of arrays.

An SDF is float32, positive inside the object, in pixels of its own grid. Unlike a binary mask it can move by a fraction
of a pixel, and the mean of two SDFs is a shape between the two.

A warp is (h, w, 2) float32: for each pixel of a later picture, the x and y offset to where it was in an earlier one.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

Size = tuple[int, int]
"""Height and width."""

SDF_LIMIT_PX = 16.0
"""SDFs are clipped here, in their own pixels. Only the outline's surroundings matter, and more would take longer."""
SECOND_ORDER_PX = 5.0
"""Within this many of its own pixels of the outline, an SDF gets the slower interpolation that does not blur it."""
NESTED_SHARE = 0.9
"""A mask with this share of its area in a larger one is nested in it. The rest allows for outlines that cross."""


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

    @classmethod
    def spanning(cls, windows: Sequence["Window"]) -> "Window":
        left, top = min(one.x for one in windows), min(one.y for one in windows)
        right, bottom = max(one.x + one.width for one in windows), max(one.y + one.height for one in windows)
        return cls(left, top, right - left, bottom - top)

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


def resize(image: np.ndarray, size: tuple[int, ...], rough: bool = False) -> np.ndarray:
    """Resizes without aliasing. With `rough` it may alias a little, and is ten times faster.

    Exact halvings, which OpenCV does several times faster, do most of the work.
    """
    while min(image.shape[0] / size[0], image.shape[1] / size[1]) >= 2 and not (image.shape[0] | image.shape[1]) & 1:
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    shrinking = min(image.shape[0] / size[0], image.shape[1] / size[1]) > (2 if rough else 1)
    return cv2.resize(image, (size[1], size[0]), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def sample(image: np.ndarray, grid: tuple[int, ...], window: Window, size: tuple[int, ...] | None = None) -> np.ndarray:
    """A window of `image` as if that were first stretched to `grid`, at `size` or else at the window's own."""
    height, width = size or (window.height, window.width)
    across, down = image.shape[1] / grid[1], image.shape[0] / grid[0]
    step_x, step_y = across * window.width / width, down * window.height / height
    left, top = window.x * across + (step_x - 1) / 2, window.y * down + (step_y - 1) / 2
    matrix = np.array([[step_x, 0, left], [0, step_y, top]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def sdf_of(mask: np.ndarray, limit_px: float = SDF_LIMIT_PX) -> np.ndarray:
    sdf = np.full(mask.shape, -limit_px, np.float32)
    if mask.any():
        near = Window.around(mask).grown(limit_px, mask.shape).slices
        inside = mask[near].astype(np.uint8)
        inner, outer = (cv2.distanceTransform(side, cv2.DIST_L2, 5) for side in (inside, 1 - inside))
        sdf[near] = np.clip(inner - outer + np.float32(0.5) - inside, -limit_px, limit_px)
    return sdf


def sdf_to_mask(sdf: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """An SDF's mask on another grid. An object that is thinner than a cell there keeps its deepest cells."""
    small = cv2.resize(sdf, (size[1], size[0]))
    return small >= min(1e-6, small.max())


def sdfs_to_labels(sdfs: dict[int, np.ndarray], size: Size) -> np.ndarray:
    """Draws SDFs as one label image. Where two overlap, the deeper one wins."""
    labels = np.zeros(size, np.uint8)
    deepest = np.zeros(size, np.float32) if len(sdfs) > 1 else None
    for label, sdf in sdfs.items():
        if (window := Window.around(sdf > 0)).width:
            window = window.grown(1, sdf.shape).scaled(sdf.shape, size)
            depth = sample(sdf, size, window)
            np.copyto(labels[window.slices], label, where=depth > (0 if deepest is None else deepest[window.slices]))
            if deepest is not None:
                np.maximum(deepest[window.slices], depth, out=deepest[window.slices])
    return labels


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """The Dice coefficient of two masks, which is 1 if both are empty."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0


def is_nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """As a cavity is in its wall's outline."""
    area = int(np.count_nonzero(inner))
    return 0 < area < int(np.count_nonzero(outer)) and int((inner & outer).sum()) >= NESTED_SHARE * area


@lru_cache(maxsize=8)
def pixel_grid(size: Size) -> np.ndarray:
    return np.dstack(np.meshgrid(np.arange(size[1], dtype=np.float32), np.arange(size[0], dtype=np.float32)))


def regridded(matrix: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """An affine matrix (3, 3) for the pixels of one grid, as that for another grid over the same picture."""
    across, down = target[1] / source[1], target[0] / source[0]
    stretch = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
    return stretch @ matrix @ np.linalg.inv(stretch)


def transformed(image: np.ndarray, matrix: np.ndarray, beyond: float = 0) -> np.ndarray:
    """Applies an affine matrix for a grid of one cell to an image of any size."""
    return cv2.warpAffine(image, regridded(matrix, (1, 1), image.shape)[:2], image.shape[1::-1], borderValue=beyond)


def transformed_points(points: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
    """The same for points (P, 2) of a picture of this size."""
    return cv2.transform(points[None], regridded(matrix, (1, 1), size)[:2])[0]


def affine_as_warp(matrix: np.ndarray, size: Size) -> np.ndarray:
    return cv2.transform(pixel_grid(size), np.linalg.inv(regridded(matrix, (1, 1), size))[:2]) - pixel_grid(size)


def warp_image(image: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Applies a warp to an image of the warp's own size."""
    return cv2.remap(image, pixel_grid(warp.shape[:2]) + warp, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def chain(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Composes two consecutive warps into one."""
    return later + warp_image(earlier, later)


def warp_sdf(sdf: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Applies a warp of any resolution to an SDF. Only the part around the object is worked on."""
    size, moved = sdf.shape, np.full_like(sdf, -SDF_LIMIT_PX)
    source = Window.around(sdf > 1 - SDF_LIMIT_PX)
    dx, dy = cv2.split(warp)  # OpenCV is several times faster on single planes.
    dx *= size[1] / warp.shape[1]
    dy *= size[0] / warp.shape[0]
    (left, right), (up, low) = (map(round, cv2.minMaxLoc(plane)[:2]) for plane in (dx, dy))
    target = Window(source.x - right, source.y - low, source.width + right - left, source.height + low - up)
    if source.width and min((window := target.grown(1, size))[2:]) > 0:
        source = source.grown(1, size)
        x, y = sample(dx, size, window), sample(dy, size, window)
        x += np.arange(window.width, dtype=np.float32) + np.float32(window.x - source.x)
        y += np.arange(window.height, dtype=np.float32)[:, None] + np.float32(window.y - source.y)
        moved[window.slices] = _interpolate(sdf[source.slices], x, y)
        if source.grown(1, size)[2:] != (source.width + 2, source.height + 2):
            # The SDF keeps falling beyond the picture's border, or an object that left the border would trail to it.
            beyond = np.maximum(np.maximum(-x, x + 1 - source.width), np.maximum(-y, y + 1 - source.height))
            moved[window.slices] = np.maximum(moved[window.slices] - np.maximum(beyond, 0), -SDF_LIMIT_PX)
    return moved


def _interpolate(sdf: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Samples an SDF, by Bessel's second-order interpolation near the outline. Over thousands of warps, OpenCV's linear
    kernel would blur an SDF away, and its cubic one would overshoot each small step by up to half."""
    value = cv2.remap(sdf, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    near = np.flatnonzero(abs(value) < SECOND_ORDER_PX)
    near = np.resize(near, (len(near) // 64 + 1, 64))  # OpenCV takes no row longer than 32,767.
    at = x.ravel()[near], y.ravel()[near]
    for coordinate, order in zip(at, ((2, 0), (0, 2)), strict=True):
        curvature = cv2.Sobel(sdf, -1, *order, ksize=1, scale=0.5, borderType=cv2.BORDER_REPLICATE)
        fraction = coordinate - np.floor(coordinate)
        sampled = cv2.remap(curvature, *at, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        value.ravel()[near] -= fraction * (1 - fraction) * sampled
    return value


def warp_points(points: np.ndarray, warp: np.ndarray, size: Size) -> np.ndarray:
    """Where points (P, 2) of the earlier picture are on the later one, which has this size."""
    scale = np.array(size[::-1]) / warp.shape[1::-1]
    moved = points
    for _ in range(3):  # A warp is stored at the place that a point arrives, which is found by iteration.
        moved = points - scale * sample_at(warp, (moved + 0.5) / scale - 0.5)
    return moved


def sample_at(warp: np.ndarray, points: np.ndarray) -> np.ndarray:
    return cv2.remap(warp, points[None].astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0]


def regridded_points(points: np.ndarray, source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """Points (..., 2) of x and y, on another grid of the same picture."""
    return (points + 0.5) * np.divide(target[1::-1], source[1::-1]) - 0.5


def rim(mask: np.ndarray) -> np.ndarray:
    """(P, 2): x and y of the pixels along all outlines of a mask that is not empty, in their order."""
    return np.concatenate(cv2.findContours(np.uint8(mask), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0])[:, 0]


def convex_hull(mask: np.ndarray) -> np.ndarray:
    """(H, W) bool: the filled hull of a bool or uint8 mask. That of an empty mask is empty."""
    hull = np.zeros(mask.shape, np.uint8)
    if outlines := cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        cv2.fillConvexPoly(hull, cv2.convexHull(np.concatenate(outlines)), 1)
    return hull.view(bool)
