"""Loads the networks that some settings ask for."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec
import psutil
import threadpoolctl

from segcast.configs import Settings
from segcast.engine import mobilenet, weights
from segcast.engine.backends import load_engines, load_extractors
from segcast.engine.sam import Sam
from segcast.modes.track.model import TrackModel
from segcast.modes.track.oralsam import OralSamModel
from segcast.tracking.student import Student
from segcast.tracking.track import Model


@dataclass
class Models:
    settings: Settings
    sam: Sam
    student: Student
    model: Model
    """That of the settings' mode."""

    @classmethod
    def load(cls, settings: Settings, threads: int | None = None) -> "Models":
        threads = threads or cores()
        sam, runners = load_engines(settings, threads, *load_extractors(settings))
        student = Student(partial(mobilenet.run, runners[0]))
        threadpoolctl.threadpool_limits(1, "blas")  # NumPy's workers would spin on SAM's cores, and vary the sums.
        if settings.mode == "scene":
            from segcast.modes.scene.model import SceneModel

            return cls(settings, sam, student, SceneModel(sam, student, runners[1], settings.scene))
        method = OralSamModel if settings.track.method == "oralsam" else TrackModel
        return cls(settings, sam, student, method(sam, student, settings))

    def fork(self) -> "Models":
        """The same engines for another feed, which in scene mode may learn other classes."""
        return replace(self, model=copy.copy(self.model))

    def describe(self) -> dict[str, Any]:
        return {
            "settings": msgspec.to_builtins(self.settings),
            "backend": self.sam.backend,
            "weights": [weights.describe(name) for name in self.settings.models],
        }


def cores() -> int:
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    return min(allowed, psutil.cpu_count(logical=False) or allowed)
