"""Loads a network and chooses what runs it."""

from pathlib import Path

from segcast.configs import ModelSettings, Settings
from segcast.engine import weights
from segcast.engine.cpu import Cpu
from segcast.engine.network import Network
from segcast.engine.sam import Sam
from segcast.errors import InputError


def load_network(model: ModelSettings) -> Network:
    if model.name in weights.HUB and model.name.startswith("sam2"):
        from segcast.engine import sam2

        return sam2.network(sam2.load(weights.fetch(model.name), model.size), model.memory_frames)
    if model.name == "sam-vit-base" or Path(model.name).is_file():
        from segcast.engine import sam1

        return sam1.network(
            sam1.load(weights.fetch(model.name) if model.name in weights.HUB else Path(model.name), model.size)
        )
    names = ", ".join(name for name in weights.HUB if name.startswith("sam"))
    raise InputError(f"model {model.name!r} is not a checkpoint file, nor one of {names}")


def load_sam(settings: Settings, threads: int) -> Sam:
    return Sam(load_network(settings.model), Cpu(threads, int8=not settings.model.exact))
