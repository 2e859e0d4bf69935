"""Writes lines of text, in any script, on a picture."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from segcast.formats.fonts import font_file, lettered
from segcast.formats.label_images import Colour

WHITE, SHADE = (255, 255, 255), (0, 0, 0, 170)
LINE_SPACING = 1.35
"""Times the letters' size."""


def captioned(rgb: np.ndarray, lines: Sequence[tuple[str, Colour]], size_px: int) -> np.ndarray:
    """The picture with these lines in its bottom left corner, each on a dark ground."""
    image, height, margin = Image.fromarray(rgb), round(LINE_SPACING * size_px), size_px // 2
    draw = ImageDraw.Draw(image, "RGBA")
    for row, (text, colour) in enumerate(lines):
        letters = lettered(" ".join(text.split()))[0]
        runs = [(_font(file, size_px), "".join(run)) for file, run in groupby(letters, font_file)]
        left, top = float(margin), len(rgb) - height * (len(lines) - row)
        draw.rectangle((0, top, 2 * margin + sum(font.getlength(run) for font, run in runs), top + height - 1), SHADE)
        for font, run in runs:
            draw.text((left, top + size_px), run, colour, font, "ls")
            left += font.getlength(run)
    return np.asarray(image)


@cache
def _font(file: str, size_px: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size_px)
