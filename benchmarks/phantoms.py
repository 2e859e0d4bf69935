"""Speckle phantoms whose true numbers are known: a chamber that contracts, and a layer whose thickness changes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from segcast.prompters.geometry import pixel_grid

Frames = Iterator[tuple[np.ndarray, np.ndarray]]
"""Pictures with their true masks."""
LAYER_MM_PER_PX = 0.03


@dataclass
class Speckle:
    """Scatterers that keep this correlation from one frame to the next."""

    size: tuple[int, int]
    grain_px: float
    lasting: float
    seed: int = 0

    def __iter__(self) -> Iterator[np.ndarray]:
        random, waves = np.random.default_rng(self.seed), None
        while True:
            fresh = cv2.GaussianBlur(
                random.standard_normal((*self.size, 2), np.float32), (0, 0), 1.5 * self.grain_px, sigmaY=self.grain_px
            )
            fresh /= fresh.std() * 2**0.5
            waves = fresh if waves is None else self.lasting * waves + (1 - self.lasting**2) ** 0.5 * fresh
            yield np.hypot(waves[..., 0], waves[..., 1])


def shown(brightness: np.ndarray, speckle: np.ndarray) -> np.ndarray:
    """Compressed, as a scanner does it."""
    return np.dstack(
        [np.clip(cv2.GaussianBlur(np.float32(brightness), (0, 0), 0.8) * speckle**0.6, 0, 255).astype(np.uint8)] * 3
    )


def chamber(side: int, change: float, lasting: float, frames: int = 18, period: int = 34, seed: int = 0) -> Frames:
    """Its area falls by the share `change` in half a period. The wall keeps its volume, and so thickens."""
    radii, places = side * np.float32([0.16, 0.28]), pixel_grid((side, side)) - np.float32(side / 2 - 0.5)
    radius = np.hypot(*(places / radii).transpose(2, 0, 1)) + 1e-6
    for index, speckle in zip(range(frames), Speckle((side, side), max(0.6, side / 250), lasting, seed), strict=False):
        area = 1 - change * math.sin(math.pi * index / period) ** 2
        inside = radius**2 < area
        first = np.where(inside, radius / area**0.5, np.sqrt(radius**2 + 1 - area))
        origins = np.float32(places * (first / radius)[..., None] + side / 2 - 0.5)
        moved = cv2.remap(speckle, origins, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        yield shown(np.select([inside, first < 1.45], [30, 150], 85), moved), inside


class Layer(NamedTuple):
    """A curved layer that drifts a little. Its lower side moves, and the speckle does not follow it."""

    start_mm: float
    end_mm: float
    wedge: bool = False
    """A wedge has that thickness 3 mm from its margin and beyond. Nearer, it tapers to a blunt tip."""
    levels: tuple[int, int, int] = (130, 55, 130)
    """The brightness above it, in it and under it."""
    grain_px: float = 1.6
    lasting: float = 0.9
    mirrored: bool = False

    def frames(self, count: int = 60, seed: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray, tuple[float, float]]]:
        """Each picture with its true mask, and x and y of the margin."""
        size = 480, 640
        x, y = (pixel_grid(size) - np.float32([319.5, 220])).transpose(2, 0, 1)
        x = -x if self.mirrored else x
        for index, speckle in zip(range(count), Speckle(size, self.grain_px, self.lasting, seed), strict=False):
            thickness = (self.start_mm + (self.end_mm - self.start_mm) * index / (count - 1)) / LAYER_MM_PER_PX
            across, down = 10 * math.sin(index / 9), 8 * math.sin(index / 12)
            along, depth = x - across + 230, 1500 - np.hypot(x - across, y - 1500 - down)
            thickness *= np.clip(along * LAYER_MM_PER_PX / 3, 0, 1) ** 0.5 if self.wedge else 1
            inside = (depth >= 0) & (depth < thickness) & (along > 0) & (along < 460)
            margin = (
                319.5 + (across - 230) * (-1 if self.mirrored else 1),
                220 + down + 1500 - math.sqrt(1500**2 - 230**2),
            )
            yield shown(np.select([inside, depth < 0], self.levels[1::-1], self.levels[2]), speckle), inside, margin
