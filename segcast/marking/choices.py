"""One click can mean many things. SAM's own estimate favours the largest, which in ultrasound is the whole fan."""

from typing import NamedTuple

import cv2
import numpy as np

from segcast.prompters.geometry import Window, dice

CROPS = (0.7, 0.4)
"""Beside the whole picture, SAM sees squares around the click, of these shares of the shorter side."""
LIT_LEVEL, MOST_LIT = 5, 0.4
"""A mask with more than this share of what is brighter than the level is the field of view, or a large part of it."""
MOST_CUT = 0.15
"""A mask that takes more of its crop's border goes on outside it."""
SIZE_POWER = 0.15
"""SAM is as sure of a speck as of an organ, so the area counts a little."""
ALIKE = 0.9
"""The Dice from which two masks are one choice."""


class Choice(NamedTuple):
    mask: np.ndarray
    iou: float
    window: Window


def windows_around(x: float, y: float, size: tuple[int, int]) -> list[Window]:
    windows = []
    for side in (max(8, round(share * min(size))) for share in CROPS):
        left, top = np.clip((x - side / 2, y - side / 2), 0, np.array(size[::-1]) - side).astype(int).tolist()
        windows.append(Window(left, top, side, side))
    return windows


def ranked(choices: list[Choice], rgb: np.ndarray) -> list[np.ndarray]:
    """The masks that differ, the likeliest first."""
    lit = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) > LIT_LEVEL

    def merit(choice: Choice) -> tuple[bool, float]:
        part = choice.mask[choice.window.slices]
        cut = part.shape != lit.shape and np.r_[part[0], part[-1], part[:, 0], part[:, -1]].mean() > MOST_CUT
        vast = np.count_nonzero(choice.mask & lit) > MOST_LIT * np.count_nonzero(lit)
        return bool(part.any() and not (cut or vast)), choice.iou * int(part.sum()) ** SIZE_POWER

    masks: list[np.ndarray] = []
    for choice in sorted(choices, key=merit, reverse=True):
        if not masks or (choice.mask.any() and all(dice(choice.mask, mask) < ALIKE for mask in masks)):
            masks.append(choice.mask)
    return masks
