"""The prediction: flow carries each track to a later frame, and its outline snaps to the edges it was drawn along."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from segcast.prompters import edges, flow, lines
from segcast.prompters.attachment import attached
from segcast.prompters.geometry import SDF_LIMIT_PX, chain, dice, transformed, transformed_points, warp_points, warp_sdf
from segcast.prompters.layers import Layer
from segcast.tracking import landmarks
from segcast.tracking.picture import Picture
from segcast.tracking.track import Appearance, Keyframe, Track

FAILED_CORRELATION = 0.5
"""If the aligned pictures correlate less, flow has failed. Real jumps stay above 0.75, and cuts fall below 0.4."""
FAILED_PX = 10.0
"""The likely error of a step on which it has, on the flow grid. It is large enough for SAM's mask to prevail."""
UNDONE = 0.02
"""Flips and steps in scale that add up to within this share of the picture's size have undone each other."""
SOME_EDGES, SAME_LAYER = 0.4, 0.7
"""A layer is drawn from its sides if this share of their edges is found, and that has this Dice with its mask."""
MOST_EDGES = 0.85
"""With this share of a drawing's edges found again, the outline is trusted to lie on them."""


@dataclass(frozen=True)
class AccumulatedFlow:
    """All that flow saw between two frames."""

    warp: np.ndarray
    seconds: float
    errors_px: dict[int, float]
    failed: frozenset[int]
    """The objects that flow could not follow."""

    @classmethod
    def of(cls, motion: flow.Motion, seconds: float, labels: Iterable[int]) -> "AccumulatedFlow":
        evidence = {label: motion.evidence(label) for label in labels}
        failed = frozenset(label for label, seen in evidence.items() if seen.correlation < FAILED_CORRELATION)
        errors_px = {label: FAILED_PX if label in failed else seen.error_px for label, seen in evidence.items()}
        return cls(motion.warp, seconds, errors_px, failed)

    def then(self, later: "AccumulatedFlow") -> "AccumulatedFlow":
        """Errors add as they are, not as squares: flow errs the same way on one frame as on the next."""
        errors_px = {label: error + later.errors_px.get(label, 0) for label, error in self.errors_px.items()}
        warp = chain(self.warp, later.warp)
        return AccumulatedFlow(warp, self.seconds + later.seconds, errors_px, self.failed | later.failed)


def predict(tracks: dict[int, Track], step: AccumulatedFlow) -> dict[int, Track]:
    return {label: _predict(track, step, label) for label, track in tracks.items()}


def moved(track: Track, warp: np.ndarray) -> Track:
    sdf = move(track.sdf, warp)
    line = None if track.line is None or sdf is None else warp_points(track.line, warp, sdf.shape)
    return replace(track, sdf=sdf, line=line, drawn_on=None)


def _predict(track: Track, step: AccumulatedFlow, label: int) -> Track:
    return replace(
        moved(track, step.warp),
        distractor=None if not track.confidence and label in step.failed else move(track.distractor, step.warp),
        age_s=track.age_s + step.seconds,
        error_px=track.error_px + step.errors_px[label],
        flow_error_px=track.flow_error_px + step.errors_px[label],
        unchecked=track.unchecked or label in step.failed,
    )


def jump(tracks: dict[int, Track], matrix: np.ndarray) -> dict[int, Track]:
    """The tracks after the whole picture was flipped or rescaled. Their drawings go along."""
    move_picture = cache(lambda picture, total: picture.transformed(np.reshape(total, (3, 3))))

    def carried(keyframe: Keyframe) -> Keyframe:
        drawn, earlier = keyframe.moved_from or (keyframe, np.eye(3))
        if abs((total := matrix @ earlier) - np.eye(3)).max() < UNDONE:
            return drawn
        mask, picture = (
            transformed(drawn.mask.astype(np.float32), total) > 0.5,
            move_picture(drawn.picture, (*total.flat,)),
        )
        return replace(drawn, picture=picture, mask=mask, moved_from=(drawn, total)) if mask.any() else keyframe

    def jumped(track: Track) -> Track:
        sdf, distractor = (
            None if shape is None else _if_any(transformed(shape, matrix, -SDF_LIMIT_PX))
            for shape in (track.sdf, track.distractor)
        )
        line = (
            None
            if track.line is None or sdf is None or track.kind == "area"
            else transformed_points(track.line, matrix, sdf.shape)
        )
        keyframes = tuple(map(carried, track.keyframes))
        learnt = track.appearance if np.linalg.det(matrix) > 0 else Appearance()  # No network is blind to a flip.
        track = replace(track, keyframes=keyframes, appearance=learnt, trail=None, anchor=None, seat=None)
        sighting = track.sighting and track.sighting.transformed(matrix)
        return replace(track, sdf=sdf, distractor=distractor, line=line, sighting=sighting)

    return {label: jumped(track) for label, track in tracks.items()}


def move(sdf: np.ndarray | None, warp: np.ndarray) -> np.ndarray | None:
    """None once nothing of the shape is left in the picture."""
    return None if sdf is None else _if_any(warp_sdf(sdf, warp))


def _if_any(sdf: np.ndarray) -> np.ndarray | None:
    return sdf if sdf.max() > 0 else None


def snap(track: Track, picture: Picture, use_edges: bool) -> Track:
    """Moves an outline onto the edges that it was drawn along, and draws a curve's mask from its points."""
    if track.kind == "landmark" and track.drawn_on is not picture:
        return landmarks.snap(track, picture)
    if track.sdf is None or not track.keyframes or track.drawn_on is picture:
        return track
    if track.kind == "curve":
        line = track.keyframe.curve.snap(picture.fine if use_edges else None, track.points)
        sdf = lines.band_sdf(line, track.sdf.shape, lines.band_width_px(track.sdf.shape), SDF_LIMIT_PX)
        return replace(track, sdf=sdf, line=line) if sdf.max() > 0 else track.restarted(None)
    sdf, sides, found, loose = track.sdf, None, 0.0, 0.0
    if isinstance(known := track.keyframe.edges if use_edges else None, Layer):
        sides, found = known.snap(picture.fine, known.sides_of(sdf) if track.line is None else _halves(track.line))
        drawn = known.sdf(sides, sdf.shape)
        fits = found > SOME_EDGES and dice(drawn > 0, sdf > 0) > SAME_LAYER
        sdf, sides, found = (drawn, sides.reshape(-1, 2), found) if fits else (sdf, None, 0)
    elif known:
        (sdf, found), loose = edges.snap_outline(sdf, picture.fine, known), 1 - float(known.weights.mean())
    track = replace(track, sdf=attached(sdf, ends) if (ends := track.keyframe.attachments) else sdf, line=sides)
    if found < MOST_EDGES:  # Only SAM or the drawing can bring back a stretch that is out of reach.
        return replace(track, on_edges=False)
    # Only the part of the outline that has no edge is still in doubt.
    return replace(track, error_px=loose * track.error_px, flow_error_px=loose * track.flow_error_px, on_edges=True)


def _halves(line: np.ndarray) -> np.ndarray:
    return line.reshape(2, -1, 2)
