"""Sizes, crops, spacings and distances as people type them."""

import re

import msgspec

from segcast.configs.settings import Distances
from segcast.errors import InputError


def size(text: str) -> tuple[int, int]:
    """WIDTHxHEIGHT as height and width."""
    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX\u00d7,]\s*(\d+)\s*", text)):
        raise InputError(f"size {text!r} should look like 1920x1080")
    return int(match[2]), int(match[1])


def crop(text: str) -> tuple[int, int, int, int]:
    if not (match := re.fullmatch(r"[\s(\[]*(\d+)[\s,;]+(\d+)[\s,;]+(\d+)[\s,;x]+(\d+)[\s)\]]*", text)):
        raise InputError(f"crop {text!r} should be left, top, width and height, such as 100,50,800,600")
    left, top, width, height = map(int, match.groups())
    return left, top, width, height


def spacing(text: str) -> tuple[float, float]:
    """Millimetres a pixel in x and y. One comma with no point beside it is a decimal comma."""
    bare = re.sub(r"\s*mm", "", text.strip())
    parts = re.split(r"\s*[xX\u00d7;]\s*|,?\s+" + ("|," if "." in bare else ""), bare)
    try:
        values = [float(part.replace(",", ".")) for part in parts]
    except ValueError:
        values = []
    if len(values) not in (1, 2) or not all(0 < value < 1000 for value in values):
        raise InputError(f"spacing {text!r} should be millimetres a pixel, such as 0.3, or 0.3x0.25 for x and y")
    return values[0], values[-1]


def distances(text: str) -> tuple[float, ...]:
    """Such as 1,2,3. If semicolons part them, a comma is a decimal comma."""
    bare = re.sub(r"\s*mm", "", text.strip())
    try:
        found = [float(part) for part in re.split(r"[\s,;]+", bare.replace(",", ".") if ";" in bare else bare) if part]
        return msgspec.convert([*dict.fromkeys(found)], Distances)
    except ValueError:
        raise InputError(f"distances {text!r} should be up to 16 numbers, such as 1,2,3 or 0.5,1.5") from None


def frames(text: str) -> tuple[int, int | None]:
    """The first frame, and the one after the last if there is an end."""
    match = re.fullmatch(r"\s*(\d{0,9})\s*:\s*(\d{0,9})\s*", text)
    if not match or (match[2] and int(match[2]) <= int(match[1] or 0)):
        raise InputError(f"frames {text!r} should look like 100:200, which is 100 to 199")
    return int(match[1] or 0), int(match[2]) if match[2] else None


def names(text: str) -> dict[int, str]:
    """Such as liver,tool for the ids from 1, or 1=liver,6=tool."""
    found: dict[int, str] = {}
    for part in re.split(r"[,;]", text.strip(" ,;")):
        match = re.fullmatch(r"\s*(?:(\d{1,3})\s*[=:]\s*)?(\S.{0,99}?)\s*", part)
        if not match or (label := int(match[1] or max(found, default=0) + 1)) in found or not label:
            raise InputError(f"names {text!r} should look like liver,tool for the values from 1, or 1=liver,6=tool")
        found[label] = match[2]
    return found
