"""OralSAM as its paper has it: one affine warp, a point sampled from it, AFC, and SAM's answer on the whole frame."""

from dataclasses import replace

import numpy as np

from segcast.modes.track.model import TrackModel, Tracks
from segcast.prompters.affine import affine_warp
from segcast.prompters.geometry import Window, resize, warp_sdf
from segcast.prompters.self_prompts import NO_POINTS, point_at
from segcast.tracking import fusion
from segcast.tracking.picture import Picture
from segcast.tracking.student import FeaturePyramid
from segcast.tracking.track import Keyframe, Track


class OralSamModel(TrackModel):
    def _expect(self, tracks: Tracks, picture: Picture, features: FeaturePyramid) -> Tracks:
        expected = {}
        for label, track in tracks.items():
            drawn = track.keyframe
            warp = affine_warp(drawn.picture.grey, picture.grey, resize(drawn.sdf, picture.grey.shape) > 0)
            expected[label] = replace(track, sdf=drawn.sdf if warp is None else warp_sdf(drawn.sdf, warp))
        return expected

    def _fuse(
        self, track: Track, prediction: fusion.Prediction, features: FeaturePyramid, judge: fusion.Judge
    ) -> Track:
        sdf = prediction.sdf if prediction.visible and track.rejected is None else None
        return judge(track.restarted(sdf).witnessed(presence=prediction.presence, iou=prediction.iou))

    def _windows(self, tracks: Tracks, picture: Picture) -> dict[Window, Tracks]:
        return {Window.whole(picture.sdf_size): tracks}

    def _annotation_window(self, picture: Picture, drawn: dict[int, Keyframe]) -> Window:
        return Window.whole(picture.sdf_size)

    def _points(self, sdf: np.ndarray, frame: int) -> np.ndarray:
        if not len(inside := np.argwhere(sdf > 0)):
            return NO_POINTS
        row, column = np.random.default_rng(frame).choice(inside)
        return point_at(row, column, sdf.shape)
