"""A line across a structure, which moves with the tissue and reads the mask's thickness along it."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from segcast.errors import InputError
from segcast.measures.shapes import clean_mask, scale_of
from segcast.prompters import flow
from segcast.prompters.anchors import Anchor
from segcast.prompters.geometry import Size, regridded_points, transformed_points, warp_points
from segcast.tracking.picture import Picture
from segcast.wire import Reading, Spacing

STEP_PX = 0.25
"""The mask is sampled this finely along the line, which is the reading's resolution."""
SIDEWAYS_PX = np.linspace(-2, 2, 5)
"""The reading is the mean of parallel lines, so that one pixel's step in the outline does not show."""
ACROSS = 0.5
"""If a reading's square is under this share of the mask's area, the line crosses a thin layer, and keeps its angle."""


@dataclass(frozen=True)
class Caliper:
    ends: np.ndarray
    """(2, 2): x and y of both."""
    offset: np.ndarray | None = None
    """Of its middle from the object's centroid, when last read. It puts the line back when a lost object is found."""
    adrift: bool = False
    """Whether flow has lost it, so that the offset places it next."""
    placed: "Caliper | None" = None
    """As the user laid it."""
    slant: float | None = None
    """Against the layer that it crosses, as laid. It keeps that, since flow would let it tilt and read too much."""

    anchors: tuple[Anchor, ...] = ()
    """The tissue at which it crossed the outline, as laid."""

    def held(self, edges: np.ndarray, picture: Picture) -> "Caliper":
        """Moved so that it crosses the outline where the tissue looks as it did, which undoes flow's slip."""
        guesses = regridded_points(edges, picture.size, picture.sdf_size)
        found = [anchor.recognised(picture.fine, guess) for anchor, guess in zip(self.anchors, guesses, strict=True)]
        start, end = regridded_points(np.array(found), picture.sdf_size, picture.size)
        half = (end - start) / 2 * np.linalg.norm(self.ends[1] - self.ends[0]) / (np.linalg.norm(end - start) + 1e-9)
        return replace(self, ends=(start + end) / 2 + np.array([-half, half])) if abs(half).max() > 0.5 else self

    def moved(self, warp: np.ndarray | None, size: Size) -> "Caliper":
        """It keeps its length, and turns as the tissue at its ends does. With no warp, it is as it was laid."""
        if warp is None:
            return replace(self.placed or self, adrift=True, placed=self.placed)
        ends = warp_points(self.ends, warp, size)
        half = (ends[1] - ends[0]) / 2 * np.linalg.norm(self.ends[1] - self.ends[0]) / np.linalg.norm(ends[1] - ends[0])
        return replace(self, ends=ends.mean(0) + np.array([-half, half]))

    def jumped(self, matrix: np.ndarray, size: Size) -> "Caliper":
        slant = self.slant and self.slant * float(np.sign(np.linalg.det(matrix)))
        return replace(self, ends=transformed_points(self.ends, matrix, size), slant=slant, anchors=())

    def centred(self, mask: np.ndarray) -> tuple["Caliper", np.ndarray | None]:
        """The caliper centred on the mask, and the two points where it crosses the outline, if it does."""
        mask = clean_mask(mask)
        moments = cv2.moments(mask.view(np.uint8), binaryImage=True)
        if not moments["m00"]:
            return replace(self, adrift=True), None
        centroid, ends = np.array([moments["m10"], moments["m01"]]) / moments["m00"], self.ends
        if self.adrift and self.offset is not None:
            ends = ends - ends.mean(0) + centroid + self.offset
        if (edges := crossing(mask, ends)) is None:
            return replace(self, adrift=True), None
        slant = _slant(mask, edges) if np.sum(np.diff(edges, axis=0) ** 2) < ACROSS * moments["m00"] else None
        if slant is not None and self.slant is not None:
            ends = _turned(ends - ends.mean(0), slant - self.slant) + edges.mean(0)
            edges = edges if (upright := crossing(mask, ends)) is None else upright
        centred = ends - ends.mean(0) + edges.mean(0)
        slant = slant if self.placed is None else self.slant
        return replace(self, ends=centred, offset=edges.mean(0) - centroid, adrift=False, slant=slant), edges


def _slant(mask: np.ndarray, edges: np.ndarray) -> float | None:
    """The angle between a layer and the normal of a line across it, from the middles of two lines beside that."""
    along = edges[1] - edges[0]
    aside = np.array([-along[1], along[0]]) * max(0.7, 8 / np.linalg.norm(along))
    left, right = crossing(mask, edges - aside), crossing(mask, edges + aside)
    if left is None or right is None:
        return None
    course = right.mean(0) - left.mean(0)
    return float(np.arctan2(aside[0] * course[1] - aside[1] * course[0], aside @ course))


