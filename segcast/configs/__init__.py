"""Typed settings, and the presets that fill them."""

from segcast.configs.loading import load, presets, restored
from segcast.configs.settings import Backend, FitSettings, ModelSettings, SceneSettings, Settings, TrackSettings

__all__ = [
    "Backend",
    "FitSettings",
    "ModelSettings",
    "SceneSettings",
    "Settings",
    "TrackSettings",
    "load",
    "presets",
    "restored",
]
