"""Label images: what their values mean, and the colours that they are shown in."""

import colorsys
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from segcast import limits
from segcast.errors import InputError
from segcast.limits import UNLABELLED
from segcast.wire import Rle, rle

PALETTE = np.array(
    [(0, 0, 0)] + [colorsys.hsv_to_rgb((0.45 + 0.382 * label) % 1, 0.7, 255) for label in range(254)] + [(255,) * 3]
).astype(np.uint8)
"""(256, 3). Hues step by the golden angle, so that near ids look unlike."""


class LabelledPicture(NamedTuple):
    rgb: np.ndarray
    labels: np.ndarray


def validate_labels(labels: np.ndarray, what: str = "the annotation") -> np.ndarray:
    """Checks that labels mark an object, and returns them as uint8. 255 is unlabelled, but a 0/255 mask is object 1."""
    if labels.ndim != 2:
        raise InputError(f"{what} has shape {labels.shape}; a label image is (height, width)")
    values = np.unique(labels)
    if values.size and (values[0] < 0 or not values[-1] <= UNLABELLED or (values % 1).any()):
        raise InputError(f"{what} has values from {values[0]} to {values[-1]}; labels are whole numbers, 0 to 255")
    if not values.any():
        raise InputError(f"{what} marks no object: every pixel is 0")
    if values.tolist() == [UNLABELLED]:
        raise InputError(f"{what} marks no object: every pixel is 255")
    if set(values.tolist()) == {0, UNLABELLED}:
        return (labels > 0).astype(np.uint8)
    limits.check_count(len(ids(values)))
    return labels.astype(np.uint8)


def ids(labels: np.ndarray) -> list[int]:
    return [int(label) for label in np.unique(labels) if label not in (0, UNLABELLED)]


def check_fit(labels: np.ndarray, size: tuple[int, ...], what: str = "the annotation") -> None:
    if labels.shape != size[:2]:
        raise InputError(f"{what} is {labels.shape[1]}x{labels.shape[0]}, but its picture is {size[1]}x{size[0]}")


def masks(labels: np.ndarray) -> dict[int, np.ndarray]:
    return {label: labels == label for label in ids(labels)}


def encoded(labels: np.ndarray) -> dict[int, Rle]:
    """The run-length encoded mask of each value except 0."""
    return rle.encode(labels, np.unique(labels[labels > 0]).tolist())


def image_of(masks: Mapping[int, np.ndarray]) -> np.ndarray:
    """One label image from masks. Where they overlap, the later one wins."""
    if not masks:
        raise InputError("the annotation marks no object")
    image = np.zeros(next(iter(masks.values())).shape, np.uint8)
    for label, mask in masks.items():
        image[mask] = label
    return image


def padded(labels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The label image, padded with background on the right and below to at least this size."""
    return np.pad(labels, [(0, max(0, wanted - side)) for wanted, side in zip(size, labels.shape, strict=False)])
