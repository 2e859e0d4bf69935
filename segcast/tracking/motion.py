"""The prediction: flow carries each track to a later frame, and its outline snaps to the edges it was drawn along."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from segcast.prompters import edges, flow, lines
from segcast.prompters.geometry import SDF_LIMIT_PX, chain, warp_points, warp_sdf
from segcast.tracking.picture import Picture
from segcast.tracking.track import Track, line_of

FAILED_CORRELATION = 0.5
"""If the aligned pictures correlate less, flow has failed. Real jumps stay above 0.75, and cuts fall below 0.4."""
FAILED_PX = 10.0
"""The likely error of a step on which it has, on the flow grid. It is large enough for SAM's mask to prevail."""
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
        distractor=None if track.sdf is None and label in step.failed else distractor,
        age_s=track.age_s + step.seconds,
        error_px=track.error_px + step.errors_px[label],
        flow_error_px=track.flow_error_px + step.errors_px[label],
        similarity=0.0 if label in step.failed else track.similarity,
    )


def move(sdf: np.ndarray | None, warp: np.ndarray) -> np.ndarray | None:
    """None once nothing of the shape is left in the picture."""
    sdf = None if sdf is None else warp_sdf(sdf, warp)
    return sdf if sdf is not None and sdf.max() > 0 else None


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
    if known is None:
        return track
    sdf, found = edges.snap_outline(track.sdf, picture.fine, known)
    if found < MOST_EDGES:  # A stretch has slipped out of reach, and only SAM or the drawing can bring it back.
        return replace(track, sdf=sdf, on_edges=False)
    loose = 1 - float(known.weights.mean())  # Only the part of the outline that has no edge is still in doubt.
    error_px, flow_error_px = loose * track.error_px, loose * track.flow_error_px
    return replace(track, sdf=sdf, error_px=error_px, flow_error_px=flow_error_px, on_edges=True)
