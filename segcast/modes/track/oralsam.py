"""OralSAM as its paper has it: one affine warp, a point sampled from it, AFC, and SAM's answer on the whole frame."""

from dataclasses import replace

import numpy as np

from segcast.modes.track import fusion
from segcast.modes.track.model import TrackModel
from segcast.prompters.affine import affine_warp
from segcast.prompters.geometry import Window, carry_field, resize
from segcast.prompters.self_prompts import NO_POINTS, point_at
from segcast.tracking.state import Anchor, Job, Picture, Track


class OralSamModel(TrackModel):
    def _expected(self, tracks: dict[int, Track], job: Job) -> dict[int, Track]:
        expected = {}
        for label, track in tracks.items():
            assert track.anchor is not None
            anchor, grey = track.anchor, job.picture.grey
            warp = affine_warp(anchor.picture.grey, grey, resize(anchor.field, grey.shape) > 0)
            expected[label] = replace(track, field=carry_field(anchor.field, warp))
        return expected

    def _judged(self, track: Track, opinion: fusion.Opinion, job: Job) -> Track:
        if track.anchor and job.picture is track.anchor.picture:
            return track
        field = opinion.field if opinion.visible else None
        return Track(track.anchor, field, float(np.clip(opinion.iou, 0, 1)), 0.0, track.memory)

    def _window(self, tracks: dict[int, Track], picture: Picture) -> Window:
        return Window.whole(picture.field_size)

    def _marked_window(self, picture: Picture, anchors: dict[int, Anchor]) -> Window:
        return Window.whole(picture.field_size)

    def _points(self, field: np.ndarray, frame: int) -> np.ndarray:
        inside = np.argwhere(field > 0)
        if not len(inside):
            return NO_POINTS
        row, column = np.random.default_rng(frame).choice(inside)
        return point_at(row, column, field.shape)
