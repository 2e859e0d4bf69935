"""CycleSelect's point prompts (CycleSAM, section 2.1): the best matches as positives, and hard negatives."""

import cv2
import numpy as np

from segcast.prompters.self_prompts import INSIDE, OUTSIDE, PADDING

MAX_INSTANCES, MIN_AREA_SHARE = 3, 0.1
"""Each instance costs a SAM decode, so a class keeps this many, and none under this share of its largest's area."""


def prompt(
    similarity: np.ndarray, inside: np.ndarray, outside: np.ndarray | None, count: int, apart_px: int = 0
) -> np.ndarray:
    """A prompt of `count` positives in the mask `inside`, as many negatives in `outside` if given, and padding.

    The paper takes the highest similarities even if they are adjacent. `apart_px` spreads the points over the object.
    """
    points = [(*point, INSIDE) for point in _top_points(similarity, inside, count, apart_px)]
    if outside is not None:
        negatives = _top_points(similarity, outside & lowest_cluster(similarity), count, 2 * apart_px)
        points += [(*point, OUTSIDE) for point in negatives] or points
    return np.array([*points, (0, 0, PADDING)], np.float32)


def lowest_cluster(values: np.ndarray) -> np.ndarray:
    """The members of the lowest of three k-means clusters."""
    centres = np.linspace(values.min(), values.max(), 3)
    for _ in range(10):
        cluster = np.digitize(values.ravel(), (centres[1:] + centres[:-1]) / 2, right=True)
        sizes = np.bincount(cluster, minlength=3)
        centres = np.sort(np.where(sizes, np.bincount(cluster, values.ravel(), 3) / np.maximum(sizes, 1), centres))
    return cluster.reshape(values.shape) == 0


def instances(mask: np.ndarray, min_area_px: float) -> list[np.ndarray]:
    """The masks of a class's largest connected components, of those with at least `min_area_px` pixels."""
    _, parts, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    largest = np.argsort(-areas)[:MAX_INSTANCES]
    return [parts == 1 + part for part in largest if areas[part] >= max(min_area_px, MIN_AREA_SHARE * areas.max())]


def _top_points(scores: np.ndarray, allowed: np.ndarray, count: int, apart_px: int) -> list[tuple[float, float]]:
    """The best allowed points, as x and y in 0..1. If there are too few they repeat, as a prompt's length is fixed."""
    allowed = allowed.astype(np.uint8)
    points: list[tuple[float, float]] = []
    while len(points) < count and allowed.any():
        x, y = cv2.minMaxLoc(scores, allowed)[3]
        cv2.circle(allowed, (x, y), apart_px, 0, -1)
        points.append(((x + 0.5) / scores.shape[1], (y + 0.5) / scores.shape[0]))
    return (points * count)[:count]
