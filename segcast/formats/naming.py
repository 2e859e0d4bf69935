"""Which frame a picture's name stands for."""

import re
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import NamedTuple

import numpy as np


class PictureName(NamedTuple):
    """The picture that an annotation was drawn on."""

    name: str
    several: bool = False
    """Whether it is one of several, which only their names tell apart."""
    rgb: Callable[[], np.ndarray | None] = lambda: None
    """Loads the picture itself, if the annotation holds it or lies beside it."""
    is_mask: bool = False
    """Whether the name is only the mask file's own, which need not refer to any frame."""

    @property
    def stem(self) -> str:
        return re.sub(r"\.[A-Za-z]\w{1,3}$", "", PureWindowsPath(self.name).name)

    @property
    def number(self) -> int | None:
        numbers = re.findall(r"\d{1,9}", self.stem)
        return int(numbers[-1]) if numbers else None

    @property
    def is_frame(self) -> bool:
        """Whether the name is plainly a frame's number, as CVAT's and segcast's are."""
        return bool(re.fullmatch(r"frame[-_ ]?\d+|\d{4,9}", self.stem, re.IGNORECASE))


Locate = Callable[[PictureName], int]


def by_number(named: PictureName) -> int:
    """The frame that a picture's name stands for, judged by the name alone, for when there is no source to search."""
    return (named.number or 0) if named.several or named.is_frame else 0
