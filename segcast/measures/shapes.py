"""Measures a mask: its area, perimeter, long axis, thickness, centroid and length."""

import math

import cv2
import numpy as np

from segcast.prompters import lines
from segcast.prompters.centre_lines import CentreLine, centre_line
from segcast.prompters.geometry import Window
from segcast.wire import Kind, Measures, Rle, Spacing, rle

TOLERANCE_PX = 0.9
"""The tolerance of an outline's polygon, in mask pixels. With less, the pixel grid's steps add to the perimeter."""
PINHOLE, SPECK = 0.03, 0.02
"""A hole under this share of the mask's area is filled, and a piece under this share of the largest is removed, since
both would add to the perimeter. Higher shares would remove real holes and parts too."""
RAGGED_PX, SIGMA_PER_PX = 0.35, 14.0
"""An outline whose median distance from a smoothed copy exceeds this many mask pixels is ragged, and would measure too
long. It is smoothed with a sigma of this many points per pixel of excess, which also rounds its corners."""

Regions = dict[tuple[int, int], float]
"""The pixel count of each connected region, keyed by the x and y of one of its pixels."""


def measure(
    mask: np.ndarray, spacing: Spacing | None = None, corner: tuple[int, int] = (0, 0), kind: Kind = "area"
) -> Measures | None:
    """In millimetres if there is a spacing, else in pixels. An empty mask has no measurements.

    `corner` is where the mask's first pixel lies in the frame. A curve has no area or thickness, and a landmark only
    its centroid.
    """
    if not mask.any():
        return None
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    mask = clean_mask(mask[top : top + height, left : left + width])
    scale = scale_of(spacing).astype(np.float32)
    moments = cv2.moments(mask.view(np.uint8), binaryImage=True)
    area = moments["m00"] * float(scale.prod())
    centroid = (np.array([moments["m10"], moments["m01"]]) / moments["m00"] + (left, top) + corner + 0.5) * scale
    if kind == "landmark":
        return Measures("mm" if spacing else "px", 0, 0, 0, 0, *(float(f"{value:.6g}") for value in centroid))

    rings = [ring * scale for ring in outlines(mask)]
    perimeter = sum(cv2.arcLength(ring, closed=True) for ring in rings)
    long_axis = _long_axis(np.concatenate(rings))
    # A bent band is longer than its long axis: as long as the rectangle that has its area and perimeter.
    length = max(long_axis, (perimeter + math.sqrt(max(0, perimeter**2 - 16 * area))) / 4)
    values = (0, 0, long_axis, 0) if kind == "curve" else (area, perimeter, long_axis, area / length)
    return Measures("mm" if spacing else "px", *(float(f"{value:.6g}") for value in (*values, *centroid, length)))


def scale_of(spacing: Spacing | None) -> np.ndarray:
    """A pixel's width and height in the unit of the measures."""
    return np.array([spacing.x_mm, spacing.y_mm] if spacing else [1.0, 1.0])


def centre_line_of(mask: Rle, spacing: Spacing | None) -> CentreLine:
    """In the unit of the measures, from the centre of the frame's first pixel."""
    box, scale = Window(*rle.box(mask)), scale_of(spacing)
    points, sides, closed = centre_line(clean_mask(mask.decode()[box.slices]), scale)
    return CentreLine(points + scale * box[:2], sides + scale * box[:2], closed)


def points_of(mask: np.ndarray, kind: Kind) -> np.ndarray:
    """(P, 2): the points that a curve's or a landmark's mask stands for. An area has none."""
    if kind == "curve":
        return centre_line(mask).points
    return lines.place_of(mask)[None] if kind == "landmark" else np.empty((0, 2))


def clean_mask(mask: np.ndarray) -> np.ndarray:
    """The mask with its pinholes filled and its specks removed."""
    pixels = mask.astype(np.uint8)
    pieces, holes = _regions(pixels)
    if pinholes := [seed for seed, area in holes.items() if area < PINHOLE * sum(pieces.values())]:
        for seed in pinholes:
            cv2.floodFill(pixels, None, seed, (1,), flags=4)
        pieces, _ = _regions(pixels)
    largest = max(pieces.values(), default=0)
    for seed in (seed for seed, area in pieces.items() if area < SPECK * largest):
        cv2.floodFill(pixels, None, seed, (0,), flags=8)
    return pixels.view(bool)


