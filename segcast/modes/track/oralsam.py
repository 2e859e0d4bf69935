"""OralSAM as its paper has it: one affine warp, a point sampled from it, AFC, and SAM's answer on the whole frame."""

from dataclasses import replace

import numpy as np

from segcast.modes.track import fusion
from segcast.modes.track.model import TrackModel
from segcast.prompters.affine import affine_warp
from segcast.prompters.geometry import Window, carry_field, resize
from segcast.prompters.self_prompts import NO_POINTS, point_at
from segcast.tracking.confidence import confidence
from segcast.tracking.picture import Picture
from segcast.tracking.state import Anchor, Track
from segcast.tracking.student import View


class OralSamModel(TrackModel):
    def _expected(self, tracks: dict[int, Track], picture: Picture, view: View) -> dict[int, Track]:
        expected = {}
        for label, track in tracks.items():
            assert track.anchor is not None
            anchor, grey = track.anchor, picture.grey
            warp = affine_warp(anchor.picture.grey, grey, resize(anchor.field, grey.shape) > 0)
            expected[label] = replace(track, field=anchor.field if warp is None else carry_field(anchor.field, warp))
        return expected

    def _judged(self, track: Track, opinion: fusion.Opinion, picture: Picture, view: View) -> Track:
        answer = fusion.vouched(track, opinion.field, view, opinion.presence)
        return answer if opinion.visible and confidence(answer) else track.placed(None)

    def _windows(self, tracks: dict[int, Track], picture: Picture, view: View) -> dict[Window, dict[int, Track]]:
        return {Window.whole(picture.field_size): tracks}

    def _marked_window(self, picture: Picture, anchors: dict[int, Anchor]) -> Window:
        return Window.whole(picture.field_size)

    def _points(self, field: np.ndarray, frame: int) -> np.ndarray:
        inside = np.argwhere(field > 0)
        if not len(inside):
            return NO_POINTS
        row, column = np.random.default_rng(frame).choice(inside)
        return point_at(row, column, field.shape)
