"""A model with no networks, for tests of plumbing. Flow alone moves the masks, and each measurement confirms them."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np

from segcast import configs
from segcast.modes.loading import Models
from segcast.tracking.student import Student
from segcast.tracking.track import Measurement


class FakeModel:
    def __init__(self):
        self.requests = []
        """Shared by all runs that these models are lent to."""

    def measure(self, request):
        self.requests.append((request.frame, sorted(request.tracks)))
        return {label: Measurement.of(track, self._confirmed(track)) for label, track in request.tracks.items()}

    def fit(self, tracks, progress):
        return {track.keyframe: None for track in tracks.values()}

    @staticmethod
    def _confirmed(track):
        return track if track.sdf is None else replace(track.restarted(track.sdf), line=track.line)


def fake(preset="ultrasound", **overrides):
    """It stands in for a Segmenter wherever only its `settings` and `models` are lent to a run."""
    student = Student(lambda rgb: [np.moveaxis(cv2.resize(rgb, (20, 16), interpolation=cv2.INTER_AREA), 2, 0) / 255])
    settings = configs.load(preset, **overrides)
    return SimpleNamespace(
        settings=settings, models=Models(settings, SimpleNamespace(backend="fake"), student, FakeModel())
    )
