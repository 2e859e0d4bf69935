"""Key frame registration undoes drift: flow moves a drawing straight onto a picture that resembles its own.

The tracker does so when the picture comes back to the drawn one, as on each heartbeat, and after a cut. The model does
so before each measurement.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from segcast.prompters import flow
from segcast.prompters.geometry import Window, dice, sdfs_to_labels, warp_points, warp_sdf
from segcast.tracking.distractors import split_distractors
from segcast.tracking.picture import Picture
from segcast.tracking.student import FeaturePyramid
from segcast.tracking.track import Keyframe, Track

MARGIN, SHIFT_CELLS = 0.15, 4
"""Pictures are compared in the objects' box and this share more, which may shift by this many cells of `coarse`."""
NEAR, NEAR_SHARE = 0.25, 0.65
"""A picture has come back if its distance (1 less the correlation) is under this, and this share of its recent peak."""
HALF_LIFE_S = 3.0
"""That peak halves in this time, which spans a few heartbeats."""
NEARER, APART_S = 0.8, 0.05
"""To save time, a drawing is registered again only at this share of the last distance, and this much later."""
LEAST_CORRELATION, SAME_OBJECT = 0.65, 0.5
"""To be used, a registration needs this correlation of the aligned pictures, and this Dice with the tracked mask."""
CURVE_MARGIN_PX = 10
"""For that Dice a curve is this much wider on each side, on the sdf's grid, since thin bands hardly ever overlap."""
BLEND_PX = 0.7
"""Before a measurement, a registration with this likely error on the flow grid gets a weight of 1/e."""
OTHER_PHASE, EXPLAINED_SHARE, CONSISTENT = 0.05, 0.1, 0.7
"""Two tracings are of two phases of a beat if their areas differ by this share, flow sees this share of that change,
and flow moves the first to within this Dice of the second. Between pictures of one phase, it sees no change."""


def register(keyframes: Mapping[int, Keyframe], picture: Picture, undamping: float = 0) -> flow.Motion:
    """The motion from the one picture that these were drawn on."""
    drawn_on = next(iter(keyframes.values())).picture
    labels = sdfs_to_labels({label: keyframe.sdf for label, keyframe in keyframes.items()}, drawn_on.grey.shape)
    return flow.estimate(drawn_on.grey, picture.grey, labels, undamping, flow.upscale_factor(picture.size))


def by_picture(tracks: Mapping[int, Track], most: int | None = 1) -> dict[Picture, dict[int, Keyframe]]:
    """The tracks' newest key frames, grouped by the picture that they were drawn on."""
    groups: dict[Picture, dict[int, Keyframe]] = {}
    for label, track in tracks.items():
        for keyframe in track.keyframes[:most]:
            groups.setdefault(keyframe.picture, {})[label] = keyframe
    return groups


def is_other_phase(earlier: Keyframe, later: Keyframe) -> bool:
    """Whether a later drawing is a second tracing, at another phase of a beat. If not, it corrects the earlier one."""
    if {earlier.kind, later.kind} not in ({"area"}, {"curve"}) or earlier.picture.size != later.picture.size:
        return False
    moved = warp_sdf(earlier.sdf, register({1: earlier}, later.picture).warp) > 0
    before, seen, after = (int(mask.sum()) + 1 for mask in (earlier.sdf > 0, moved, later.sdf > 0))
    traced = math.log(after / before)
    explained = abs(traced) > OTHER_PHASE and math.log(seen / before) / traced > EXPLAINED_SHARE
    return explained and dice(moved, later.sdf > 0) > CONSISTENT


