"""Finds the part of a screen that shows the scan, or the scope's view."""

import cv2
import numpy as np

from segcast.prompters.geometry import Window, convex_hull

LIT_LEVELS = 4
"""A pixel that differs from the screen's background by more than this shows something. Blood is often no brighter."""
PLAIN_SHARE = 0.2
"""A screen has a background if this share of its border is of one dark level. If not, the view fills it."""
BRIGHTEST_BACKGROUND = 64
"""In grey levels."""
TEXT = np.ones((5, 5), np.uint8)
"""What this does not fit into, on a picture of about 128 px, is text or a grey bar."""
LEAST_SHARE = 0.05
"""A lit part above or below the main one, with this share of its area, is more of the same scan beyond a dark band."""


def lit_pixels(grey: np.ndarray) -> np.ndarray:
    """(H, W) bool: all that is not the screen's background."""
    border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
    background = np.bincount(border, minlength=256)[:BRIGHTEST_BACKGROUND].argmax()
    plain = np.mean(abs(border - background) <= LIT_LEVELS) >= PLAIN_SHARE
    return abs(grey - background) > (LIT_LEVELS if plain else -1)


def scan_area(lit: np.ndarray, near: Window | None = None) -> np.ndarray:
    """(H, W) bool: the convex hull of the largest lit part, or of the largest that reaches into the window `near`."""
    solid = cv2.morphologyEx(cv2.morphologyEx(lit.view(np.uint8), cv2.MORPH_CLOSE, None), cv2.MORPH_OPEN, TEXT)
    _, parts, stats, centres = cv2.connectedComponentsWithStats(solid)
    if not (candidates := np.setdiff1d(parts[(near or Window.whole(lit.shape)).slices], 0)).size:
        return np.ones(lit.shape, bool)
    left, _, width, _, area = stats[candidates[stats[candidates, cv2.CC_STAT_AREA].argmax()]]
    chosen = (abs(centres[:, 0] - left - width / 2) < width / 2) & (stats[:, cv2.CC_STAT_AREA] >= LEAST_SHARE * area)
    return convex_hull(solid & chosen[parts])
