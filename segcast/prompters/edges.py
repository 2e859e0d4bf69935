"""Keeps an outline, or a curve, on the edge that it was drawn along.

When tissue enters or leaves the plane, an edge moves and the speckle does not, so flow sees nothing. The brightness
across each stretch of the outline is compared with that across the same stretch of the drawing. Where the drawing
followed a sharp edge, and that edge is still there, the outline moves onto it. Lengths are on the field's grid.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from segcast.prompters import lines
from segcast.prompters.geometry import SDF_LIMIT_PX, Window, sdf_of, warp_at

POINTS = 2 * lines.POINTS
"""Around an outline, or along a curve and back."""
ALONG, CLEAR_NOISE = 4.0, 0.07
"""Profiles are averaged over this many points to either side, or more if that leaves over this share of speckle."""
HALF, SEARCH = 8, 6
"""Samples to either side of the outline that are compared, and how many of them it may move by."""
LAYER_RATIO = 3.5
"""An object this many times as long as it is thick is a layer."""
LEAST_REACH_PX, MOST_REACH_PX = 4.0, 10.0
SHARP = (0.6, 0.8)
"""The share of a profile's range that must lie in the middle of it, for a weight of 0 and of 1."""
ALIKE = (0.75, 0.92)
"""The correlation with the drawing's profile, likewise."""
FAINT = 12.0
"""A step of this many grey levels has half the weight."""
TURN = 5
"""An outline that turns by a right angle within this many points to either side ends there."""
GAP_SHARE = 0.3
"""The say of farther neighbours, which carry a stretch that finds no edge."""
SMOOTHING = 0.5
"""The share of the ripples that flow leaves which a held stretch loses on each frame."""


class Kind(NamedTuple):
    """What counts as following an edge."""

    reach: float
    """How far the samples reach, in the object's area over its outline."""
    middle: int
    """How many samples to either side of the line an edge may take."""
    least_hold: float
    """The least mean weight."""


BLOB = Kind(0.4, 3, 0.55)
"""Ventricles and most arteries fall short of this, and do better by flow and SAM."""
LAYER = Kind(0.9, 6, 0.35)
"""It has only its edges to go by, so softer ones count."""
CURVE = Kind(np.inf, HALF, 0.35)
"""It is drawn on a ridge as often as on an edge, and a ridge is wider."""


@dataclass(frozen=True)
class Edges:
    """What the picture looked like across a drawing."""

    keys: np.ndarray
    profiles: np.ndarray
    """(POINTS, 2 HALF + 1), from the inside out, each with no mean and a length of 1."""
    weights: np.ndarray
    step_px: float
    spread: float
    """Of the mean along the line, in points."""


def around(grey: np.ndarray, field: np.ndarray) -> Edges | None:
    points, normals = outline(field)
    radius_px = np.count_nonzero(field > 0) / max(1, lines.length_along(points)[-1])
    across, lengthwise = np.linalg.eigvalsh(np.cov(points.T))
    return _seen(grey, points, normals, radius_px, LAYER if lengthwise > LAYER_RATIO**2 * across else BLOB)


def along(grey: np.ndarray, line: np.ndarray) -> Edges | None:
    return _seen(grey, *_there_and_back(line), 1, CURVE)


def snapped(field: np.ndarray, grey: np.ndarray, edges: Edges) -> tuple[np.ndarray, float]:
    """The field with its outline on the edges, and the share of those that were found."""
    points, normals = outline(field)
    same = ((edges.keys**2).sum(1) - 2 * _keys(points, normals) @ edges.keys.T).argmin(1)
    moves, weights = _moves(grey, points, normals, edges, same)
    moves += (
        SMOOTHING * weights * ((lines.smoothed(points, 0.75 * edges.spread, closed=True) - points) * normals).sum(1)
    )
    # Around a layer's end, the means are of its sides. They would wear the end away.
    turning = 1 - np.maximum((np.roll(normals, TURN, 0) * np.roll(normals, -TURN, 0)).sum(1), 0)
    moves *= 1 - turning * (normals @ np.linalg.eigh(np.cov(points.T))[1][:, 1]) ** 2
    depths = warp_at(field, points + normals * moves[:, None])
    return _lowered(field, points, depths, max(1, round(2 * edges.step_px))), float(
        weights.mean() / edges.weights.mean()
    )


def snapped_line(line: np.ndarray, grey: np.ndarray, edges: Edges) -> np.ndarray:
    points, normals = _there_and_back(line)
    moves, weights = _moves(grey, points, normals, edges, np.arange(POINTS))
    moves += SMOOTHING * weights * ((lines.smoothed(line, 3) - line)[_BOTH_WAYS] * normals).sum(1)
    return (points + normals * moves[:, None])[: len(line)]