def _regions(pixels: np.ndarray) -> tuple[Regions, Regions]:
    """A mask's pieces and its holes. Pick's theorem counts their pixels from the contours, which is far quicker."""
    contours, hierarchy = cv2.findContours(pixels, cv2.RETR_TREE, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return {}, {}
    areas, parents = np.array([cv2.contourArea(contour, oriented=True) for contour in contours]), hierarchy[0, :, 3]
    steps, hollow = np.array([len(contour) * (len(contour) > 1) for contour in contours]), areas > 0
    enclosed = abs(areas) + np.where(hollow, -steps, steps) / 2 + 1
    counts = enclosed - np.bincount(parents + 1, enclosed, len(contours) + 1)[1:]
    pieces, holes = Regions(), Regions()
    for contour, is_hole, count in zip(contours, hollow.tolist(), counts, strict=True):
        x, y = contour[0, 0].tolist()  # A hole's contour starts just to the left of it.
        (holes if is_hole else pieces)[x + is_hole, y] = count
    return pieces, holes


def outlines(mask: np.ndarray) -> list[np.ndarray]:
    """Polygons (P, 2) along the mask's edge, which lies half a pixel outside the centres of its border pixels."""
    rings, area = [], np.count_nonzero(mask)
    contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    for contour in contours:
        corners = _simplify(contour[:, 0], area / sum(map(len, contours)))
        if len(corners) < 3:
            x, y, width, height = cv2.boundingRect(contour)
            rings.append(cv2.boxPoints(((x + (width - 1) / 2, y + (height - 1) / 2), (width, height), 0)))
            continue
        along = np.roll(corners, -1, 0) - corners
        # Border pixels lie up to half a step inside the true edge, and a step is a whole pixel only on the axes.
        outwards = along[:, ::-1] * (-1, 1) * abs(along).max(1, keepdims=True) / (2 * (along**2).sum(1, keepdims=True))
        before = np.roll(outwards, 1, 0)
        cosine = (outwards * before).sum(1) / np.linalg.norm(outwards, axis=1) / np.linalg.norm(before, axis=1)
        rings.append((corners + (outwards + before) / np.maximum(1 + cosine, 1)[:, None]).astype(np.float32))
    return rings


def _simplify(contour: np.ndarray, radius_px: float) -> np.ndarray:
    """A contour's polygon. A ragged contour is smoothed first, and a clean one keeps its sharp corners."""
    sigma = max(3.0, min(radius_px / 3, len(contour) / 70))
    if len(contour) > 12 * sigma:
        points = contour[:: (step := int(sigma / 2))]
        trend = lines.smooth_line(points, sigma / step, closed=True)
        along, off = trend[2:] - trend[:-2], (points - trend)[1:-1]
        deviations = abs(along[:, 0] * off[:, 1] - along[:, 1] * off[:, 0]) / (np.hypot(*along.T) + 1e-9)
        excess_px = float(np.partition(deviations, len(deviations) // 2)[len(deviations) // 2]) - RAGGED_PX
        if excess_px > 0.05:
            smooth = lines.smooth_line(contour, min(SIGMA_PER_PX * excess_px + 2, 4 * sigma), closed=True)
            return cv2.approxPolyDP(smooth.astype(np.float32), TOLERANCE_PX / 2, closed=True)[:, 0]
    return cv2.approxPolyDP(contour, TOLERANCE_PX, closed=True)[:, 0].astype(np.float32)


def _long_axis(points: np.ndarray) -> float:
    """The extent along the direction in which the shape is longest by its second moments."""
    moments = cv2.moments(cv2.convexHull(points))
    angle = math.atan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
    return float(np.ptp(points[:, 0] * math.cos(angle) + points[:, 1] * math.sin(angle)))
