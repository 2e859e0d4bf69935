"""Endoscope pictures: finding the field of view, and augmenting labelled pictures to resemble other operations."""

import cv2
import numpy as np

from segcast.limits import UNLABELLED
from segcast.prompters.geometry import convex_hull, resize

BORDER_LEVEL = 28
"""A pixel with no channel above this (of 255) may be the scope's border. A higher level cuts off dim tissue too."""
ROTATION_DEGREES, LOG_ZOOM, SHIFT_SHARE, BORDER_CHANCE = 25, 0.4, 0.15, 0.5
"""An augmented view's largest rotation, log scale (half of it when zooming out) and shift as a share of a side, and its
chance of a round black border. Wider ranges cover more scopes, but push more of the labels out of view."""


def field_of_view(rgb: np.ndarray) -> np.ndarray:
    """(H, W) bool: the convex hull of what is lit, so that a dark tool stays in and the scope's border stays out."""
    lit = cv2.morphologyEx(255 - cv2.inRange(rgb, (0, 0, 0), (BORDER_LEVEL,) * 3), cv2.MORPH_OPEN, np.ones((7, 7)))
    return convex_hull(lit)


def augment_view(
    rgb: np.ndarray, labels: np.ndarray, size: tuple[int, int], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Augments a picture and its labels, to look as another scope, light and patient might show them."""
    height, width = size
    centre = np.array([width, height]) / 2
    zoom = np.exp(random.uniform(-LOG_ZOOM / 2, LOG_ZOOM))
    matrix = cv2.getRotationMatrix2D(centre, random.uniform(-ROTATION_DEGREES, ROTATION_DEGREES), zoom)
    matrix[:, 2] += 2 * centre * random.uniform(-SHIFT_SHARE, SHIFT_SHARE, 2)
    labels = cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    labels = cv2.warpAffine(labels, matrix, (width, height), flags=cv2.INTER_NEAREST, borderValue=UNLABELLED)
    image = cv2.warpAffine(resize(rgb, size), matrix, (width, height), borderMode=cv2.BORDER_REFLECT) / np.float32(255)

    grey = image.mean(2, keepdims=True)
    image = np.clip(grey + (image - grey) * random.uniform(0.5, 1.4), 0, 1) ** np.exp(random.uniform(-0.4, 0.4))
    tint = random.normal(0, 0.25, (3, 4, 1)) + random.normal(0, 0.1, (3, 4, 3)) + random.normal(0, 0.12, 3)
    image = image * np.exp(cv2.resize(tint, (width, height), interpolation=cv2.INTER_CUBIC))
    image = cv2.GaussianBlur(image, (0, 0), random.uniform(0.1, 1.3))
    if random.random() < BORDER_CHANCE:
        rows, columns = np.ogrid[:height, :width]
        outside = np.hypot(columns - centre[0], rows - centre[1]) > random.uniform(0.38, 0.5) * width
        image[outside], labels[outside] = 0.03, 0
    return np.clip(255 * image, 0, 255).astype(np.uint8), labels