def outline(field: np.ndarray, count: int = POINTS) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced points (P, 2) on the outline of a field's largest part, and their outward normals."""
    contours = cv2.findContours(np.uint8(field > 0), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    points = lines.evenly(max(contours, key=len)[:, 0], count, closed=True)
    smooth = _mean(points, 2)
    normals = (np.roll(smooth, -1, 0) - np.roll(smooth, 1, 0))[:, ::-1] * (-1, 1)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9
    inner, outer = warp_at(field, points), warp_at(field, points + normals)
    return points + normals * np.clip(inner / np.maximum(inner - outer, 0.2), 0, 1.5)[:, None], normals


_BOTH_WAYS = np.r_[: lines.POINTS, lines.POINTS - 1 : -1 : -1]


def _there_and_back(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A curve as a closed line, so that what is averaged along it is mirrored at its ends."""
    return line[_BOTH_WAYS], lines.normals_of(line)[_BOTH_WAYS]


def _seen(grey: np.ndarray, points: np.ndarray, normals: np.ndarray, radius_px: float, kind: Kind) -> Edges | None:
    reach_px, middle = float(np.clip(kind.reach * radius_px, LEAST_REACH_PX, MOST_REACH_PX)), kind.middle
    narrow = _profiles(grey, points, normals, reach_px / HALF, ALONG)
    wide = _mean(narrow, 3 * ALONG)
    noise = np.median((narrow - wide).std(1) / (np.ptp(wide, axis=1) + 1e-3))
    rise = np.ptp(wide[:, SEARCH + HALF - middle : SEARCH + HALF + middle + 1], axis=1)
    weights = np.interp(rise / (np.ptp(wide, axis=1) + 1e-3), SHARP, (0, 1)) * rise**2 / (rise**2 + FAINT**2)
    spread = ALONG * max(1, float(noise / CLEAR_NOISE) ** 2)
    edges = Edges(_keys(points, normals), _standardised(wide[:, SEARCH:-SEARCH]), weights, reach_px / HALF, spread)
    return edges if weights.mean() > kind.least_hold and spread <= 3 * ALONG else None


def _moves(
    grey: np.ndarray, points: np.ndarray, normals: np.ndarray, edges: Edges, same: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How far along its normal each point finds the `same` point of the drawing's edge, and how surely."""
    windows = sliding_window_view(_profiles(grey, points, normals, edges.step_px, edges.spread), 2 * HALF + 1, axis=1)
    scores = np.einsum("psk,pk->ps", _standardised(windows), edges.profiles[same])
    rows, best = np.arange(POINTS), scores[:, 1:-1].argmax(1) + 1
    before, peak, after = (scores[rows, best + side] for side in (-1, 0, 1))
    shifts = best - SEARCH + np.clip((after - before) / (2 * np.maximum(2 * peak - before - after, 1e-6)), -1, 1)
    weights = edges.weights[same] * np.interp(peak, ALIKE, (0, 1))
    votes = np.c_[weights * shifts, weights]
    summed, held = (_mean(votes, ALONG) + GAP_SHARE * _mean(votes, 3 * ALONG)).T
    return summed * held / (held**2 + 0.003) * edges.step_px, weights


def _keys(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Says which stretch of the outline each point is on, whatever the shape's place, size and proportions."""
    centred = points - points.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(points))
    return np.c_[centred @ (axes / np.sqrt(variances + 0.1)) @ axes.T, normals]


def _profiles(grey: np.ndarray, points: np.ndarray, normals: np.ndarray, step_px: float, spread: float) -> np.ndarray:
    offsets = step_px * np.arange(-HALF - SEARCH, HALF + SEARCH + 1)
    places = (points[:, None] + normals[:, None] * offsets[:, None]).astype(np.float32)
    return _mean(cv2.remap(grey, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), spread)


def _standardised(profiles: np.ndarray) -> np.ndarray:
    centred = profiles - profiles.mean(-1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-3)


def _mean(values: np.ndarray, spread: float) -> np.ndarray:
    """A Gaussian mean of each column, around a closed line."""
    reach = int(3 * spread)
    wrapped = np.r_[values[-reach:], values, values[:reach]].astype(np.float32)
    return cv2.GaussianBlur(wrapped, (1, 2 * reach + 1), 0, sigmaY=spread)[reach:-reach]


def _lowered(field: np.ndarray, points: np.ndarray, depths: np.ndarray, cell_px: int) -> np.ndarray:
    """Each place near the outline is lowered by the depth at the nearest point."""
    window = Window.around(field > -SDF_LIMIT_PX / 2)
    part, size = field[window.slices], (-(-window.height // cell_px), -(-window.width // cell_px))
    columns, rows = np.clip((points + 0.5 - window[:2]) // cell_px, 0, np.array(size[::-1]) - 1).astype(int).T
    elsewhere = np.ones(size, np.uint8)
    elsewhere[rows, columns] = 0
    _, nearest = cv2.distanceTransformWithLabels(elsewhere, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
    seeds = nearest[rows, columns]
    means = (np.bincount(seeds, depths) / np.maximum(np.bincount(seeds), 1)).astype(np.float32)
    change = cv2.resize(cv2.blur(means[nearest], (3, 3)), None, fx=cell_px, fy=cell_px)[: window.height, : window.width]
    lowered = field.copy()
    lowered[window.slices] = part - change * np.clip(2 - abs(part) * (4 / SDF_LIMIT_PX), 0, 1)
    if lowered.max() <= 0:
        return field
    distances = sdf_of(lowered > 0)  # Frame upon frame of this would else hollow the field out.
    return np.clip(lowered, distances - np.float32(0.5), distances + np.float32(0.49))
