"""Keeps a layer that runs out of the scan attached to the scan's edge, since flow would drag its end away."""

from typing import NamedTuple

import cv2
import numpy as np

from segcast.prompters.geometry import SDF_LIMIT_PX, sdf_of
from segcast.prompters.scan_area import lit_pixels

LAYER_RATIO = 3.5
"""Only a shape that is this many times as long as it is wide has ends."""
REACH_PX = 8
"""On the sdf's grid. A drawing that ends this near the edge is attached, and is carried on over this distance."""
SPAN_PX = 40
"""The end may slide this far along the edge."""


class Attachment(NamedTuple):
    rim: np.ndarray
    inner: np.ndarray
    """Flat indices of the scan's pixels along its edge, and for each of them, of one farther along the layer."""
    beyond: np.ndarray
    """Those of the pixels outside the scan."""


def attachments(grey: np.ndarray, sdf: np.ndarray) -> list[Attachment]:
    """One for each end of a drawn layer that reaches the edge. Other shapes have none."""
    rows, columns = np.nonzero(sdf > 0)
    spreads, axes = np.linalg.eigh(np.cov([rows, columns], bias=True))
    if spreads[1] < LAYER_RATIO**2 * spreads[0]:
        return []
    scan = cv2.morphologyEx(lit_pixels(grey).view(np.uint8), cv2.MORPH_CLOSE, np.ones((REACH_PX + 1,) * 2, np.uint8))
    found, padded = [], np.pad(scan.view(bool), 2 * REACH_PX)
    for outwards in (axes[:, 1], -axes[:, 1]):
        along, (down, across) = rows * outwards[0] + columns * outwards[1], np.rint(REACH_PX * outwards).astype(int)
        end = np.zeros(sdf.shape, bool)
        end[rows, columns] = along > along.max() - REACH_PX
        y, x = np.nonzero(sdf_of(end, SPAN_PX) > -SPAN_PX)
        ahead, here, behind = (padded[2 * REACH_PX + y + k * down, 2 * REACH_PX + x + k * across] for k in (1, 0, -1))
        if ((rim := here & behind & ~ahead) & end[y, x]).sum() > end.sum() / 4:
            flat = y * sdf.shape[1] + x
            found.append(Attachment(flat[rim], flat[rim] - down * sdf.shape[1] - across, flat[~here & ~ahead]))
    return found


def attached(sdf: np.ndarray, ends: list[Attachment]) -> np.ndarray:
    """The layer as it is a little farther in, carried on to the edge and no farther."""
    extended = sdf.copy()
    for rim, inner, beyond in ends:
        extended.flat[rim] = sdf.flat[inner]
        extended.flat[beyond] = np.clip(sdf.flat[beyond], -SDF_LIMIT_PX, -0.5)
    return extended if extended.max() > 0 else sdf