def blend_in(tracks: dict[int, Track], picture: Picture, features: FeaturePyramid) -> dict[int, Track]:
    """The model's use: moves each mask towards its registered drawing, which can also find a lost object."""
    tracks = dict(tracks)
    for keyframes in by_picture(tracks).values():
        motion = register(keyframes, picture)
        for label, keyframe in keyframes.items():
            evidence, track = motion.evidence(label), tracks[label]
            weight = math.exp(-((evidence.error_px / BLEND_PX) ** 2)) * evidence.recognised
            if weight < 0.05 or (sdf := warp_sdf(keyframe.sdf, motion.warp)).max() <= 0:
                continue
            if track.sdf is not None and dice(sdf > 0, track.sdf > 0) > SAME_OBJECT:
                error_px = track.error_px + weight * (evidence.error_px - track.error_px)
                tracks[label] = replace(track, sdf=track.sdf + weight * (sdf - track.sdf), error_px=error_px)
            elif weight > 0.5 and split_distractors(sdf, track, features)[0] is sdf:
                tracks[label] = track.restarted(sdf, evidence.error_px)
    return tracks


@dataclass
class Approach:
    """How near the feed has come to one drawn picture."""

    peak: float = 0.0
    registered_at: float = math.inf
    registered_s: float = -math.inf

    def is_due(self, distance: float, clock_s: float, seconds: float) -> bool:
        self.peak = max(distance, self.peak * 0.5 ** (seconds / HALF_LIFE_S))
        if distance >= min(NEAR, NEAR_SHARE * self.peak):
            self.registered_at = math.inf
        elif distance < NEARER * self.registered_at and clock_s - self.registered_s >= APART_S:
            self.registered_at, self.registered_s = distance, clock_s
            return True
        return False


class ReturnWatch:
    """The tracker's use: notices that the feed has come back to a drawn picture."""

    def __init__(self, undamping: float) -> None:
        self._undamping = undamping
        self._approaches: dict[Picture, Approach] = {}

    def registered(self, tracks: dict[int, Track], picture: Picture, seconds: float) -> dict[int, Track]:
        """Those of the tracks whose drawing this picture has come back to, with that drawing as their mask."""
        drifting = {
            label: track
            for label, track in tracks.items()
            if track.rejected is None
            and (track.kind == "curve" or (track.kind == "area" and track.confidence and not track.on_edges))
        }
        groups, found = by_picture(drifting, None), {}
        self._approaches = {drawn_on: self._approaches.get(drawn_on, Approach()) for drawn_on in groups}
        distances = {drawn_on: _distance(drawn_on, keyframes, picture) for drawn_on, keyframes in groups.items()}
        for drawn_on, keyframes in groups.items():
            nearest = {
                label: keyframe
                for label, keyframe in keyframes.items()
                if all(distances[drawn_on] <= distances[other.picture] for other in tracks[label].keyframes)
            }
            if self._approaches[drawn_on].is_due(distances[drawn_on], picture.clock_s, seconds) and nearest:
                motion = register(nearest, picture, self._undamping)
                for label, keyframe in nearest.items():
                    if track := _on_keyframe(tracks[label], keyframe, motion.warp, motion.evidence(label).correlation):
                        found[label] = track
        return found


def _on_keyframe(track: Track, keyframe: Keyframe, warp: np.ndarray, correlation: float) -> Track | None:
    sdf, margin = warp_sdf(keyframe.sdf, warp), -CURVE_MARGIN_PX * (keyframe.kind == "curve")
    if track.sdf is None or track.lost:  # SAM cannot find a lost curve, so this does.
        track = replace(track, age_s=0, unchecked=True)
    elif dice(sdf > margin, track.sdf > margin) <= SAME_OBJECT:
        return None
    if correlation <= LEAST_CORRELATION or sdf.max() <= 0:
        return None
    line = warp_points(keyframe.line, warp, sdf.shape) if keyframe.kind == "curve" else None
    return replace(track, sdf=sdf, line=line, error_px=0, flow_error_px=0)


def _distance(drawn_on: Picture, keyframes: dict[int, Keyframe], picture: Picture) -> float:
    """1 less the correlation of what is around the drawings with the same place in a picture."""
    size = picture.coarse.shape
    box = Window.spanning([keyframe.box for keyframe in keyframes.values()]).scaled(drawn_on.sdf_size, size)
    box = box.grown(max(2, MARGIN * max(box.width, box.height)), size)
    area = picture.coarse[box.grown(SHIFT_CELLS, size).slices]
    return 1 - float(cv2.matchTemplate(area, drawn_on.coarse[box.slices], cv2.TM_CCOEFF_NORMED).max())
