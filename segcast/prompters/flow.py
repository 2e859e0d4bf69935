"""How the objects moved between two pictures, and how far that can be trusted.

OralSAM (Eq. 4-5) follows contour points with pyramidal Lucas-Kanade and fits one affine. A heart wall bends, so here
the affine only stands in for doubtful points, and the points correct a dense flow. The dense flow keeps shapes, and
the points follow the wall. Lengths are in pixels of the flow grid.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from segcast.prompters.geometry import Window, pixel_grid, pull, resize, warp_at
from segcast.prompters.scale_change import missed_dilation

GRID_PX = 256
"""The longer side of the pictures that flow sees. Finer grids follow speckle that does not last."""
ENLARGED_BLUR = 1.5
"""A small picture's single pixels are noise that stands still, and must not become texture when they are enlarged."""
MAX_POINTS = 300
"""Bounds the time of a frame, whatever the number of objects."""
WINDOW_PX = 9
"""Lucas-Kanade's window. A wider one mixes a wall with its still surroundings, and damps its motion."""
CONVERGED = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.02
"""Its iterations, and the step at which it stops sooner."""
ROUND_TRIP_PX = 0.7
"""A point that comes back this far from where it started keeps 1/e of its weight."""
STILL = 0.2
"""A point slower than this share of its outline's speed has probably caught on burnt-in text or the sector's edge."""
BEND_PX = 12.0
"""How far a point's correction reaches."""
DENSE_WEIGHT = 0.25
"""The dense flow's say beside an outline, where perfect points have 1."""
OUTLIER_PX = 3.0
"""A point this far from the dense flow has half its say."""
GOOD_TRUST = 0.4
"""Below this mean weight, an outline's points leave more and more to the dense flow."""
CLEAN_TRUST = 0.9
"""Above this, an outline's turn is a turn of the probe, measured well, and does not count as strain."""
JUMP_PX = 8
"""A shift longer than this is found by template matching, and taken out before flow is estimated."""
JUMP_COST = 0.5
"""The correlation that a jump across the whole picture must gain, so that the nearer of two matches wins."""
RECOGNISED_LIKENESS, RECOGNISED_TRUST = 0.85, 0.3
"""Dense flow can make any two blobs alike, so recognition also needs points that come back."""


@dataclass(frozen=True)
class Evidence:
    """How well flow followed one object."""

    trust: float
    """0..1: its outline's mean weight in the forward-backward check."""
    likeness: float
    """-1..1: the correlation of the two pictures around it, once they are aligned."""
    strain_px: float
    """How far its outline moved, beyond a plain shift or a clean turn."""

    @property
    def error_px(self) -> float:
        """The outline's likely error. Flow errs in proportion to the deformation that it reports."""
        return self.strain_px * ((1.05 - self.trust) / (0.05 + self.trust)) ** 0.5

    @property
    def recognised(self) -> bool:
        """Whether two pictures that need not be neighbours show the same thing."""
        return self.likeness > RECOGNISED_LIKENESS and self.trust > RECOGNISED_TRUST


@dataclass(frozen=True)
class Motion:
    warp: np.ndarray
    objects: dict[int, Evidence]
    elsewhere: Evidence
    """Stands for an object that had no outline to follow."""

    def evidence(self, label: int) -> Evidence:
        return self.objects.get(label, self.elsewhere)


def grey_of(rgb: np.ndarray) -> np.ndarray:
    """The picture as flow sees it."""
    scale = GRID_PX / max(rgb.shape[:2])
    size = max(64, round(rgb.shape[0] * scale)), max(64, round(rgb.shape[1] * scale))
    grey = resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) if rgb.ndim == 3 else rgb, size)
    return cv2.GaussianBlur(grey, (0, 0), ENLARGED_BLUR * (scale - 1)) if scale > 1.2 else grey


def grain_of(size: tuple[int, ...]) -> float:
    """How many times a picture of this size is enlarged for flow."""
    return max(1.0, GRID_PX / max(size[:2]))


def radius_px(field: np.ndarray) -> float:
    """A field's area over its outline: an outline off by this much has lost all of its IoU."""
    area, outline = np.count_nonzero(field > 0), np.count_nonzero(abs(field) < 1) / 2
    return float(area / max(1, outline) * GRID_PX / max(field.shape))


