"""One click or one box can mean many things. SAM favours the largest, which in ultrasound is the whole fan."""

from typing import NamedTuple

import cv2
import numpy as np

from segcast.prompters.geometry import Window, dice, resize

CROPS = (0.7, 0.4)
"""Beside the whole picture, SAM sees squares around the click, of these shares of the shorter side."""
LIT_LEVEL, MOST_LIT = 5, 0.4
"""A mask with more than this share of what is brighter than the level is the field of view, or a large part of it."""
MOST_CUT = 0.15
"""A mask that takes more of its crop's border goes on outside it."""
SIZE_POWER = 0.3
"""SAM is as sure of a speck as of an organ, so the area counts a little."""
SURE_IOU, VOTES, VOTE_BLUR = 0.8, 0.35, 0.08
"""Where SAM is less sure of its best mask, each is ragged and wrong in its own way. Then a pixel needs this share of
their votes, smoothed over this share of the root of the best one's area."""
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

    judged = sorted(((*merit(choice), choice) for choice in choices), key=lambda row: row[:2], reverse=True)
    offered, voters = (
        [choice.mask for *_, choice in judged],
        [(say, c.mask) for fit, say, c in judged if fit and say > 0],
    )
    if len(voters) > 1 and judged[0][2].iou <= SURE_IOU:
        offered.insert(0, _voted(voters))
    masks: list[np.ndarray] = []
    for mask in offered:
        if mask.any() and all(dice(mask, other) < ALIKE for other in masks):
            masks.append(mask)
    return masks or offered[:1]


def _voted(voters: list[tuple[float, np.ndarray]]) -> np.ndarray:
    size, blur_px = voters[0][1].shape, VOTE_BLUR * np.count_nonzero(voters[0][1]) ** 0.5
    shrink = max(1.0, blur_px / 3)  # So that a wide blur costs no more than a narrow one.
    small = max(1, round(size[0] / shrink)), max(1, round(size[1] / shrink))
    votes = np.average(
        [resize(mask.astype(np.float32), small) for _, mask in voters], 0, [say**0.5 for say, _ in voters]
    )
    return resize(cv2.GaussianBlur(votes, (0, 0), blur_px / shrink), size) > VOTES


def boxed(logits: list[np.ndarray], ious: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The candidate that is sure, sharp, and fills its box. For a loose box, SAM's own choice may be a speck."""

    def merit(index: int) -> float:
        left, top, width, height = Window.around(logits[index] > 0)
        shared = np.prod(
            (np.minimum((left + width, top + height), corners[1]) - np.maximum((left, top), corners[0])).clip(0)
        )
        fit = shared / (width * height + np.prod(corners[1] - corners[0]) - shared)
        return ious[index] * fit * np.count_nonzero(logits[index] > 1) / max(1, np.count_nonzero(logits[index] > -1))

    return logits[max(range(len(logits)), key=merit)]
