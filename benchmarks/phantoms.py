"""Speckle phantoms whose true numbers are known: a chamber that contracts, and a layer whose thickness changes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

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


def layer(start_mm: float, end_mm: float, lasting: float, bright: bool, frames: int = 60, seed: int = 0) -> Frames:
    """A curved band that drifts a little. Its lower side moves, and the speckle does not follow it."""
    size = 480, 640
    x, y = (pixel_grid(size) - np.float32([320, 220])).transpose(2, 0, 1)
    for index, speckle in zip(range(frames), Speckle(size, 1.6, lasting, seed), strict=False):
        thickness = (start_mm + (end_mm - start_mm) * index / (frames - 1)) / LAYER_MM_PER_PX
        depth = np.hypot(x, y - 1500 - 8 * math.sin(index / 12)) - 1500
        inside = (depth <= 0) & (depth > -thickness) & (abs(x) < 230)
        yield shown(np.where(inside, *((150, 70) if bright else (55, 130))), speckle), inside
