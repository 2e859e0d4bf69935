"""Made-up views of an annotated picture, for fitting: what the next frames might look like."""

import cv2
import numpy as np

from segcast.prompters.geometry import pixel_grid

TURN_DEGREES = 12
ZOOM = 0.25
"""The standard deviation of the scale's logarithm is half of this; the two axes differ by half again."""
SHIFT = 0.1
BEND = 0.015
"""As shares of the view's side."""


def random_warp(size: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """Where each pixel of a view comes from (h, w, 2): a turn, a stretch, a shift and a smooth bend."""
    angle = np.radians(random.uniform(-TURN_DEGREES, TURN_DEGREES))
    scales = np.exp(random.uniform(-ZOOM, ZOOM) + random.uniform(-ZOOM, ZOOM, 2) / 2)
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * scales
    extent = np.array(size[::-1])
    shift = extent * (0.5 + random.uniform(-SHIFT, SHIFT, 2)) - linear @ extent / 2
    bend = cv2.resize(random.normal(0, BEND * max(size), (4, 4, 2)), size[::-1], interpolation=cv2.INTER_CUBIC)
    return (cv2.transform(pixel_grid(size), np.c_[linear, shift]) + bend).astype(np.float32)


def relit(rgb: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Another gain, gamma, shading, focus and noise."""
    size = rgb.shape[1::-1]
    shading = cv2.resize(random.normal(0, 0.3, (3, 4)).astype(np.float32), size, interpolation=cv2.INTER_CUBIC)
    grain = cv2.resize(random.normal(0, random.uniform(0, 0.12), (size[1] // 3, size[0] // 3)).astype(np.float32), size)
    light = (rgb / np.float32(255)) ** float(np.exp(random.uniform(-0.3, 0.3))) * np.exp(shading + grain)[..., None]
    return np.clip(255 * cv2.GaussianBlur(light, (0, 0), random.uniform(0.1, 1.2)), 0, 255).astype(np.uint8)
