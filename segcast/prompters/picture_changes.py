"""Recognises a change of the whole picture from one frame to the next: a flip, a step in scale, or another light."""

from functools import partial

import cv2
import numpy as np

from segcast.prompters.flow import correlation
from segcast.prompters.geometry import Window

SCALES = 1.1 ** np.arange(-7, 8)
"""The steps in depth or zoom that are tried, from about a half to double. The best is then refined."""
LEAST_STEP, FASTEST_MOTION, SURE_STEP = 0.045, 1.0, 0.15
"""Logarithms of a change of scale. A step is over the first, as a depth of 20 cm in place of 19 is. Moving tissue can
do the second in a second, so a step must be faster than that too, unless it is over the third."""
MIDDLE = 0.6
"""This share of the scan's width and height is looked for in the other picture."""
BETTER, LEAST_CORRELATION = 0.5, 0.7
"""A flip or a step must leave at most this share of the mismatch that the best plain shift does, and reach this."""
SURE_BETTER, SURE_CORRELATION = 0.7, 0.55
"""The same for a step over `SURE_STEP`. Scanners pause while they change the depth, so the tissue has moved as well."""
DETAIL_PX = 4.0
"""Pictures are compared without what is wider than this Gaussian, since all scans and vignettes are alike in that."""
NOISE_LEVELS = 2.0
"""A mix of colours that varies less than this is not amplified, when one light is turned into another."""

Detailed = tuple[np.ndarray, np.ndarray]
"""A grey picture, and its `detail`."""


def detail(grey: np.ndarray) -> np.ndarray:
    return grey.astype(np.float32) - cv2.GaussianBlur(grey.astype(np.float32), (0, 0), DETAIL_PX)


def flip_or_zoom(before: np.ndarray, after: np.ndarray, scan: Window, seconds: float) -> np.ndarray | None:
    """The matrix (3, 3) that takes places on one small grey picture to the next, unless motion explains it as well."""
    match = partial(_match, (before, detail(before)), (after, detail(after)), scan)
    coarse = max(SCALES, key=lambda scale: match(scale, scale)[0])
    scale = max(coarse * 1.0125 ** np.arange(-4, 5), key=lambda scale: match(scale, scale)[0])
    least = np.clip(FASTEST_MOTION * seconds, LEAST_STEP, SURE_STEP)
    tried = [(-1.0, 1.0), (1.0, -1.0), *[(scale, scale)] * bool(abs(np.log(scale)) > least)]
    score, matrix = max((match(*factors) for factors in tried), key=lambda found: found[0])
    sure = abs(np.log(abs(matrix[0, 0]))) > SURE_STEP
    better, needed = (SURE_BETTER, SURE_CORRELATION) if sure else (BETTER, LEAST_CORRELATION)
    return matrix if score > max(needed, 1 - better * (1 - match(1, 1)[0])) else None


def _match(before: Detailed, after: Detailed, scan: Window, across: float, down: float) -> tuple[float, np.ndarray]:
    """The correlation with the earlier picture, stretched by these factors and shifted at best, and that matrix."""
    if across > 1:  # The middle of the closer view is sure to be in the wider one.
        score, matrix = _match(after, before, scan, 1 / across, 1 / down)
        return score, np.linalg.inv(matrix)
    size = np.maximum(np.array([scan.width * abs(across), scan.height * abs(down)]) * MIDDLE, 2).astype(int)
    matrix = np.diag([across, down, 1.0])
    matrix[:2, 2] = (size - 1) / 2 - matrix[:2, :2] @ (scan.x + (scan.width - 1) / 2, scan.y + (scan.height - 1) / 2)
    middle = cv2.warpAffine(before[1], matrix[:2], size)
    matrix[:2, 2] += _peak(cv2.matchTemplate(after[1], middle, cv2.TM_CCOEFF_NORMED))
    flags, whole = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, before[0].shape[::-1]
    brought_back = cv2.warpAffine(after[0], matrix[:2], whole, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    inner = scan.grown(-min(2 * DETAIL_PX, min(scan[2:]) // 4), before[0].shape).slices  # The scan's edge may not move.
    return correlation(before[1][inner], detail(brought_back)[inner]), matrix


def _peak(scores: np.ndarray) -> np.ndarray:
    """Its x and y to a fraction of a pixel, by a parabola along each."""
    x, y = cv2.minMaxLoc(scores)[3]
    around = np.pad(scores, 1, "reflect")[y : y + 3, x : x + 3]
    before, middle, after = np.array([around[1], around[:, 1]]).T
    return np.array([x, y]) + (after - before) / (2 * (2 * middle - before - after) + 1e-9)


def is_same_view(before: np.ndarray, after: np.ndarray, inside: np.ndarray) -> bool:
    """Whether two aligned grey pictures show the same things in this part, whatever their light."""
    return correlation(detail(before)[inside][None], detail(after)[inside][None]) > LEAST_CORRELATION


def colour_transfer(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The matrix (3, 3) that turns colours (N, 3) into those of the same places under another light.

    A regression would lose contrast wherever the places do not quite match. So this keeps the target's second moments
    (Pitié and Kokaram, 2007), and takes only the rotation between them from the pairs.
    """
    source, target = source.astype(float), target.astype(float)
    from_source, to_target = (
        np.linalg.cholesky(colours.T @ colours / len(colours) + NOISE_LEVELS**2 * np.eye(3))
        for colours in (source, target)
    )
    left, _, right = np.linalg.svd(np.linalg.solve(to_target, target.T) @ np.linalg.solve(from_source, source.T).T)
    return to_target @ left @ right @ np.linalg.inv(from_source)
