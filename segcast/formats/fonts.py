"""Finds fonts on this machine for names in any script."""

import logging
from contextlib import suppress
from functools import cache

from matplotlib import font_manager

log = logging.getLogger(__name__)

USUAL_FONT = "DejaVu Sans"
"""It comes with Matplotlib."""


@cache
def lettered(text: str) -> tuple[str, list[str]]:
    """The text, with its code in place of each letter that no font has, and the fonts that it needs besides."""
    families = {letter: _family_of(letter) for letter in text}
    if None in families.values():
        log.warning("No font here has the letters of %s, so plots show their codes; install one, such as Noto", text)
    shown = "".join(letter if families[letter] else f"<U+{ord(letter):04X}>" for letter in text)
    return shown, sorted({family for family in families.values() if family} - {USUAL_FONT})


@cache
def font_file(letter: str) -> str:
    """Of a font that has this letter, if any has."""
    return font_manager.findfont(font_manager.FontProperties(family=[_family_of(letter) or USUAL_FONT]))


@cache
def _family_of(letter: str) -> str | None:
    if letter.isascii() or font_manager.get_font(font_manager.findfont(USUAL_FONT)).get_char_index(ord(letter)):
        return USUAL_FONT
    for file in sorted(font_manager.findSystemFonts()):  # Matplotlib's own list lacks any that are new.
        with suppress(RuntimeError, OSError):  # It cannot use colour or bitmap fonts.
            if (font := font_manager.get_font(file)).get_char_index(ord(letter)) and "Last" not in font.family_name:
                font_manager.fontManager.addfont(file)
                return font.family_name
    return None
