"""Loads the networks that some settings ask for."""

import copy
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

import msgspec
import numpy as np
import psutil
import threadpoolctl

from segcast.configs import Settings
from segcast.configs.settings import TrackSettings
from segcast.engine import weights
from segcast.engine.backends import load_engines
from segcast.engine.sam import Sam
from segcast.modes.track.model import TrackModel
from segcast.modes.track.oralsam import OralSamModel
from segcast.tracking.student import Student
from segcast.tracking.track import Model


class SamOnDemand:
    """Stands in for SAM where flow alone tracks, and loads it for the first click or box."""

    def __init__(self, backend: str, settings: Settings, threads: int) -> None:
        with_sam = msgspec.structs.replace(settings, track=TrackSettings())
        self.backend, self._load = backend, cache(lambda: load_engines(with_sam, threads).sam)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._load(), name)


@dataclass
class Models:
    settings: Settings
    sam: Sam
    student: Student
    model: Model
    """That of the settings' mode."""
    threads: int = 1

    @classmethod
    def load(cls, settings: Settings, threads: int | None = None) -> "Models":
        threads = threads or cores()
        backend, _, loaded, runners = load_engines(settings, threads)
        sam = loaded or cast(Sam, SamOnDemand(backend, settings, threads))
        student = Student(
            lambda rgb: [np.moveaxis(maps[0], 2, 0) for maps in runners["student"](np.float32(rgb[None]))]
        )
        fits = settings.fit.steps and settings.needs_sam
        if settings.mode == "scene" or fits:
            import torch

            torch.set_num_threads(threads)
        if fits:
            sam.decoder()  # It takes seconds to load, which would hold up a live feed's answers.
        threadpoolctl.threadpool_limits(1, "blas")  # NumPy's workers would spin on SAM's cores, and vary the sums.
        if settings.mode == "scene":
            from segcast.modes.scene.model import SceneModel

            return cls(settings, sam, student, SceneModel(sam, student, runners["backbone"], settings.scene), threads)
        method = OralSamModel if settings.track.method == "oralsam" else TrackModel
        return cls(settings, sam, student, method(sam, student, settings), threads)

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
