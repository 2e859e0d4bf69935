"""COCO's run-length encoding, found for all objects in one pass over the box that holds them."""

from collections.abc import Iterable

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
        runs, mask, height = self.runs(), np.zeros(self.size, bool), self.size[0]
        if len(runs) > 1 and height:  # Only the columns that it reaches are turned into rows, which is the slow part.
            left, right = runs[0] // height, -(-sum(runs[: len(runs) // 2 * 2]) // height)
            columns = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(self.size[::-1])
            mask[:, left:right] = columns[left:right].T
        return mask


def _checked(runs: list[int], size: tuple[int, int]) -> list[int]:
    if sum(runs) != size[0] * size[1] or min(runs, default=-1) < 0:
        raise InputError(f"a mask's run lengths do not fill its {size[1]}x{size[0]} pixels")
    return runs


def encode(labels: np.ndarray, ids: Iterable[int]) -> dict[int, Rle]:
    (height, width), rows = labels.shape, _span(labels.max(1))
    columns = _span(labels[rows].max(0, initial=0))
    padded = np.pad(labels[rows, columns].astype(np.uint8, copy=False), ((1, 1), (0, 0)))
    changes, pixels = np.flatnonzero(padded[1:] != padded[:-1]), padded.ravel()
    down, across = np.divmod(changes, max(1, padded.shape[1]))
    places = (columns.start + across) * height + rows.start + down
    masks = {}
    for label in ids:
        touching = (pixels[changes] == label) | (pixels[changes + padded.shape[1]] == label)
        # A run that goes on in the next column has two edges in one place.
        edges, counts = np.unique(places[touching], return_counts=True)
        runs = np.diff(edges[(counts == 1) & (edges < labels.size)], prepend=0, append=labels.size)
        masks[label] = Rle.of_runs(runs.tolist(), (height, width))
    return masks


def box(mask: Rle) -> list[int]:
    """The x, y, width and height of a mask that was encoded here. A client's runs are not to be trusted with it."""
    return coco.toBbox({"size": list(mask.size), "counts": mask.counts}).astype(int).tolist()


def _span(values: np.ndarray) -> slice:
    """From the first that is not 0 to the last."""
    found = np.flatnonzero(values)
    return slice(found[0], found[-1] + 1) if len(found) else slice(0, 0)
