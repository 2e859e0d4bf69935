"""A ventricle's volume from one view, by the method of discs (Lang et al., JASE 28(1), 2015)."""

import math

import cv2
import numpy as np

from segcast.measures.shapes import clean_mask, scale_of
from segcast.prompters.geometry import Window
from segcast.wire import Spacing

DISCS = 20
"""The usual number in echocardiography's method of discs."""
ELONGATION, LEAST_SOLIDITY, UPRIGHT = (1.25, 3.5), 0.85, math.cos(math.radians(45))
"""A ventricle is this many times as long as it is wide, fills this share of its convex hull, and leans no farther."""


def volume(mask: np.ndarray, spacing: Spacing | None) -> float:
    """In millilitres, or with no spacing in cubic pixels. The discs are stacked along the mask's principal axis."""
    scale = scale_of(spacing)[::-1]
    points = np.argwhere(clean_mask(mask[Window.around(mask).slices])) * scale
    axis = np.linalg.eigh((points - points.mean(0)).T @ (points - points.mean(0)))[1][:, -1]
    along, pixel = np.sort(points @ axis), float(abs(axis) @ scale)
    ends = np.linspace(along[0] - pixel / 2, along[-1] + pixel / 2, DISCS + 1)
    # Each pixel is sampled at five places along the axis, or the pixel grid would alias with the discs' boundaries.
    below = np.mean([np.searchsorted(along + part * pixel, ends) for part in np.linspace(-0.4, 0.4, 5)], 0)
    height = ends[1] - ends[0]
    diameters = np.diff(below) * scale.prod() / height
    return float(math.pi / 4 * height * (diameters**2).sum()) / (1000 if spacing else 1)


def is_ventricular(mask: np.ndarray, spacing: Spacing | None) -> bool:
    """Whether a mask is shaped like a left ventricle in an apical view, with the apex up or down."""
    outline = max(cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=len)
    outline = (outline * scale_of(spacing)).astype(np.float32)
    moments = cv2.moments(outline)
    (narrow, long), axes = np.linalg.eigh([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]])
    solid = moments["m00"] > LEAST_SOLIDITY * cv2.contourArea(cv2.convexHull(outline))
    return bool(
        solid and ELONGATION[0] ** 2 * narrow < long < ELONGATION[1] ** 2 * narrow and abs(axes[1, 1]) > UPRIGHT
    )
