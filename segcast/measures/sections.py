"""A layer's thickness at set distances along it from a landmark."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from segcast.measures.calipers import reading
from segcast.measures.shapes import centre_line_of, scale_of
from segcast.prompters.centre_lines import CentreLine
from segcast.prompters.lines import length_along
from segcast.wire import Object, Result, Section

END_PX = 3.0
"""A distance that falls this little past the layer's end is read at that end, since an outline wavers by as much."""
MIDDLE = 0.05
"""A landmark within this share of the layer's length from its middle has no farther end, and so gives no direction."""


def with_sections(result: Result, distances: Sequence[float]) -> Result:
    """Each area gets a section at each distance, which is in the result's unit, from its nearest landmark.

    There are no readings while that is lost, or after a step in scale, when the distances have no meaning.
    """
    if not (distances or any(found.thickness_at for found in result.objects)):
        return result
    landmarks, scale = [found for found in result.objects if found.landmark], scale_of(result.spacing)
    places = np.array([found.points[0] for found in landmarks if found.points]).reshape(-1, 2) * scale

    def sections(found: Object) -> tuple[Section, ...]:
        # The one that is lost may be this layer's own, and another's is no stand-in.
        if not (found.measures and 0 < len(places) == len(landmarks)) or "scale_changed" in found.flags:
            return tuple(Section(distance, None) for distance in distances)
        crossings = _crossings(centre_line_of(found.mask, result.spacing), places, distances, END_PX * scale.mean())
        return tuple(
            Section(distance, reading(None if ends is None else ends / scale, result.spacing))
            for distance, ends in zip(distances, crossings, strict=True)
        )

    objects = (replace(o, thickness_at=sections(o) if distances and o.kind == "area" else ()) for o in result.objects)
    measured = replace(result, objects=tuple(objects))
    measured.labels = result.labels
    return measured


def _crossings(
    line: CentreLine, landmarks: np.ndarray, distances: Sequence[float], slack: float
) -> list[np.ndarray | None]:
    """Distances count from abreast of the landmark: towards the layer's farther end, or clockwise around a ring."""
    order = np.r_[: len(line.points), [0] * line.closed].astype(int)
    points, sides = line.points[order], line.sides[:, order]
    lengths, apart = length_along(points), np.linalg.norm(points - landmarks[:, None], axis=2)
    landmark, nearest = np.unravel_index(apart.argmin(), apart.shape)
    course = np.gradient(points, axis=0)[nearest]
    start = lengths[nearest] + (landmarks[landmark] - points[nearest]) @ course / (np.linalg.norm(course) + 1e-9)
    share = 0 if line.closed else start / (lengths[-1] + 1e-9)
    direction = np.sign(0.5 - share) if abs(0.5 - share) > MIDDLE else np.nan
    wanted = np.array([start + direction * distance if distance else start for distance in distances])
    return [
        np.array([[np.interp(at, lengths, axis) for axis in side.T] for side in sides])
        if -slack <= at <= lengths[-1] + slack
        else None
        for at in (wanted % lengths[-1] if line.closed else wanted)
    ]
