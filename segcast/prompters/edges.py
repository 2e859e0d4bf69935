"""Snaps a compact outline to the image edge that it was drawn along.

When tissue enters or leaves the plane, an edge moves and the speckle does not, so flow sees nothing. A profile is the
brightness along the normal at one point of the outline. Where the drawing followed a sharp edge, each point moves to
where its profile correlates best with the drawing's. Lengths are in pixels of the SDF grid.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from segcast.prompters import lines
from segcast.prompters.anchors import peak_offset
from segcast.prompters.geometry import SDF_LIMIT_PX, Window, sample_at, sdf_of

POINTS = 2 * lines.POINTS
"""The number of profiles around an outline."""
SIGMA_POINTS, MAX_NOISE_SHARE = 4.0, 0.07
"""Profiles are averaged along the outline with a Gaussian of this many points, which evens out speckle but blurs
detail. The Gaussian is widened if the speckle that remains exceeds this share of a profile's range."""
HALF_WIDTH, MAX_SHIFT = 8, 6
"""In samples to either side of the outline: the part of a profile that is compared, and the longest move in a frame."""
HALF_SHARE, EDGE_SAMPLES, MIN_WEIGHT = 0.4, 3, 0.55
"""A profile's half length, in the object's area over its perimeter; the samples to either side that the edge's step
must lie within; and the mean weight that a drawing needs. Ventricles and most arteries fail, on purpose."""
MIN_HALF_PX, MAX_HALF_PX = 4.0, 10.0
"""Limits on a profile's half length. A longer profile follows a faster edge, but takes in more of its surroundings."""
SHARPNESS_RAMP = (0.6, 0.8)
"""The weight rises from 0 to 1 as this share of a profile's range lies at its middle, so gradual slopes are ignored."""
CORRELATION_RAMP = (0.75, 0.92)
"""The weight rises from 0 to 1 over these correlations with the drawing's profile, so other edges are ignored."""
FAINT_LEVELS = 12.0
"""An edge with a step of this many grey levels has half the weight, so that flat regions do not pass for edges."""
DISTANT_WEIGHT = 0.3
"""The weight of distant points, where near ones have 1. They move a stretch of outline that finds no edge itself."""
SMOOTHING_SHARE = 0.5
"""The share of an outline's ripple that is removed on each frame where it is on an edge. Flow keeps adding ripple."""


@dataclass(frozen=True)
class Edges:
    """The profiles across a drawing, which later frames are matched against."""

    descriptors: np.ndarray
    profiles: np.ndarray
    """(POINTS, 2 HALF_WIDTH + 1), from the inside out, each with zero mean and unit norm."""
    weights: np.ndarray
    step_px: float
    sigma: float
    """The Gaussian with which profiles are averaged along the outline, in points."""


def around(grey: np.ndarray, sdf: np.ndarray) -> Edges | None:
    """None unless the drawing follows a sharp edge."""
    points, normals = outline(sdf)
    radius_px = np.count_nonzero(sdf > 0) / max(1, lines.length_along(points)[-1])
    step_px = float(np.clip(HALF_SHARE * radius_px, MIN_HALF_PX, MAX_HALF_PX)) / HALF_WIDTH
    seen = _smooth(profiles(grey, points, normals, step_px), SIGMA_POINTS)
    smooth, middle = _smooth(seen, 3 * SIGMA_POINTS), MAX_SHIFT + HALF_WIDTH
    noise = np.median((seen - smooth).std(1) / (np.ptp(smooth, axis=1) + 1e-3))
    rise = np.ptp(smooth[:, middle - EDGE_SAMPLES : middle + EDGE_SAMPLES + 1], axis=1)
    sharpness = rise / (np.ptp(smooth, axis=1) + 1e-3)
    weights = np.interp(sharpness, SHARPNESS_RAMP, (0, 1)) * rise**2 / (rise**2 + FAINT_LEVELS**2)
    sigma = SIGMA_POINTS * max(1, float(noise / MAX_NOISE_SHARE) ** 2)
    edges = Edges(_descriptors(points, normals), normalised(smooth[:, MAX_SHIFT:-MAX_SHIFT]), weights, step_px, sigma)
    return edges if weights.mean() > MIN_WEIGHT and sigma <= 3 * SIGMA_POINTS else None


def snap_outline(sdf: np.ndarray, grey: np.ndarray, edges: Edges) -> tuple[np.ndarray, float]:
    """The SDF with its outline moved onto the edges, and the weighted share of the drawing's edges that were found."""
    points, normals = outline(sdf)
    matches = ((edges.descriptors**2).sum(1) - 2 * _descriptors(points, normals) @ edges.descriptors.T).argmin(1)
    moves, weights = _match_profiles(grey, points, normals, edges, matches)
    ripple = ((lines.smooth_line(points, 0.75 * edges.sigma, closed=True) - points) * normals).sum(1)
    moves += SMOOTHING_SHARE * weights * ripple
    depths = sample_at(sdf, points + normals * moves[:, None])
    shifted = _shift_outline(sdf, points, depths, max(1, round(2 * edges.step_px)))
    return shifted, float(weights.mean() / edges.weights.mean())


