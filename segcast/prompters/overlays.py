"""Takes off what a scanner paints over a grey scan: colour Doppler, traces, calipers and text."""

import cv2
import numpy as np

from segcast.prompters.geometry import Window

GREY_SPREAD, PAINT_SPREAD = 6, 40
"""In levels between a pixel's highest and lowest channel. A codec leaves grey within the first, and paint is beyond the
second."""
DARK_LEVEL = 16
"""Darker pixels are left out when asking whether a picture is grey, since any picture's border is."""
WHITE_LEVEL, WHITE_RISE = 235, 70
"""A white mark is this bright, and this many levels above what is on both sides of it."""
STROKE_PX, LETTER_PX = 7, 24
"""It is thinner than the first and shorter than the second, which spares the bright line of a bone."""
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
    if not (paint := (white := _white_marks(lowest)) | (highest - lowest > PAINT_SPREAD)).any():
        return rgb
    near = Window.around(paint).grown(NEAR_PX, paint.shape).slices
    paint, grey = cv2.dilate(paint[near].view(np.uint8), np.ones((3, 3), np.uint8)), lowest[near] * ~white[near]
    clear = 1 - paint
    total, count = (cv2.boxFilter(part, cv2.CV_16U, (NEAR_PX,) * 2, normalize=False) for part in (grey * clear, clear))
    beside = grey[(count < NEAR_PX**2) & clear.view(bool)]
    fill = np.maximum(grey, np.uint8(np.percentile(beside, BLOOD_PERCENTILE) if len(beside) else 0))
    cv2.copyTo(cv2.divide(total, count, dtype=cv2.CV_8U), np.uint8(count > NEAR_PX**2 // 3), fill)
    cleaned = rgb.copy()
    cv2.copyTo(cv2.cvtColor(fill, cv2.COLOR_GRAY2RGB), paint, cleaned[near])
    return cleaned


def _white_marks(grey: np.ndarray) -> np.ndarray:
    if (white := grey > WHITE_LEVEL).any():
        near, stroke = Window.around(white).grown(STROKE_PX, grey.shape).slices, np.ones((STROKE_PX,) * 2, np.uint8)
        _, parts, stats, _ = cv2.connectedComponentsWithStats(white[near].view(np.uint8))
        short = stats[:, 2:4].max(1) <= LETTER_PX
        rises = cv2.morphologyEx(grey[near], cv2.MORPH_TOPHAT, stroke)[white[near]]
        white[white] = short[parts[white[near]]] & (rises > WHITE_RISE)
    return white
