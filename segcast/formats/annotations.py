"""Reads an annotation file as a label image and the objects' names."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from segcast import labels
from segcast.formats.images import open_image


@dataclass(frozen=True)
class Annotation:
    labels: np.ndarray
    names: dict[int, str] = field(default_factory=dict)


def read_labels(path: Path, like: Annotation) -> np.ndarray:
    """A later mask of an annotated clip, which may be empty."""
    image = np.asarray(open_image(path, str(path)))
    return labels.normalised(image, str(path)) if image.any() else image


def read_annotation(path: Path) -> Annotation:
    return Annotation(labels.normalised(np.asarray(open_image(path, str(path))), str(path)))
