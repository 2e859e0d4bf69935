"""Undoes drift in the fast lane: notices when the picture comes back to one that was drawn on, as on each heartbeat.

The drawing is then registered onto it directly, a few times as the likeness rises, and no error of the way is left.
"""

import math
from dataclasses import dataclass, replace

import cv2

from segcast.prompters import flow
from segcast.prompters.geometry import Window, dice, labels_of, moved_points, warp_sdf
from segcast.tracking.picture import Picture
from segcast.tracking.track import Keyframe, Track

AROUND, SHIFT_CELLS = 0.15, 4
"""The objects' box is compared with this share more on each side, wherever it fits best within this many cells."""
NEAR, NEAR_SHARE = 0.25, 0.65
"""A picture is near a drawing's if its unlikeness is under this, and under this share of the highest of late."""
HALF_LIFE_S = 3.0
"""Of that highest."""
NEARER, APART_S = 0.8, 0.05
"""The drawing is registered again when the unlikeness has fallen to this share, but no sooner than this."""
LIKENESS, SAME = 0.65, 0.5
"""What a registration needs: the likeness of the aligned pictures, and a Dice with the mask that was followed here."""
NEAR_CURVE_PX = 10
"""For that Dice, a curve is this much wider on each side."""


@dataclass
class Watch:
    """Unlikeness to one drawn picture."""

    highest: float = 0.0
    registered: float = math.inf
    registered_s: float = -math.inf

    def is_due(self, unlikeness: float, clock_s: float, seconds: float) -> bool:
        self.highest = max(unlikeness, self.highest * 0.5 ** (seconds / HALF_LIFE_S))
        if unlikeness >= min(NEAR, NEAR_SHARE * self.highest):
            self.registered = math.inf
        elif unlikeness < NEARER * self.registered and clock_s - self.registered_s >= APART_S:
            self.registered, self.registered_s = unlikeness, clock_s
            return True
        return False


class Returns:
    def __init__(self, undamping: float) -> None:
        self._undamping = undamping
        self._watches: dict[Picture, Watch] = {}

    def found(self, tracks: dict[int, Track], picture: Picture, seconds: float) -> dict[int, Track]:
        """Those of the tracks whose drawing this picture has come back to, started afresh from it."""
        drawn: dict[Picture, dict[int, Keyframe]] = {}
        for label, track in tracks.items():
            for anchor in track.anchors if track.is_curve or (track.field is not None and not track.held) else ():
                drawn.setdefault(anchor.picture, {})[label] = anchor
        self._watches = {marked: self._watches.get(marked, Watch()) for marked in drawn}
        apart = {marked: _unlikeness(marked, anchors, picture) for marked, anchors in drawn.items()}
        returned: dict[int, Track] = {}
        for marked, anchors in drawn.items():
            if self._watches[marked].is_due(apart[marked], picture.clock_s, seconds):
                nearest = {
                    label: anchor
                    for label, anchor in anchors.items()
                    if all(apart[marked] <= apart[other.picture] for other in tracks[label].anchors)
                }
                returned |= self._registered(tracks, nearest, marked, picture) if nearest else {}
        return returned

    def _registered(
        self, tracks: dict[int, Track], anchors: dict[int, Keyframe], marked: Picture, picture: Picture
    ) -> dict[int, Track]:
        labels = labels_of({label: anchor.field for label, anchor in anchors.items()}, marked.grey.shape)
        motion = flow.estimate(marked.grey, picture.grey, labels, self._undamping, flow.grain_of(picture.size))
        returned = {}
        for label, anchor in anchors.items():
            track, field, likeness = (
                tracks[label],
                warp_sdf(anchor.field, motion.warp),
                motion.evidence(label).likeness,
            )
            near = -NEAR_CURVE_PX * anchor.curve
            if track.field is None:  # SAM finds no curve. The gallery has yet to agree.
                track, same = replace(track, quality=likeness, age_s=0, resemblance=0.0), True
            else:
                same = dice(field > near, track.field > near) > SAME
            if same and likeness > LIKENESS and field.max() > 0:
                line = moved_points(anchor.line, motion.warp, picture.sdf_size) if anchor.curve else None
                returned[label] = replace(track, field=field, line=line, error_px=0, unseen_px=0)
        return returned


def _unlikeness(marked: Picture, anchors: dict[int, Keyframe], picture: Picture) -> float:
    """1 less the correlation of what is around the drawings with the same place in a picture."""
    size, boxes = picture.coarse.shape, [anchor.box for anchor in anchors.values()]
    left, top = min(box.x for box in boxes), min(box.y for box in boxes)
    right, bottom = max(box.x + box.width for box in boxes), max(box.y + box.height for box in boxes)
    box = Window(left, top, right - left, bottom - top).scaled(marked.sdf_size, size)
    box = box.grown(max(2, AROUND * max(box.width, box.height)), size)
    area = picture.coarse[box.grown(SHIFT_CELLS, size).slices]
    return 1 - float(cv2.matchTemplate(area, marked.coarse[box.slices], cv2.TM_CCOEFF_NORMED).max())
