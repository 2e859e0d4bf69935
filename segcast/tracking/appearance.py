"""What the student and the templates do for a track: redraw its outline, score it, and learn from it."""

from dataclasses import replace

import numpy as np

from segcast.prompters import flow
from segcast.tracking import student
from segcast.tracking.student import FeaturePyramid
from segcast.tracking.template_bank import CLEAR_MATCH, TemplateBank
from segcast.tracking.track import Track

LEAST_ERROR_PX = 0.5
"""The student's own error on the flow grid is at least this, however well it foresaw SAM."""
LEAST_WEIGHT = 0.15
"""A smaller share of an outline is not worth the student's time. Flow's error builds up until it is."""
SUPPORTED = 0.5
"""From this Dice with a mask on, the student too is taken to see the object there."""
SMEAR_COST = 0.5
"""The Dice that a mask loses when flow has erred by its radius."""


def student_weight(track: Track, trust: float, more_error_px: float = 0) -> float:
    """The student's share of the outline: more the rougher the flow has been, and the better it foresaw SAM."""
    if track.sdf is None or (head := track.appearance.head) is None or track.is_curve:
        return 0.0
    weight = min(1.0, trust * (track.flow_error_px + more_error_px) / (head.error_px + LEAST_ERROR_PX))
    return weight if weight >= LEAST_WEIGHT else 0.0


def redraw(tracks: dict[int, Track], features: FeaturePyramid, trust: float) -> dict[int, Track]:
    """Moves each outline towards the student's, by the student's weight."""
    if not any(student_weight(track, trust) for track in tracks.values()):
        return tracks
    known = [
        (label, t.sdf, t.appearance.head) for label, t in tracks.items() if t.sdf is not None and t.appearance.head
    ]
    expected = [student.expected_distances(sdf, tracks[label].trail) for label, sdf, _ in known]
    scores = student.scores([features.response(head) for *_, head in known], expected)
    tracks = dict(tracks)
    for (label, sdf, _), trail, score in zip(known, expected, scores, strict=True):
        if weight := student_weight(tracks[label], trust):
            blend = sdf + np.float32(weight) * (student.sdf_from(score, sdf.shape) - sdf)
            tracks[label] = replace(tracks[label], sdf=blend if blend.max() > 0 else sdf, flow_error_px=0, trail=trail)
    return tracks


def doubt_if_not_redrawn(track: Track, trust: float) -> Track:
    """As a frame ends: if the student was needed and had no time, the mask may have smeared, and its score falls."""
    if track.sdf is None or not (weight := student_weight(track, trust)):
        return track
    smear = SMEAR_COST * weight * track.flow_error_px / (flow.radius_px(track.sdf) + LEAST_ERROR_PX)
    return replace(track, agreement=min(track.agreement, 1 - smear))


def score(track: Track, features: FeaturePyramid) -> Track:
    """The track with its mask's `similarity` and `agreement` on this picture."""
    head, templates, _ = track.appearance
    if track.sdf is None or head is None or templates is None:
        return track
    agreement = student.agreement(head, features, track.sdf)
    return replace(
        track, similarity=templates.similarity(features, track.sdf, agreement > SUPPORTED), agreement=agreement
    )


def learn(track: Track, features: FeaturePyramid, clock_s: float) -> Track:
    """Updates the student's head and the templates from the track's mask, which is to be believed."""
    assert track.sdf is not None
    head, templates, _ = track.appearance
    if templates is None:
        templates = TemplateBank.of(features, track.sdf)
    elif track.similarity > CLEAR_MATCH:
        templates = templates.updated(features, track.sdf, clock_s)
    return score(track.learnt(head=student.train(head, features, track.sdf), templates=templates), features)
