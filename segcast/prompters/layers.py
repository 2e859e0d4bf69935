"""Follows a layer by its two sides, since its speckle says nothing of tissue that enters or leaves the plane.

The drawn outline is kept, with all of its detail, and only a smooth change of its course and of its thickness is
followed. Lengths are in pixels of the sdf's grid.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from segcast.prompters import edges, lines
from segcast.prompters.anchors import peak_offset
from segcast.prompters.centre_lines import LAYER_RATIO, centre_line
from segcast.prompters.geometry import SDF_LIMIT_PX, Window, sdf_of
from segcast.prompters.traces import Trace, smoother

BROAD_SIGMA, DETAIL_SIGMA = 30.0, 6.0
"""In points along the layer. A change is followed at the first scale, and at the second where it stands out."""
DETAIL_PX = 1.0
"""A change at the second scale has half its say at this size."""
GENTLE_SLOPE = 0.15
"""A layer whose thickness changes this steeply needs twice that size, since a shift along it looks the same."""
GAIN = 0.7
"""The share of the way to its edge that a side goes on each frame. The rest evens out speckle over time."""
VISIBLE = 0.85
"""The mean weight that the drawing's points need, or it is not followed as a layer."""
STRAIGHT = 0.6
"""Its ends must be this share of its length apart. A heart's wall bends farther, and is followed better by flow."""
END_STEP_PX = 3.0
"""The spacing of the samples in a profile through an end, which is blunter than a side."""
TAPER = 0.4
"""With this sum of squared slopes of the thickness towards an end, its taper has half the say in where that end is."""
SUBPIXELS = 4


