"""Takes off what a scanner paints in colour over a grey scan: Doppler, traces, calipers and text.

White marks stay, since bright speckle and bone look the same.
"""

import cv2
import numpy as np

from segcast.prompters.geometry import Window

GREY_SPREAD, PAINT_SPREAD = 6, 40
"""In levels between a pixel's highest and lowest channel. A codec leaves grey within the first, and paint is beyond the
second."""
DARK_LEVEL = 16
"""Darker pixels are left out when asking whether a picture is grey, since any picture's border is."""
NEAR_PX = 9
"""A stroke is filled from the tissue in a square of this side."""
BLOOD_PERCENTILE = 25
"""Colour flow lies on blood, which is as dark as this share of the tissue beside the colour."""


def without_overlays(rgb: np.ndarray) -> np.ndarray:
    """The same array if nothing is painted on it, or if it is not a grey picture.

    Strokes are filled in from around them. A patch of colour is filled with blood's level, or with its own lowest
    channel if that is brighter, as it is where tissue shows through a tint.
    """
    sample = rgb[::16, ::16].reshape(-1, 3)
    if not len(lit := sample[sample.max(1) > DARK_LEVEL]) or np.median(np.ptp(lit, axis=1)) > GREY_SPREAD:
        return rgb
    red, green, blue = cv2.split(rgb)
    lowest, highest = cv2.min(cv2.min(red, green), blue), cv2.max(cv2.max(red, green), blue)
    if not (paint := highest - lowest > PAINT_SPREAD).any():
        return rgb
    near = Window.around(paint).grown(NEAR_PX, paint.shape).slices
    paint, grey = cv2.dilate(paint[near].view(np.uint8), np.ones((3, 3), np.uint8)), lowest[near]
    clear = 1 - paint
    total, count = (cv2.boxFilter(part, cv2.CV_16U, (NEAR_PX,) * 2, normalize=False) for part in (grey * clear, clear))
    beside = grey[(count < NEAR_PX**2) & clear.view(bool)]
    fill = np.maximum(grey, np.uint8(np.percentile(beside, BLOOD_PERCENTILE) if len(beside) else 0))
    cv2.copyTo(cv2.divide(total, count, dtype=cv2.CV_8U), np.uint8(count > NEAR_PX**2 // 3), fill)
    cleaned = rgb.copy()
    cv2.copyTo(cv2.cvtColor(fill, cv2.COLOR_GRAY2RGB), paint, cleaned[near])
    return cleaned