def outline(sdf: np.ndarray, count: int = POINTS) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced points (P, 2) on the outline of an SDF's largest part, and their outward normals."""
    contours = cv2.findContours(np.uint8(sdf > 0), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    points = lines.resample(max(contours, key=len)[:, 0], count, closed=True)
    smooth = _smooth(points, 2)
    normals = (np.roll(smooth, -1, 0) - np.roll(smooth, 1, 0))[:, ::-1] * (-1, 1)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9
    inner, outer = sample_at(sdf, points), sample_at(sdf, points + normals)
    return points + normals * np.clip(inner / np.maximum(inner - outer, 0.2), 0, 1.5)[:, None], normals


def _match_profiles(
    grey: np.ndarray, points: np.ndarray, normals: np.ndarray, edges: Edges, matches: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's offset along its normal to where it fits the drawing's profile in `matches`, and its weight."""
    scores = correlations(_smooth(profiles(grey, points, normals, edges.step_px), edges.sigma), edges.profiles[matches])
    rows, best = np.arange(POINTS), scores[:, 1:-1].argmax(1) + 1
    before, peak, after = (scores[rows, best + side] for side in (-1, 0, 1))
    shifts = best - MAX_SHIFT + peak_offset(before, peak, after)
    weights = edges.weights[matches] * np.interp(peak, CORRELATION_RAMP, (0, 1))
    votes = np.c_[weights * shifts, weights]
    shift_sum, weight_sum = (_smooth(votes, SIGMA_POINTS) + DISTANT_WEIGHT * _smooth(votes, 3 * SIGMA_POINTS)).T
    return shift_sum * weight_sum / (weight_sum**2 + 0.003) * edges.step_px, weights


def _descriptors(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Descriptors that match points between two outlines, whatever the shapes' position, size and proportions."""
    centred = points - points.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(points))
    return np.c_[centred @ (axes / np.sqrt(variances + 0.1)) @ axes.T, normals]


def profiles(grey: np.ndarray, points: np.ndarray, normals: np.ndarray, step_px: float) -> np.ndarray:
    """(P, samples): the brightness along each point's normal, far enough for the longest move."""
    offsets = step_px * np.arange(-HALF_WIDTH - MAX_SHIFT, HALF_WIDTH + MAX_SHIFT + 1)
    places = (points[:, None] + normals[:, None] * offsets[:, None]).astype(np.float32)
    return cv2.remap(grey, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).astype(np.float32)


def correlations(seen: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """(P, shifts): of each profile with its drawn one, which is normalised, at each shift."""
    return np.einsum("psk,pk->ps", normalised(sliding_window_view(seen, 2 * HALF_WIDTH + 1, axis=1)), drawn)


def normalised(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(-1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-3)


def _smooth(values: np.ndarray, sigma: float) -> np.ndarray:
    """Smooths each column with a Gaussian that wraps around, as the points of a closed line do."""
    radius = int(3 * sigma)
    wrapped = np.r_[values[-radius:], values, values[:radius]].astype(np.float32)
    return cv2.GaussianBlur(wrapped, (1, 2 * radius + 1), 0, sigmaY=sigma)[radius:-radius]


def _shift_outline(sdf: np.ndarray, points: np.ndarray, depths: np.ndarray, cell_px: int) -> np.ndarray:
    """Moves the outline, by subtracting from each pixel near it the entry of `depths` for the nearest of `points`."""
    window = Window.around(sdf > -SDF_LIMIT_PX / 2)
    part, size = sdf[window.slices], (-(-window.height // cell_px), -(-window.width // cell_px))
    columns, rows = np.clip((points + 0.5 - window[:2]) // cell_px, 0, np.array(size[::-1]) - 1).astype(int).T
    background = np.ones(size, np.uint8)
    background[rows, columns] = 0
    _, nearest = cv2.distanceTransformWithLabels(background, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    seeds = nearest[rows, columns]
    means = (np.bincount(seeds, depths) / np.maximum(np.bincount(seeds), 1)).astype(np.float32)
    change = cv2.resize(cv2.blur(means[nearest], (3, 3)), None, fx=cell_px, fy=cell_px)[: window.height, : window.width]
    shifted = sdf.copy()
    shifted[window.slices] = part - change * np.clip(2 - abs(part) * (4 / SDF_LIMIT_PX), 0, 1)
    if shifted.max() <= 0:
        return sdf
    distances = sdf_of(shifted > 0)  # Repeated subtraction would hollow the SDF out, so it is kept near true distances.
    return np.clip(shifted, distances - np.float32(0.5), distances + np.float32(0.49))