@dataclass(frozen=True, eq=False)
class Layer:
    sides: np.ndarray
    """(2, P, 2), as drawn."""
    traces: tuple[Trace, ...]
    ends: np.ndarray
    """(2, 2 HALF_WIDTH + 1): the drawing's profiles out through its ends."""
    outline: np.ndarray

    @classmethod
    def of(cls, grey: np.ndarray, sdf: np.ndarray) -> "Layer | None":
        """None for any other shape than one plain layer, or if its sides cannot be seen."""
        if len(cv2.findContours((sdf > 0).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]) > 1:
            return None
        line = centre_line(sdf > 0)
        length, thickness = lines.length_along(line.points)[-1], np.median(line.thickness)
        if length < LAYER_RATIO * thickness or np.linalg.norm(line.points[-1] - line.points[0]) < STRAIGHT * length:
            return None
        normals, half_px = _normals(line.sides), np.clip(thickness / 2, edges.MIN_HALF_PX, edges.MAX_HALF_PX)
        traces = tuple(Trace.of(grey, side, normals, half_px) for side in line.sides)
        ends = _end_profiles(grey, line.sides)[:, edges.MAX_SHIFT : -edges.MAX_SHIFT]
        layer = cls(line.sides, traces, ends, edges.outline(sdf, 8 * lines.POINTS)[0])
        return layer if layer._search(grey, line.sides)[1].mean() > VISIBLE else None

    def sides_of(self, sdf: np.ndarray) -> np.ndarray:
        """Those of another mask of it, in the drawing's order."""
        sides = centre_line(sdf > 0).sides
        turned = (sides[::across, ::along] for across in (1, -1) for along in (1, -1))
        return min(turned, key=lambda other: (other - self.sides).var((0, 1)).sum())

    def snap(self, grey: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, float]:
        """The sides on their edges, and the share of the drawing's edges that were found."""
        (moves, weights), normals = self._search(grey, sides), _normals(sides)
        sides, residuals = self._smoothed(sides + normals * (weights * moves)[..., None], sides, normals)
        first, last = self._end_moves(grey, sides, residuals)
        sides += normals[:, ::-1] * (1, -1) * np.linspace(first, last, lines.POINTS)[:, None]
        return sides, float(weights.mean() / np.mean([trace.weights for trace in self.traces]))

    def sdf(self, sides: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        """Each point of the drawn outline moves as the sides abreast of it have."""
        nearest, share = self._places
        first, second = (sides - self.sides)[:, nearest]
        return _filled(self.outline + first + share[:, None] * (second - first), size)

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        """For each point of the outline: the point of the sides that it is abreast of, and how far across it lies."""
        nearest = np.linalg.norm(self.outline[:, None] - self.sides.mean(0), axis=2).argmin(1)
        first, across = self.sides[0, nearest], (self.sides[1] - self.sides[0])[nearest]
        return nearest, np.clip(((self.outline - first) * across).sum(1) / ((across**2).sum(1) + 1e-6), 0, 1)

    def _search(self, grey: np.ndarray, sides: np.ndarray) -> np.ndarray:
        normals = _normals(sides)
        return np.stack([trace.search(grey, side, normals) for trace, side in zip(self.traces, sides, strict=True)], 1)

    def _smoothed(self, found: np.ndarray, expected: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The new sides, and the thickness that their broad change leaves unexplained.

        The thickness changes by a factor, so that a wedge stays one.
        """
        wanted, drawn = expected + GAIN * (found - expected), np.linalg.norm(self.sides[1] - self.sides[0], axis=1)
        middle = self.sides.mean(0) + smoother(lines.POINTS, BROAD_SIGMA) @ (wanted - self.sides).mean(0)
        factors = ((wanted[1] - wanted[0]) * normals).sum(1) / (drawn + 0.1)
        thickness = (drawn + 0.1) * np.maximum(smoother(lines.POINTS, BROAD_SIGMA, drawn**2) @ factors, 0.05)
        broad = middle + normals * thickness[:, None] * np.array([-0.5, 0.5])[:, None, None]
        detail = _detail(((wanted - broad) * normals).sum(2).T).T
        least_px = DETAIL_PX * (1 + (abs(_slopes(self.sides)).max() / GENTLE_SLOPE) ** 2)
        shares = detail**4 / (detail**4 + least_px**4)
        return broad + normals * (shares * detail)[..., None], (drawn + 0.1) * factors - thickness

    def _end_moves(self, grey: np.ndarray, sides: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """How far along the layer each end has to go. A blunt one is seen itself, and a thin one by its taper."""
        tapers = _slopes(sides) * np.linspace((1, 0), (0, 1), lines.POINTS).T
        evidence = (tapers**2).sum(1)
        by_taper, share = -(tapers @ residuals) / (evidence + 1e-9), evidence / (evidence + TAPER)
        scores = edges.correlations(_end_profiles(grey, sides), edges.normalised(self.ends))
        best, rise = scores[:, 1:-1].argmax(1) + 1, np.ptp(self.ends, axis=1)
        before, peak, after = (scores[[0, 1], best + side] for side in (-1, 0, 1))
        weights = np.interp(peak, edges.CORRELATION_RAMP, (0, 1)) * rise**2 / (rise**2 + 4 * edges.FAINT_LEVELS**2)
        by_end = GAIN * weights * END_STEP_PX * (best - edges.MAX_SHIFT + peak_offset(before, peak, after))
        return by_end + share * (np.clip(by_taper, -END_STEP_PX, END_STEP_PX) - by_end)


def _detail(values: np.ndarray) -> np.ndarray:
    return smoother(lines.POINTS, DETAIL_SIGMA) @ values


def _slopes(sides: np.ndarray) -> np.ndarray:
    """Of the thickness, along the layer."""
    thickness = _detail(np.linalg.norm(sides[1] - sides[0], axis=1))
    return np.gradient(thickness, lines.length_along(sides.mean(0))[-1] / lines.POINTS)


def _normals(sides: np.ndarray) -> np.ndarray:
    return lines.normals_of(smoother(lines.POINTS, DETAIL_SIGMA) @ sides.mean(0))


def _end_profiles(grey: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Along the layer at its two ends, each the mean of lines across its thickness."""
    shares, courses = np.linspace(0.15, 0.85, 12), _normals(sides)[:, ::-1] * (1, -1)
    starts = (sides[0, end] + shares[:, None] * (sides[1, end] - sides[0, end]) for end in (0, -1))
    seen = (edges.profiles(grey, at, courses[[end]], END_STEP_PX) for at, end in zip(starts, (0, -1), strict=True))
    return np.array([profile.mean(0) for profile in seen])


def _filled(outline: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """A polygon's SDF, to a fraction of a pixel."""
    sdf = np.full(size, -SDF_LIMIT_PX, np.float32)
    corners = np.clip(outline, 0, np.array(size[::-1]) - 1).astype(np.float32)
    window = Window(*cv2.boundingRect(corners)).grown(SDF_LIMIT_PX, size)
    fine = np.zeros((SUBPIXELS * window.height, SUBPIXELS * window.width), np.uint8)
    cv2.fillPoly(fine, [((outline - window[:2] + 0.5) * SUBPIXELS).astype(np.int32)], 255)
    cover = cv2.resize(fine, window[2:], interpolation=cv2.INTER_AREA) / np.float32(255)
    sdf[window.slices] = np.where((cover > 0) & (cover < 1), cover - np.float32(0.55), sdf_of(cover > 0.5))
    return sdf
