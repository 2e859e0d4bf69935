"""Optical flow between two pictures, and how reliable it is for each object.

OralSAM (Eq. 4-5) tracks contour points with pyramidal Lucas-Kanade and fits one affine. A heart wall bends, so here the
affine only replaces unreliable points, and the points correct a dense flow. The dense flow preserves shapes, and the
points follow the wall. Lengths are in pixels of the flow grid.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from segcast.prompters.geometry import Window, pixel_grid, resize, rim, sample_at, warp_image
from segcast.prompters.scale_change import missed_scale_change

GRID_PX = 256
"""The longer side of the pictures that flow sees. Finer grids follow speckle that does not last."""
UPSCALE_BLUR_PX = 1.5
"""The blur's sigma per unit of upscaling above 1. With less, a small picture's static pixel noise becomes texture."""
MAX_POINTS = 300
"""The contour points of all objects together. This bounds the time of a frame, whatever the number of objects."""
LK_WINDOW_PX = 9
"""Lucas-Kanade's window. A wider one mixes a wall with its still surroundings, and damps its motion."""
LK_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02
"""Lucas-Kanade stops after this many iterations, which bounds its time, or once a step is under this many pixels."""
FB_ERROR_PX = 0.7
"""A point with this forward-backward error keeps 1/e of its weight. A higher value lets mistracked points count."""
STATIC_SPEED_SHARE = 0.2
"""A point at this share of the median speed has half its weight: it may be stuck on burnt-in text or the fan's edge."""
CORRECTION_SIGMA_PX = 12.0
"""The Gaussian that spreads each point's correction over the dense flow. A wider one lets an outline bend less."""
DENSE_WEIGHT = 0.25
"""The dense flow's weight at an outline, where perfect points have 1. More keeps shapes, and follows walls less."""
OUTLIER_PX = 3.0
"""A point that disagrees with the dense flow by this much has half its weight, so outliers cannot tear the warp."""
GOOD_RELIABILITY = 0.4
"""Below this mean forward-backward weight (0..1), an outline's points fade out and the dense flow takes over."""
ROTATION_RELIABILITY = 0.9
"""Above this mean weight, rotation does not count as strain. If it did, a tilting band would be left to SAM."""
JUMP_PX = 8
"""A shift longer than this is found by template matching, and taken out before flow is estimated."""
JUMP_COST = 0.5
"""A match's correlation is reduced by this per picture side of shift, so that the nearer of two good matches wins."""
MATCH_CORRELATION, MATCH_RELIABILITY = 0.85, 0.3
"""Dense flow can make any two blobs correlate, so recognition also needs this mean forward-backward weight (0..1)."""


@dataclass(frozen=True)
class FlowQuality:
    """How well flow followed one object."""

    reliability: float
    """0..1: its outline's mean weight in the forward-backward check."""
    correlation: float
    """-1..1: the correlation of the two pictures around it, once they are aligned."""
    strain_px: float
    """How far its outline moved, beyond a plain shift or a clean turn."""

    @property
    def error_px(self) -> float:
        """The outline's likely error. Flow errs in proportion to the deformation that it reports."""
        return self.strain_px * ((1.05 - self.reliability) / (0.05 + self.reliability)) ** 0.5

    @property
    def recognised(self) -> bool:
        """Whether two pictures that need not be neighbours show the same thing."""
        return self.correlation > MATCH_CORRELATION and self.reliability > MATCH_RELIABILITY


@dataclass(frozen=True)
class Motion:
    warp: np.ndarray
    objects: dict[int, FlowQuality]
    elsewhere: FlowQuality
    """The evidence of the whole picture, which is used for an object that had no outline to track."""

    def evidence(self, label: int) -> FlowQuality:
        return self.objects.get(label, self.elsewhere)


def to_flow_grey(rgb: np.ndarray) -> np.ndarray:
    """The picture in grey, on the flow grid."""
    scale = GRID_PX / max(rgb.shape[:2])
    size = max(64, round(rgb.shape[0] * scale)), max(64, round(rgb.shape[1] * scale))
    grey = resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) if rgb.ndim == 3 else rgb, size)
    return cv2.GaussianBlur(grey, (0, 0), UPSCALE_BLUR_PX * (scale - 1)) if scale > 1.2 else grey


