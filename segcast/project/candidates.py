"""Ranks SAM's candidate masks for a click or a box. SAM favours the largest, which in ultrasound is the whole fan."""

from typing import NamedTuple

import cv2
import numpy as np

from segcast.prompters.geometry import Window, dice, resize

CROP_SHARES = (0.7, 0.4)
"""SAM also sees squares around the click, of these shares of the shorter side, so that it offers smaller masks too."""
LIT_LEVEL, MAX_LIT_SHARE = 5, 0.4
"""A mask that covers over this share of the pixels above this grey level is taken for the fan, and is ranked last."""
MAX_BORDER_SHARE = 0.15
"""A mask that covers over this share of its crop's border was cut off by the crop, and is ranked last."""
AREA_EXPONENT = 0.3
"""A mask's score is its predicted IoU times its area to this power, since SAM is as sure of a speck as of an organ."""
SURE_IOU, VOTE_SHARE, VOTE_BLUR_SHARE = 0.8, 0.35, 0.08
"""Up to this predicted IoU, each candidate is ragged and wrong in its own way, so their vote is offered first. A pixel
needs this share of the votes, after a blur whose sigma is this share of the square root of the best mask's area."""
DUPLICATE_DICE = 0.9
"""A mask with this Dice or more against a better one is dropped, so that the choices differ visibly."""


class MaskCandidate(NamedTuple):
    mask: np.ndarray
    iou: float
    window: Window


def windows_around(x: float, y: float, size: tuple[int, int]) -> list[Window]:
    windows = []
    for side in (max(8, round(share * min(size))) for share in CROP_SHARES):
        left, top = np.clip((x - side / 2, y - side / 2), 0, np.array(size[::-1]) - side).astype(int).tolist()
        windows.append(Window(left, top, side, side))
    return windows


def ranked(choices: list[MaskCandidate], rgb: np.ndarray) -> list[np.ndarray]:
    """The distinct masks among the choices, with the likeliest first."""
    lit = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) > LIT_LEVEL

    def rate(choice: MaskCandidate) -> tuple[bool, float]:
        part = choice.mask[choice.window.slices]
        cut = part.shape != lit.shape and np.r_[part[0], part[-1], part[:, 0], part[:, -1]].mean() > MAX_BORDER_SHARE
        too_large = np.count_nonzero(choice.mask & lit) > MAX_LIT_SHARE * np.count_nonzero(lit)
        return bool(part.any() and not (cut or too_large)), choice.iou * int(part.sum()) ** AREA_EXPONENT

    scored = sorted(((*rate(choice), choice) for choice in choices), key=lambda row: row[:2], reverse=True)
    offered = [choice.mask for *_, choice in scored]
    voters = [(weight, c.mask) for valid, weight, c in scored if valid and weight > 0]
    if len(voters) > 1 and scored[0][2].iou <= SURE_IOU:
        offered.insert(0, _vote(voters))
    masks: list[np.ndarray] = []
    for mask in offered:
        if mask.any() and all(dice(mask, other) < DUPLICATE_DICE for other in masks):
            masks.append(mask)
    return masks or offered[:1]


def _vote(voters: list[tuple[float, np.ndarray]]) -> np.ndarray:
    size, blur_px = voters[0][1].shape, VOTE_BLUR_SHARE * np.count_nonzero(voters[0][1]) ** 0.5
    shrink = max(1.0, blur_px / 3)  # So that a wide blur costs no more than a narrow one.
    small = max(1, round(size[0] / shrink)), max(1, round(size[1] / shrink))
    masks = [resize(mask.astype(np.float32), small) for _, mask in voters]
    votes = np.average(masks, 0, [weight**0.5 for weight, _ in voters])
    return resize(cv2.GaussianBlur(votes, (0, 0), blur_px / shrink), size) > VOTE_SHARE


def best_for_box(logits: list[np.ndarray], ious: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The logits with the best predicted IoU, box IoU and stability. For a loose box, SAM's pick may be a speck."""

    def score(index: int) -> float:
        left, top, width, height = Window.around(logits[index] > 0)
        sides = np.minimum((left + width, top + height), corners[1]) - np.maximum((left, top), corners[0])
        overlap = np.prod(sides.clip(0))
        box_iou = overlap / (width * height + np.prod(corners[1] - corners[0]) - overlap)
        core, extent = np.count_nonzero(logits[index] > 1), np.count_nonzero(logits[index] > -1)
        return ious[index] * box_iou * core / max(1, extent)

    return logits[max(range(len(logits)), key=score)]
