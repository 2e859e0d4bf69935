"""What the student and the templates do for a track: redraw its outline, examine it, and learn from it."""

from dataclasses import replace

import numpy as np

from segcast.tracking import student
from segcast.tracking.student import FeaturePyramid
from segcast.tracking.template_bank import TemplateBank
from segcast.tracking.track import Track

LEAST_ERROR_PX = 0.5
"""The student's own error on the flow grid is at least this, however well it foresaw SAM."""
LEAST_WEIGHT = 0.15
"""A smaller share of an outline is not worth the student's time. Flow's error builds up until it is."""


def student_weight(track: Track, trust: float, more_error_px: float = 0) -> float:
    """The student's share of the outline: more the rougher the flow has been, and the better it foresaw SAM."""
    if track.sdf is None or (head := track.appearance.head) is None or track.kind != "area":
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
    scores = student.scores([features.response(head.weights) for *_, head in known], expected)
    tracks = dict(tracks)
    for (label, sdf, _), trail, score in zip(known, expected, scores, strict=True):
        if weight := student_weight(tracks[label], trust):
            blend = sdf + np.float32(weight) * (student.sdf_from(score, sdf.shape) - sdf)
            tracks[label] = replace(tracks[label], sdf=blend if blend.max() > 0 else sdf, flow_error_px=0, trail=trail)
    return tracks


def examine(track: Track, features: FeaturePyramid) -> Track:
    """The track with the student's evidence on this picture."""
    head, templates, _ = track.appearance
    if track.sdf is None or head is None or templates is None:
        return replace(track, unchecked=False)
    now = templates.template(features, track.sdf)
    cosines = templates.cosines(now)
    return replace(track, unchecked=False).witnessed(
        to_annotation=float(cosines[0]),
        to_templates=float(cosines.max()),
        resolved=min(1.0, now.purity / templates.accepted[0].purity) * student.seen_share(head, features, track.sdf),
        scene=templates.accepted[-1].scene_overlap(now),
        **student.examine(head, features, track.sdf),
    )


def train(track: Track, features: FeaturePyramid) -> Track:
    """Trains the student's head on the track's mask, believed or not: it has to carry that mask to the next answer."""
    assert track.sdf is not None
    return track.learnt(head=student.train(track.appearance.head, features, track.sdf))


def remember(track: Track, features: FeaturePyramid, clock_s: float) -> Track:
    """Adds the track's mask, which is to be believed, to the templates."""
    assert track.sdf is not None
    known = track.appearance.templates
    bank = known.updated(features, track.sdf, clock_s) if known else TemplateBank.of(features, track.sdf)
    return track.learnt(templates=bank)


def learn(track: Track, features: FeaturePyramid, clock_s: float) -> Track:
    return remember(train(track, features), features, clock_s)
