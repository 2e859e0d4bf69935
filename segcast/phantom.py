"""A moving speckle phantom whose masks are exact: dark, beating ellipses in drifting tissue."""

import math

import cv2
import numpy as np

PERIOD_FRAMES = 60
"""The motion repeats, so a clip of this many frames loops with no seam."""


class Phantom:
    def __init__(
        self,
        size: tuple[int, int] = (480, 640),
        objects: int = 1,
        noise: float = 4,
        seed: int = 0,
        radius: float = 0.26,
    ) -> None:
        self.size, self._noise, self._seed = size, noise, seed
        random = np.random.default_rng(seed)
        height, width = size
        self._grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
        columns = math.ceil(math.sqrt(objects))
        cell = np.array([width, height]) * 0.7 / columns
        self._ellipses = [
            (
                np.array([width, height]) * 0.15 + cell * (np.array(divmod(i, columns))[::-1] + 0.5),
                cell.min() * radius * np.array([1, 0.7]),
            )
            for i in range(objects)
        ]
        waves = cv2.GaussianBlur(
            random.normal(size=(*size, 2)).astype(np.float32), (0, 0), height / 200, sigmaY=height / 400
        )
        speckle = np.hypot(waves[..., 0], waves[..., 1])
        layers = cv2.resize(random.uniform(90, 150, (12, 5)), (width, height), interpolation=cv2.INTER_CUBIC)
        self.tissue = (layers * np.sqrt(speckle / speckle.mean())).astype(np.float32)
        self._scene = self.tissue * cv2.GaussianBlur(np.where(self._labels(self._grid), 0.2, 1), (0, 0), 1).astype(
            np.float32
        )

    def frame(
        self, index: int, shift: tuple[float, float] = (0, 0), hidden: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """RGB (H, W, 3) and labels (H, W). `shift` moves everything in x and y, and `hidden` takes the objects out."""
        phase = 2 * math.pi * index / PERIOD_FRAMES
        centre = np.array(self.size[::-1]) / 2
        drift = centre * (0.1 * math.sin(phase), 0.04 * math.sin(2 * phase)) + shift
        origins = ((self._grid - centre - drift) * (1.06 - 0.06 * math.cos(2 * phase)) + centre).astype(np.float32)
        grey = cv2.remap(
            self.tissue if hidden else self._scene, origins, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
        )
        grey += self._noise * np.random.default_rng([self._seed, index]).standard_normal(self.size, np.float32)
        labels = np.zeros(self.size, np.uint8) if hidden else self._labels(origins)
        return cv2.cvtColor(grey.clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB), labels

    def _labels(self, points: np.ndarray) -> np.ndarray:
        labels = np.zeros(self.size, np.uint8)
        for label, (centre, radii) in enumerate(self._ellipses, 1):
            x, y = ((points[..., axis] - float(centre[axis])) / float(radii[axis]) for axis in (0, 1))
            labels[x * x + y * y <= 1] = label
        return labels