def upscale_factor(size: tuple[int, ...]) -> float:
    """How many times a picture of this size is enlarged for flow."""
    return max(1.0, GRID_PX / max(size[:2]))


def radius_px(sdf: np.ndarray) -> float:
    """An SDF's area over its perimeter, in flow grid pixels. An outline that is off by this much has lost its IoU."""
    area, outline = np.count_nonzero(sdf > 0), np.count_nonzero(abs(sdf) < 1) / 2
    return float(area / max(1, outline) * GRID_PX / max(sdf.shape))


def estimate(
    before: np.ndarray, after: np.ndarray, labels: np.ndarray, undamping: float = 0, upscale: float = 1
) -> Motion:
    """The motion between two grey pictures, given the objects' label image (of any size) on the first.

    `undamping` is the share of `missed_scale_change` to restore, in pictures that were enlarged `upscale` times.
    """
    labels = cv2.resize(labels, before.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    outlines, spacing_px = outline_points(labels)
    jump = _find_jump(before, after, labels) if outlines else np.zeros(2, np.float32)
    shifted = warp_image(before, np.broadcast_to(-jump, (*before.shape, 2))) if jump.any() else before
    warp = _dense_flow(after, shifted) - jump

    tracked, reliability, corrections = {}, {}, []
    for (label, points), moved, fb_weights in zip(
        outlines.items(), *_track_outlines(shifted, after, outlines, jump), strict=True
    ):
        steps = _regularise(points, moved - points, fb_weights)
        tracked[label], reliability[label] = points + steps, float(fb_weights.mean())
        residuals = -steps - sample_at(warp, tracked[label])
        weights = min(1, reliability[label] / GOOD_RELIABILITY) ** 2 / (1 + (residuals**2).sum(1) / OUTLIER_PX**2)
        corrections.append(np.c_[tracked[label], residuals, weights * spacing_px])
    if corrections:
        warp += _densify(np.concatenate(corrections), before.shape)
    if corrections and undamping:
        warp += np.float32(min(1, undamping)) * missed_scale_change(before, after, labels, warp, upscale)

    aligned, objects = warp_image(before, warp), {}
    for label, points in tracked.items():
        steps = sample_at(warp, points)
        if reliability[label] > ROTATION_RELIABILITY:
            steps -= _project(points[:, ::-1] * np.array([-1, 1], np.float32), steps)
        near = Window(*cv2.boundingRect(points)).grown(LK_WINDOW_PX, after.shape).slices
        objects[label] = FlowQuality(reliability[label], correlation(aligned[near], after[near]), _strain(steps))
    overall = FlowQuality(GOOD_RELIABILITY, correlation(aligned, after), _strain(warp[::8, ::8].reshape(-1, 2)))
    return Motion(warp, objects, overall)


def outline_points(labels: np.ndarray) -> tuple[dict[int, np.ndarray], int]:
    """Evenly spaced points (P, 2) on each object's outline, and their spacing."""
    outlines = {label: rim(labels == label) for label in (np.flatnonzero(np.bincount(labels.ravel())[1:]) + 1).tolist()}
    spacing = max(2, -(-sum(map(len, outlines.values())) // MAX_POINTS))
    return {label: line[::spacing].astype(np.float32) for label, line in outlines.items()}, spacing


def follow(before: np.ndarray, after: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where points went, and a weight in 0..1 for each from the forward-backward check (Kalal et al., 2010)."""
    options = {"winSize": (LK_WINDOW_PX, LK_WINDOW_PX), "maxLevel": 2, "criteria": LK_CRITERIA}
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, points, None, **options)
    back, found_back, _ = cv2.calcOpticalFlowPyrLK(after, before, moved, None, **options)
    return moved, (found & found_back).ravel() * np.exp(-((back - points) ** 2).sum(1) / FB_ERROR_PX**2)


def _track_outlines(
    before: np.ndarray, after: np.ndarray, outlines: dict[int, np.ndarray], jump: np.ndarray
) -> list[list[np.ndarray]]:
    """Runs `follow` on all outlines in one call. Returns a list of their new points, and a list of their weights."""
    if not outlines:
        return [[], []]
    ends = np.cumsum([len(points) for points in outlines.values()])[:-1]
    return [np.split(part, ends) for part in follow(before, after, np.concatenate([*outlines.values()]) + jump)]


def _median(values: np.ndarray) -> float:
    """The upper median. On arrays this small, `np.median` would take longer than the arithmetic around it."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's correlation of two patches, and 0 where either has no contrast."""
    if not first.size:
        return 0.0
    (mean, std), (other_mean, other_std) = (np.ravel(cv2.meanStdDev(patch)) for patch in (first, second))
    product = cv2.mean(cv2.multiply(first, second, dtype=cv2.CV_32F))[0]
    return float((product - mean * other_mean) / np.sqrt((std**2 + 0.1) * (other_std**2 + 0.1)))


def _find_jump(before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The shift of the objects and their surroundings as a whole, where it is too long for flow."""
    box = Window.around(labels)
    before, after = cv2.pyrDown(before), cv2.pyrDown(after)
    box = box.grown(max(JUMP_PX, max(box.width, box.height) / 4), labels.shape).scaled(labels.shape, before.shape)
    shift = _best_shift(before, box, after)
    if 2 * np.hypot(*shift) <= JUMP_PX:
        return np.zeros(2, np.float32)
    # If the object has vanished, its best match is a look-alike, whose own best match is itself.
    back = _best_shift(after, box._replace(x=box.x + int(shift[0]), y=box.y + int(shift[1])), before)
    return 2 * shift * np.float32(2 * np.hypot(*(shift + back)) <= JUMP_PX)


def _best_shift(source: np.ndarray, box: Window, target: np.ndarray) -> np.ndarray:
    scores = cv2.matchTemplate(target, source[box.slices], cv2.TM_CCOEFF_NORMED)
    shifts = pixel_grid(source.shape)[: scores.shape[0], : scores.shape[1]] - np.array(box[:2], np.float32)
    costs = JUMP_COST * np.hypot(shifts[..., 0], shifts[..., 1]) / max(source.shape)
    return shifts[np.unravel_index((scores - costs).argmax(), scores.shape)]


def _dense_flow(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Dense inverse search (Kroeger et al., 2016), with few patches and little refinement: more gained nothing."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    search.setFinestScale(1)
    search.setVariationalRefinementIterations(1)
    search.setPatchStride(6)
    return search.calc(source, target, None)


def _regularise(points: np.ndarray, steps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Pulls each step of an outline towards a robust affine fit of them all, the more so the less reliable it is."""
    speeds = (steps**2).sum(1)
    weights = weights * (speeds + 1e-9) / (speeds + STATIC_SPEED_SHARE**2 * _median(speeds) + 1e-9)
    centred = points - points.mean(0)
    basis = np.c_[centred / (centred.std() + 1), np.ones(len(points))]
    robust = weights
    for tolerance in (4, 4, 16):  # In median squared residuals. The last is lenient, so that a wall may bend.
        affine = basis @ np.linalg.solve(basis.T * robust @ basis + 1e-3 * np.eye(3), basis.T * robust @ steps)
        residuals = ((steps - affine) ** 2).sum(1)
        robust = weights / (1 + residuals / (tolerance * _median(residuals) + 1e-6))
    return (affine + robust[:, None] * (steps - affine)).astype(np.float32)


def _project(pattern: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The least-squares projection of the steps onto a pattern of motion, such as a rotation about the centre."""
    centred = pattern - pattern.mean(0)
    return centred * ((centred * steps).sum() / ((centred**2).sum() + 1e-6))


def _densify(corrections: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Interpolates rows of (x, y, dx, dy, weight) to a dense correction, which fades to 0 away from the points."""
    cell = 4
    sums = np.zeros((size[0] // cell, size[1] // cell, 3), np.float32)
    columns, rows = np.clip(corrections[:, :2] // cell, 0, np.array(sums.shape[1::-1]) - 1).astype(int).T
    np.add.at(sums, (rows, columns), np.c_[corrections[:, 2:4] * corrections[:, 4:], corrections[:, 4]])
    gain = float(np.sqrt(2 * np.pi) * CORRECTION_SIGMA_PX / cell**2)
    sums = cv2.GaussianBlur(sums, (0, 0), CORRECTION_SIGMA_PX / cell) * gain
    return cv2.resize(sums[..., :2] / (sums[..., 2:] + DENSE_WEIGHT), size[::-1])


def _strain(steps: np.ndarray) -> float:
    return float(np.linalg.norm(steps - steps.mean(0), axis=1).mean())
