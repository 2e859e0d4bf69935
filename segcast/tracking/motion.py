"""The prediction: flow carries each track to a later frame, and its outline snaps to the edges it was drawn along."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from segcast.prompters import edges, flow, lines
from segcast.prompters.attachment import attached
from segcast.prompters.geometry import SDF_LIMIT_PX, chain, transformed, transformed_points, warp_points, warp_sdf
from segcast.tracking.picture import Picture
from segcast.tracking.track import Appearance, Keyframe, Track, line_of

FAILED_CORRELATION = 0.5
"""If the aligned pictures correlate less, flow has failed. Real jumps stay above 0.75, and cuts fall below 0.4."""
FAILED_PX = 10.0
"""The likely error of a step on which it has, on the flow grid. It is large enough for SAM's mask to prevail."""
UNDONE = 0.02
"""Flips and steps in scale that add up to within this share of the picture's size have undone each other."""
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


def _predict(track: Track, step: AccumulatedFlow, label: int) -> Track:
    sdf, distractor = (move(shape, step.warp) for shape in (track.sdf, track.distractor))
    return replace(
        track,
        sdf=sdf,
        line=None if track.line is None or sdf is None else warp_points(track.line, step.warp, sdf.shape),
        drawn_on=None,
        distractor=None if not track.confidence and label in step.failed else distractor,
        age_s=track.age_s + step.seconds,
        error_px=track.error_px + step.errors_px[label],
        flow_error_px=track.flow_error_px + step.errors_px[label],
        unchecked=track.unchecked or label in step.failed,
    )


def jump(tracks: dict[int, Track], matrix: np.ndarray) -> dict[int, Track]:
    """The tracks after the whole picture was flipped or rescaled. Their drawings go along."""
    move_picture = cache(lambda picture, total: picture.transformed(np.reshape(total, (3, 3))))

    def moved(keyframe: Keyframe) -> Keyframe:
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
        line = None if track.line is None or sdf is None else transformed_points(track.line, matrix, sdf.shape)
        keyframes = tuple(map(moved, track.keyframes))
        learnt = track.appearance if np.linalg.det(matrix) > 0 else Appearance()  # No network is blind to a flip.
        track = replace(track, keyframes=keyframes, appearance=learnt, trail=None)
        return replace(track, sdf=sdf, distractor=distractor, line=line)

    return {label: jumped(track) for label, track in tracks.items()}


def move(sdf: np.ndarray | None, warp: np.ndarray) -> np.ndarray | None:
    """None once nothing of the shape is left in the picture."""
    return None if sdf is None else _if_any(warp_sdf(sdf, warp))


def _if_any(sdf: np.ndarray) -> np.ndarray | None:
    return sdf if sdf.max() > 0 else None


def snap(track: Track, picture: Picture, use_edges: bool) -> Track:
    """Moves an outline onto the edges that it was drawn along, and draws a curve's mask from its points."""
    if track.sdf is None or not track.keyframes or track.drawn_on is picture:
        return track
    known = track.keyframe.edges if use_edges else None
    if track.is_curve:
        line = line_of(track.sdf) if track.line is None else lines.resample(track.line, lines.POINTS)
        line = edges.snap_line(line, picture.fine, known) if known else line
        sdf = lines.band_sdf(line, track.sdf.shape, lines.band_width_px(track.sdf.shape), SDF_LIMIT_PX)
        return replace(track, sdf=sdf, line=line) if sdf.max() > 0 else track.restarted(None)
    sdf, found = edges.snap_outline(track.sdf, picture.fine, known) if known else (track.sdf, 0)
    sdf = attached(sdf, ends) if (ends := track.keyframe.attachments) else sdf
    if not known or found < MOST_EDGES:  # Only SAM or the drawing can bring back a stretch that is out of reach.
        return replace(track, sdf=sdf, on_edges=False)
    loose = 1 - float(known.weights.mean())  # Only the part of the outline that has no edge is still in doubt.
    error_px, flow_error_px = loose * track.error_px, loose * track.flow_error_px
    return replace(track, sdf=sdf, error_px=error_px, flow_error_px=flow_error_px, on_edges=True)
