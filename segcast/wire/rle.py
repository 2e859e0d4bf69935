"""COCO's run-length encoding, found for all objects in one pass over the columns that hold any."""

from collections.abc import Iterable

import cv2
import numpy as np
from msgspec import Struct
from pycocotools import mask as coco

from segcast.errors import InputError


class Rle(Struct, frozen=True):
    size: tuple[int, int]
    counts: str

    @staticmethod
    def of(mask: np.ndarray) -> "Rle":
        return encode((np.asarray(mask) != 0).view(np.uint8), [1])[1]

    @staticmethod
    def empty(size: tuple[int, int]) -> "Rle":
        return Rle.of_runs([size[0] * size[1]], size)

    @staticmethod
    def of_runs(runs: list[int], size: tuple[int, int]) -> "Rle":
        packed = coco.frPyObjects({"size": list(size), "counts": _checked(runs, size)}, *size)
        return Rle(size, packed["counts"].decode())

    def runs(self) -> list[int]:
        """They are unpacked here because pycocotools trusts them, and they may come from a client."""
        runs: list[int] = []
        value = shift = 0
        for digit in (code - 48 for code in self.counts.encode()):
            value, shift = value | (digit & 31) << shift, shift + 5
            if not digit & 32 or shift > 60:
                value -= (digit & 16) << shift - 4
                runs.append(value + (runs[-2] if len(runs) > 2 else 0))
                value = shift = 0
        return _checked(runs, self.size)

    def area(self) -> int:
        return sum(self.runs()[1::2])

    def decode(self) -> np.ndarray:
        """(H, W) bool."""
        runs = self.runs()
        columns = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(self.size[::-1])
        return cv2.transpose(columns.view(np.uint8)).view(bool)


def _checked(runs: list[int], size: tuple[int, int]) -> list[int]:
    if sum(runs) != size[0] * size[1] or min(runs, default=-1) < 0:
        raise InputError(f"a mask's run lengths do not fill its {size[1]}x{size[0]} pixels")
    return runs


def encode(labels: np.ndarray, ids: Iterable[int]) -> dict[int, Rle]:
    height, width = labels.shape
    left, _, span, _ = cv2.boundingRect(labels.max(0, keepdims=True))
    pixels = np.concatenate(
        [[0], cv2.transpose(labels[:, left : left + max(1, span)]).ravel(), [0]], dtype=np.uint8, casting="unsafe"
    )
    changes = np.flatnonzero(pixels[1:] != pixels[:-1])
    masks = {}
    for label in ids:
        edges = changes[(pixels[changes] == label) | (pixels[changes + 1] == label)] + left * height
        runs = np.diff(edges[edges < labels.size], prepend=0, append=labels.size)
        masks[label] = Rle.of_runs(runs.tolist(), (height, width))
    return masks
