"""How tracks get from one frame to a later one: flow carries them, and the student redraws them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from segcast.prompters import edges, flow, lines
from segcast.prompters.geometry import SDF_LIMIT_PX, chain, moved_points, warp_sdf
from segcast.tracking import student
from segcast.tracking.picture import Picture
from segcast.tracking.student import View
from segcast.tracking.template_bank import PLAINLY, TemplateBank
from segcast.tracking.track import Track, line_of

BROKEN_LIKENESS = 0.5
"""Below this, flow has lost the object. Real jumps stay above 0.75, and unrelated pictures fall below 0.4."""
BROKEN_PX = 10.0
"""The likely error of a step on which it has."""
MOST = 0.85
"""Of a drawing's edges."""
HELD_PX = 10.0
"""What reaches this far beyond an answer, on the field grid, is a smear that the edges did not see."""
LEAST_PX = 0.5
"""The student's own error is at least this, however well it foresaw SAM."""
BACKED = 0.5
"""From this agreement on, the student too takes a mask for the object."""
SMEAR_COST = 0.5
"""The Dice that a mask loses when flow has erred by its radius."""
LEAST_SAY = 0.15
"""A smaller share of an outline is not worth the student's time. Flow's error builds up until it is."""


@dataclass(frozen=True)
class Drift:
    """All that flow saw between two frames."""

    warp: np.ndarray
    seconds: float
    errors_px: dict[int, float]
    broken: frozenset[int]
    """The objects that flow could not follow."""

    @classmethod
    def of(cls, motion: flow.Motion, seconds: float, labels: Iterable[int]) -> "Drift":
        evidence = {label: motion.evidence(label) for label in labels}
        broken = frozenset(label for label, seen in evidence.items() if seen.likeness < BROKEN_LIKENESS)
        errors_px = {label: BROKEN_PX if label in broken else seen.error_px for label, seen in evidence.items()}
        return cls(motion.warp, seconds, errors_px, broken)

    def then(self, later: "Drift") -> "Drift":
        """Errors add as they are, not as squares: flow errs the same way on one frame as on the next."""
        errors_px = {label: error + later.errors_px[label] for label, error in self.errors_px.items()}
        return Drift(chain(self.warp, later.warp), self.seconds + later.seconds, errors_px, self.broken | later.broken)


def carried(tracks: dict[int, Track], drift: Drift) -> dict[int, Track]:
    return {label: _carried(track, drift, label) for label, track in tracks.items()}


def _carried(track: Track, drift: Drift, label: int) -> Track:
    field, rival = (moved(shape, drift.warp) for shape in (track.field, track.rival))
    return replace(
        track,
        field=field,
        line=None if track.line is None or field is None else moved_points(track.line, drift.warp, field.shape),
        drawn_on=None,
        rival=None if track.field is None and label in drift.broken else rival,
        age_s=track.age_s + drift.seconds,
        error_px=track.error_px + drift.errors_px[label],
        unseen_px=track.unseen_px + drift.errors_px[label],
        resemblance=0.0 if label in drift.broken else track.resemblance,
    )


def moved(field: np.ndarray | None, warp: np.ndarray) -> np.ndarray | None:
    """None once nothing of it is left in the picture."""
    field = None if field is None else warp_sdf(field, warp)
    return field if field is not None and field.max() > 0 else None


def on_edges(track: Track, picture: Picture, snap: bool) -> Track:
    """The track on the edges that it was drawn along. What those hold is no longer in doubt."""
    if track.field is None or track.anchor is None or track.is_drawn_on(picture):
        return track
    known = track.anchor.edges if snap else None
    if track.anchor.curve:
        line = line_of(track.field) if track.line is None else lines.evenly(track.line, lines.POINTS)
        line = edges.snapped_line(line, picture.fine, known) if known else line
        field = lines.band_depth(line, track.field.shape, lines.band_width_px(track.field.shape), SDF_LIMIT_PX)
        return replace(track, field=field, line=line) if field.max() > 0 else track.placed(None)
    if known is None:
        return track
    field, found = edges.snapped(track.field, picture.fine, known)
    if found < MOST:  # A stretch has slipped out of reach, and only SAM or the drawing can bring it back.
        return replace(track, field=field, held=False)
    loose = 1 - float(known.weights.mean())
    return replace(track, field=field, error_px=loose * track.error_px, unseen_px=loose * track.unseen_px, held=True)


def reconciled(answered: Track, now: Track, returned: bool) -> Track:
    """An answer that has been brought to the present, unless a drawing or the edges have placed the object since."""
    if answered.field is None or now.field is None:
        return now if returned and now.is_curve else answered
    if answered.field is now.field or not (returned or now.held):
        return answered
    field = now.field if returned else np.minimum(now.field, answered.field + np.float32(HELD_PX))
    return replace(answered, field=field, line=now.line, error_px=now.error_px) if field.max() > 0 else answered


def say(track: Track, trust: float) -> float:
    """The student's share of the outline: more the rougher flow's way has been, and the better it foresaw SAM."""
    if track.field is None or track.head is None or track.is_curve:
        return 0.0
    share = min(1.0, trust * track.unseen_px / (track.head.error_px + LEAST_PX))
    return share if share >= LEAST_SAY else 0.0


def doubted(track: Track, trust: float) -> Track:
    """The track as a frame ends. If there was no time for the student's say, its agreement no longer holds."""
    if track.field is None or not (share := say(track, trust)):
        return track
    smear = SMEAR_COST * share * track.unseen_px / (flow.radius_px(track.field) + LEAST_PX)
    return replace(track, agreement=min(track.agreement, 1 - smear))


def helps(tracks: dict[int, Track], drift: Drift, trust: float) -> bool:
    """Whether the student would have a say in any outline after this drift."""
    return any(say(replace(t, unseen_px=t.unseen_px + drift.errors_px[label]), trust) for label, t in tracks.items())


def redrawn(tracks: dict[int, Track], view: View, trust: float) -> dict[int, Track]:
    """The tracks once the student has had its say on their outlines."""
    if not any(say(track, trust) for track in tracks.values()):
        return tracks
    known = [
        (label, track.field, track.head) for label, track in tracks.items() if track.field is not None and track.head
    ]
    expected = [student.expectation(field, tracks[label].trail) for label, field, _ in known]
    scores = student.outlines([view.response(head) for *_, head in known], expected)
    tracks = dict(tracks)
    for (label, field, _), trail, score in zip(known, expected, scores, strict=True):
        track = tracks[label]
        if share := say(track, trust):
            blended = field + np.float32(share) * (student.field_from(score, field.shape) - field)
            field = blended if blended.max() > 0 else field
            tracks[label] = replace(track, field=field, unseen_px=0, trail=trail)
    return tracks


def witnessed(track: Track, view: View) -> Track:
    """The track with what the gallery and the student's head make of its field."""
    if track.field is None or track.head is None or track.gallery is None:
        return track
    agreement = student.agreement(track.head, view, track.field)
    resemblance = track.gallery.resemblance(view, track.field, backed=agreement > BACKED)
    return replace(track, resemblance=resemblance, agreement=agreement)


def studied(track: Track, view: View, clock_s: float) -> Track:
    """The track once its field, which is to be believed, has been taught to the student and added to the gallery."""
    assert track.field is not None
    if track.gallery is None:
        gallery = TemplateBank.of(view, track.field)
    else:
        gallery = track.gallery.seen(view, track.field, clock_s) if track.resemblance > PLAINLY else track.gallery
    return witnessed(replace(track, head=student.taught(track.head, view, track.field), gallery=gallery), view)
