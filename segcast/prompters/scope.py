"""Pictures through a surgical scope: where its view ends, and made-up views of other operations."""

import cv2
import numpy as np

from segcast.labels import UNLABELLED
from segcast.prompters.geometry import resize

DARK = 28
"""The border's brightest channel stays under this."""
TURN_DEGREES, ZOOM, SHIFT = 25, 0.4, 0.15
BORDER_CHANCE = 0.5


def field_of_view(rgb: np.ndarray) -> np.ndarray:
    """(H, W) bool: the convex hull of what is lit, so that a dark tool stays in and the scope's border stays out."""
    lit = cv2.morphologyEx(255 - cv2.inRange(rgb, (0, 0, 0), (DARK,) * 3), cv2.MORPH_OPEN, np.ones((7, 7)))
    view = np.zeros_like(lit)
    if outlines := cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        cv2.fillConvexPoly(view, cv2.convexHull(np.concatenate(outlines)), 1)
    return view > 0


def random_view(
    rgb: np.ndarray, labels: np.ndarray, size: tuple[int, int], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A labelled picture as another scope, light and patient might show it."""
    height, width = size
    centre = np.array([width, height]) / 2
    zoom = np.exp(random.uniform(-ZOOM / 2, ZOOM))
    matrix = cv2.getRotationMatrix2D(centre, random.uniform(-TURN_DEGREES, TURN_DEGREES), zoom)
    matrix[:, 2] += 2 * centre * random.uniform(-SHIFT, SHIFT, 2)
    labels = cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    labels = cv2.warpAffine(labels, matrix, (width, height), flags=cv2.INTER_NEAREST, borderValue=UNLABELLED)
    light = cv2.warpAffine(resize(rgb, size), matrix, (width, height), borderMode=cv2.BORDER_REFLECT) / np.float32(255)

    grey = light.mean(2, keepdims=True)
    light = np.clip(grey + (light - grey) * random.uniform(0.5, 1.4), 0, 1) ** np.exp(random.uniform(-0.4, 0.4))
    tint = random.normal(0, 0.25, (3, 4, 1)) + random.normal(0, 0.1, (3, 4, 3)) + random.normal(0, 0.12, 3)
    light = light * np.exp(cv2.resize(tint, (width, height), interpolation=cv2.INTER_CUBIC))
    light = cv2.GaussianBlur(light, (0, 0), random.uniform(0.1, 1.3))
    if random.random() < BORDER_CHANCE:
        rows, columns = np.ogrid[:height, :width]
        outside = np.hypot(columns - centre[0], rows - centre[1]) > random.uniform(0.38, 0.5) * width
        light[outside], labels[outside] = 0.03, 0
    return np.clip(255 * light, 0, 255).astype(np.uint8), labels
