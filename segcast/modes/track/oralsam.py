"""OralSAM as its paper has it: one affine warp, a point sampled from it, AFC, and SAM's answer on the whole frame."""

from dataclasses import replace

import numpy as np

from segcast.modes.track.model import TrackModel
from segcast.prompters.affine import affine_warp
from segcast.prompters.geometry import Window, resize, warp_sdf
from segcast.prompters.self_prompts import NO_POINTS, point_at
from segcast.tracking import fusion
from segcast.tracking.confidence import confidence
from segcast.tracking.picture import Picture
from segcast.tracking.student import View
from segcast.tracking.track import Keyframe, Track


class OralSamModel(TrackModel):
    def _expected(self, tracks: dict[int, Track], picture: Picture, view: View) -> dict[int, Track]:
        expected = {}
        for label, track in tracks.items():
            assert track.anchor is not None
            anchor, grey = track.anchor, picture.grey
            warp = affine_warp(anchor.picture.grey, grey, resize(anchor.field, grey.shape) > 0)
            expected[label] = replace(track, field=anchor.field if warp is None else warp_sdf(anchor.field, warp))
        return expected

    def _judged(self, track: Track, opinion: fusion.Prediction, picture: Picture, view: View) -> Track:
        answer = fusion.vouched(track, opinion.field, view, opinion.presence)
        return answer if opinion.visible and confidence(answer) else track.placed(None)

    def _windows(self, tracks: dict[int, Track], picture: Picture, view: View) -> dict[Window, dict[int, Track]]:
        return {Window.whole(picture.sdf_size): tracks}

    def _marked_window(self, picture: Picture, anchors: dict[int, Keyframe]) -> Window:
        return Window.whole(picture.sdf_size)

    def _points(self, field: np.ndarray, frame: int) -> np.ndarray:
        inside = np.argwhere(field > 0)
        if not len(inside):
            return NO_POINTS
        row, column = np.random.default_rng(frame).choice(inside)
        return point_at(row, column, field.shape)
