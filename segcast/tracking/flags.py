"""What a user should know of a mask before reading numbers from it, whatever its confidence."""

import cv2
import numpy as np

from segcast.prompters.geometry import sdf_to_mask
from segcast.tracking.track import Track
from segcast.wire import Flag

STALE_S = 3.0
"""A mask that the model has not confirmed for this long is stale. With many objects, an answer takes half of that."""
FRAGMENT_SHARE = 0.1
"""A part with less than this share of a mask's area is a speck, which no measure counts."""
STRETCHED = 3.0
"""A mask is stretched if its area, or its length over its width, is this many times more or less than its drawing's.
A ventricle and an atrium stay within it."""
UNLIKE = 0.4
"""Under this cosine with the annotation, a mask is unlike it. What is hidden or too thin to see does not count."""


def flags_of(track: Track, scan: np.ndarray) -> tuple[Flag, ...]:
    """`scan` is a small mask of the scan's area. A lost object has no flags."""
    if track.sdf is None or not track.confidence:
        return ()
    mask = sdf_to_mask(track.sdf, scan.shape)
    inner = cv2.erode(scan.view(np.uint8), None, borderValue=0).view(bool)
    raised: dict[Flag, bool] = {"clipped": bool((mask & ~inner).any()), "stale": track.age_s > STALE_S}
    if track.keyframes and track.kind == "area":
        (parts, *shape), (drawn_parts, *drawn_shape) = _form(mask), _form(sdf_to_mask(track.keyframe.sdf, scan.shape))
        raised["fragmented"] = parts > drawn_parts
        raised["stretched"] = bool(abs(np.log(np.divide(shape, drawn_shape))).max() > np.log(STRETCHED))
    raised["unlike"] = 1 - (1 - track.evidence.to_annotation) * track.evidence.resolved < UNLIKE
    return tuple(flag for flag, holds in raised.items() if holds)


def _form(mask: np.ndarray) -> tuple[int, float, float]:
    """The number of its parts, its area, and its length over its width."""
    areas = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    moments = cv2.moments(mask.view(np.uint8), binaryImage=True)
    spread = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / moments["m00"]
    narrow, wide = np.sqrt(np.linalg.eigvalsh(spread) + 1)
    return int((areas >= FRAGMENT_SHARE * areas.sum()).sum()), moments["m00"], wide / narrow
