"""Augmentations of an annotated picture for fitting, which imitate what later frames might look like."""

import cv2
import numpy as np

from segcast.prompters.geometry import pixel_grid

ROTATION_DEGREES, LOG_ZOOM = 12, 0.25
"""The largest rotation and log scale. Each axis gets a further log scale of up to half as much.
These ranges and the next are estimates of what a held probe or scope does within a few seconds."""
SHIFT_SHARE, ELASTIC_SHARE = 0.1, 0.015
"""The largest shift, and the standard deviation of the elastic deformation, as shares of the view's side."""


def random_warp(size: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """The source position (h, w, 2) of each pixel of a view, under a random affine and elastic deformation."""
    angle = np.radians(random.uniform(-ROTATION_DEGREES, ROTATION_DEGREES))
    scales = np.exp(random.uniform(-LOG_ZOOM, LOG_ZOOM) + random.uniform(-LOG_ZOOM, LOG_ZOOM, 2) / 2)
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * scales
    extent = np.array(size[::-1])
    shift = extent * (0.5 + random.uniform(-SHIFT_SHARE, SHIFT_SHARE, 2)) - linear @ extent / 2
    knots = random.normal(0, ELASTIC_SHARE * max(size), (4, 4, 2))
    elastic = cv2.resize(knots, size[::-1], interpolation=cv2.INTER_CUBIC)
    return (cv2.transform(pixel_grid(size), np.c_[linear, shift]) + elastic).astype(np.float32)


def augment_photometric(rgb: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The picture with a random gain, gamma, shading, blur and noise."""
    size = rgb.shape[1::-1]
    shading = cv2.resize(random.normal(0, 0.3, (3, 4)).astype(np.float32), size, interpolation=cv2.INTER_CUBIC)
    noise = cv2.resize(random.normal(0, random.uniform(0, 0.12), (size[1] // 3, size[0] // 3)).astype(np.float32), size)
    image = (rgb / np.float32(255)) ** float(np.exp(random.uniform(-0.3, 0.3))) * np.exp(shading + noise)[..., None]
    return np.clip(255 * cv2.GaussianBlur(image, (0, 0), random.uniform(0.1, 1.2)), 0, 255).astype(np.uint8)
