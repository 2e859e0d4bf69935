"""A ventricle's volume from one view, by the method of discs (Lang et al., JASE 28(1), 2015)."""

import math

import numpy as np

from segcast.measures.shapes import clean_mask
from segcast.prompters.geometry import Window
from segcast.wire import Spacing

DISCS = 20
"""The usual number in echocardiography's method of discs."""


def volume(mask: np.ndarray, spacing: Spacing | None) -> float:
    """In millilitres, or with no spacing in cubic pixels. The discs are stacked along the mask's principal axis."""
    scale = np.array([spacing.y_mm, spacing.x_mm] if spacing else [1.0, 1.0])
    points = np.argwhere(clean_mask(mask[Window.around(mask).slices])) * scale
    axis = np.linalg.eigh((points - points.mean(0)).T @ (points - points.mean(0)))[1][:, -1]
    along, pixel = np.sort(points @ axis), float(abs(axis) @ scale)
    ends = np.linspace(along[0] - pixel / 2, along[-1] + pixel / 2, DISCS + 1)
    # Each pixel is sampled at five places along the axis, or the pixel grid would alias with the discs' boundaries.
    below = np.mean([np.searchsorted(along + part * pixel, ends) for part in np.linspace(-0.4, 0.4, 5)], 0)
    height = ends[1] - ends[0]
    diameters = np.diff(below) * scale.prod() / height
    return float(math.pi / 4 * height * (diameters**2).sum()) / (1000 if spacing else 1)