def _turned(points: np.ndarray, angle: float) -> np.ndarray:
    return points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


class Calipers:
    """At most one for each object, in the crop's pixels."""

    def __init__(self) -> None:
        self.lines: dict[int, Caliper] = {}
        """By id."""
        self._before: dict[int, Caliper] = {}
        self._held_on: Picture | None = None

    def lay(self, label: int, mask: np.ndarray, ends: np.ndarray, picture: Picture) -> None:
        """Lays one across a mask of this picture."""
        line, edges = Caliper(ends).centred(mask)
        crossings = () if edges is None else regridded_points(edges, picture.size, picture.sdf_size)
        line = replace(line, anchors=tuple(Anchor.at(picture.fine, point) for point in crossings))
        self.lines[label], self._held_on = replace(line, placed=line), picture

    def catch_up(self, label: int, mask: np.ndarray, then: np.ndarray, now: np.ndarray) -> None:
        """Brings one that was laid on an earlier grey picture to the present one."""
        motion = flow.estimate(then, now, mask.view(np.uint8))
        self.lines[label] = self.lines[label].moved(motion.warp if motion.evidence(1).recognised else None, mask.shape)

    def shift(self, offset: np.ndarray) -> None:
        """For a crop with another corner."""
        self.lines = {label: replace(line, ends=line.ends + offset) for label, line in self.lines.items()}

    def follow(self, warp: np.ndarray | None, size: Size, jump: np.ndarray | None = None) -> None:
        """`jump` is the matrix of a flip or a step in scale that came before the warp."""
        if jump is not None:
            self.lines = {label: line.jumped(jump, size) for label, line in self.lines.items()}
        self._before, self.lines = self.lines, {label: line.moved(warp, size) for label, line in self.lines.items()}

    def part_way(self, warp: np.ndarray | None, size: Size) -> "Calipers":
        """A copy that has made only this part of the last move."""
        passed = Calipers()
        passed.lines = {label: line for label, line in self._before.items() if label in self.lines}
        passed.follow(warp, size)
        return passed

    def read(
        self, labels: np.ndarray, corner: np.ndarray, spacing: Spacing | None, picture: Picture | None
    ) -> dict[int, Reading | None]:
        """Centres each on its object, whose label image starts at this corner of the frame, and is of this picture."""
        readings, before, self._held_on = {}, self._held_on, picture
        for label, line in self.lines.items():
            line, edges = line.centred(mask := labels == label)
            if picture and picture is not before and line.anchors and edges is not None:
                line, edges = line.held(edges, picture).centred(mask)
            self.lines[label] = line
            readings[label] = reading(None if edges is None else edges + corner, spacing)
        return readings


def object_under(labels: np.ndarray, ends: np.ndarray) -> int:
    if not np.isfinite(ends).all() or (ends < 0).any() or (ends >= labels.shape[::-1]).any():
        raise InputError("the caliper's ends must be in the picture")
    columns, rows = np.linspace(ends[0], ends[1], 200).astype(int).T
    counts = np.bincount(labels[rows, columns], minlength=2)[1:]
    if not counts.any() or np.linalg.norm(ends[1] - ends[0]) < 2:
        raise InputError("the caliper must be drawn across a tracked object")
    return int(counts.argmax()) + 1


def crossing(mask: np.ndarray, ends: np.ndarray) -> np.ndarray | None:
    """Where the line enters and leaves the part of the mask nearest its middle. It reaches on past its ends."""
    length = float(np.linalg.norm(ends[1] - ends[0]))
    along, reach = (ends[1] - ends[0]) / length, float(np.hypot(*mask.shape))
    distances = np.arange(-reach / 2, reach / 2, STEP_PX)
    points = ends.mean(0) + distances[:, None] * along + SIDEWAYS_PX[:, None, None] * (-along[1], along[0])
    inside = cv2.remap(255 * mask.view(np.uint8), points.astype(np.float32), None, cv2.INTER_LINEAR).mean(0) > 127.5
    runs = (
        np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2) * STEP_PX - reach / 2 - STEP_PX / 2
    )
    gaps = np.maximum(runs[:, 0], -runs[:, 1])
    return ends.mean(0) + runs[gaps.argmin(), :, None] * along if len(runs) and gaps.min() < length / 2 else None


def reading(edges: np.ndarray | None, spacing: Spacing | None) -> Reading | None:
    if edges is None:
        return None
    (x0, y0), (x1, y1) = edges.round(2).tolist()
    return Reading((x0, y0), (x1, y1), round(float(np.linalg.norm((edges[1] - edges[0]) * scale_of(spacing))), 3))