def estimate(
    before: np.ndarray, after: np.ndarray, labels: np.ndarray, undamping: float = 0, grain: float = 1
) -> Motion:
    """The motion between two grey pictures, given the objects' label image (of any size) on the first.

    `undamping` is the share of `missed_dilation` to restore, in pictures that were enlarged `grain` times.
    """
    labels = cv2.resize(labels, before.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    outlines, spacing_px = outline_points(labels)
    jump = _jump(before, after, labels) if outlines else np.zeros(2, np.float32)
    shifted = pull(before, np.broadcast_to(-jump, (*before.shape, 2))) if jump.any() else before
    warp = _dense_flow(after, shifted) - jump

    arrivals, trusts, votes = {}, {}, []
    for (label, points), moved, weights in zip(
        outlines.items(), *_followed(shifted, after, outlines, jump), strict=True
    ):
        steps = _regularised(points, moved - points, weights)
        arrivals[label], trusts[label] = points + steps, float(weights.mean())
        residuals = -steps - warp_at(warp, arrivals[label])
        say = min(1, trusts[label] / GOOD_TRUST) ** 2 / (1 + (residuals**2).sum(1) / OUTLIER_PX**2)
        votes.append(np.c_[arrivals[label], residuals, say * spacing_px])
    if votes:
        warp += _spread(np.concatenate(votes), before.shape)
    if votes and undamping:
        warp += np.float32(min(1, undamping)) * missed_dilation(before, after, labels, warp, grain)

    aligned, objects = pull(before, warp), {}
    for label, points in arrivals.items():
        steps = warp_at(warp, points)
        if trusts[label] > CLEAN_TRUST:
            steps -= _along(points[:, ::-1] * np.array([-1, 1], np.float32), steps)
        near = Window(*cv2.boundingRect(points)).grown(WINDOW_PX, after.shape).slices
        objects[label] = Evidence(trusts[label], correlation(aligned[near], after[near]), _strain(steps))
    elsewhere = Evidence(GOOD_TRUST, correlation(aligned, after), _strain(warp[::8, ::8].reshape(-1, 2)))
    return Motion(warp, objects, elsewhere)


def outline_points(labels: np.ndarray) -> tuple[dict[int, np.ndarray], int]:
    """Evenly spaced points (P, 2) on each object's outline, and their spacing."""
    outlines = {
        label: np.concatenate(cv2.findContours(np.uint8(labels == label), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0])
        for label in (np.flatnonzero(np.bincount(labels.ravel())[1:]) + 1).tolist()
    }
    spacing = max(2, -(-sum(map(len, outlines.values())) // MAX_POINTS))
    return {label: line[::spacing, 0].astype(np.float32) for label, line in outlines.items()}, spacing


def follow(before: np.ndarray, after: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where points went, and a weight in 0..1 for each from the forward-backward check (Kalal et al., 2010)."""
    how = {"winSize": (WINDOW_PX, WINDOW_PX), "maxLevel": 2, "criteria": CONVERGED}
    moved, went, _ = cv2.calcOpticalFlowPyrLK(before, after, points, None, **how)
    back, came, _ = cv2.calcOpticalFlowPyrLK(after, before, moved, None, **how)
    return moved, (went & came).ravel() * np.exp(-((back - points) ** 2).sum(1) / ROUND_TRIP_PX**2)


def _followed(
    before: np.ndarray, after: np.ndarray, outlines: dict[int, np.ndarray], jump: np.ndarray
) -> list[list[np.ndarray]]:
    """`follow` for all outlines in one call: a list of their arrivals, and one of their weights."""
    if not outlines:
        return [[], []]
    ends = np.cumsum([len(points) for points in outlines.values()])[:-1]
    return [np.split(part, ends) for part in follow(before, after, np.concatenate([*outlines.values()]) + jump)]


def _median(values: np.ndarray) -> float:
    """NumPy's own costs more than the sums around it."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's correlation of two patches, and 0 where either has no contrast."""
    if not first.size:
        return 0.0
    (mean, spread), (other_mean, other_spread) = (np.ravel(cv2.meanStdDev(patch)) for patch in (first, second))
    product = cv2.mean(cv2.multiply(first, second, dtype=cv2.CV_32F))[0]
    return float((product - mean * other_mean) / np.sqrt((spread**2 + 0.1) * (other_spread**2 + 0.1)))


def _jump(before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> np.ndarray:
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


def _regularised(points: np.ndarray, steps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One outline's steps, each drawn towards the affine that the others agree on as far as it is doubtful."""
    speeds = (steps**2).sum(1)
    weights = weights * (speeds + 1e-9) / (speeds + STILL**2 * _median(speeds) + 1e-9)
    centred = points - points.mean(0)
    basis = np.c_[centred / (centred.std() + 1), np.ones(len(points))]
    agreed = weights
    for tolerance in (4, 4, 16):  # Squared misses, in medians: strict while fitting, lenient with a wall that bends.
        affine = basis @ np.linalg.solve(basis.T * agreed @ basis + 1e-3 * np.eye(3), basis.T * agreed @ steps)
        misses = ((steps - affine) ** 2).sum(1)
        agreed = weights / (1 + misses / (tolerance * _median(misses) + 1e-6))
    return (affine + agreed[:, None] * (steps - affine)).astype(np.float32)


def _along(pattern: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The part of the steps that follows a pattern: the points' normals, for a turn."""
    centred = pattern - pattern.mean(0)
    return centred * ((centred * steps).sum() / ((centred**2).sum() + 1e-6))


def _spread(votes: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Spreads rows of (x, y, dx, dy, weight) over a picture as a Gaussian mean that fades away from them."""
    cell = 4
    sums = np.zeros((size[0] // cell, size[1] // cell, 3), np.float32)
    columns, rows = np.clip(votes[:, :2] // cell, 0, np.array(sums.shape[1::-1]) - 1).astype(int).T
    np.add.at(sums, (rows, columns), np.c_[votes[:, 2:4] * votes[:, 4:], votes[:, 4]])
    sums = cv2.GaussianBlur(sums, (0, 0), BEND_PX / cell) * float(np.sqrt(2 * np.pi) * BEND_PX / cell**2)
    return cv2.resize(sums[..., :2] / (sums[..., 2:] + DENSE_WEIGHT), size[::-1])


def _strain(steps: np.ndarray) -> float:
    return float(np.linalg.norm(steps - steps.mean(0), axis=1).mean())
