"""Undoes drift: whenever a picture resembles the annotated one, the annotation is registered onto it directly."""

import math
from dataclasses import replace

from segcast.prompters import flow
from segcast.prompters.geometry import dice, labels_of, warp_sdf
from segcast.tracking.fusion import APART
from segcast.tracking.picture import Picture
from segcast.tracking.redetection import without_rivals
from segcast.tracking.student import View
from segcast.tracking.track import Keyframe, Track

REVISIT_PX = 0.7
"""A registration with this likely error, on the flow grid, gets a share of 1/e."""


def by_picture(tracks: dict[int, Track]) -> list[tuple[Picture, dict[int, Keyframe]]]:
    """The tracks' anchors, grouped by the picture that they were marked on."""
    groups: dict[Picture, dict[int, Keyframe]] = {}
    for label, track in tracks.items():
        assert track.anchor is not None
        groups.setdefault(track.anchor.picture, {})[label] = track.anchor
    return list(groups.items())


def revisited(tracks: dict[int, Track], picture: Picture, view: View) -> dict[int, Track]:
    tracks = dict(tracks)
    for marked, anchors in by_picture(tracks):
        labels = labels_of({label: anchor.field for label, anchor in anchors.items()}, marked.grey.shape)
        motion = flow.estimate(marked.grey, picture.grey, labels)
        for label, anchor in anchors.items():
            evidence, track = motion.evidence(label), tracks[label]
            share = math.exp(-((evidence.error_px / REVISIT_PX) ** 2)) * evidence.recognised
            if share < 0.05 or (field := warp_sdf(anchor.field, motion.warp)).max() <= 0:
                continue
            if track.field is not None and dice(field > 0, track.field > 0) > APART:
                error_px = track.error_px + share * (evidence.error_px - track.error_px)
                tracks[label] = replace(track, field=track.field + share * (field - track.field), error_px=error_px)
            elif share > 0.5 and without_rivals(field, track, view)[0] is field:
                tracks[label] = track.placed(field, evidence.likeness, evidence.error_px)
    return tracks
