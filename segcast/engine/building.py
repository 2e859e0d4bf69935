"""Loads the networks with PyTorch, compiles them for a back end, and probes the result."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import torch

from segcast.configs import ModelSettings, Settings
from segcast.engine import cpu, mobilenet, probe, tensorrt, weights
from segcast.engine.arrays import Runner
from segcast.engine.cuda import Cuda, on_own_stream
from segcast.engine.network import TRACKING_POINTS, Network
from segcast.engine.onnx_export import Cpu
from segcast.engine.sam import Engines
from segcast.engine.stage import Compiler, Eager, Stage
from segcast.errors import InputError


def load_network(model: ModelSettings, points: int = TRACKING_POINTS) -> Network:
    if model.name in weights.HUB and model.name.startswith("sam2"):
        from segcast.engine import sam2

        return sam2.network(sam2.load(weights.fetch(model.name), model.size), model.memory_frames, points, model.near)
    if model.name == "sam-vit-base" or Path(model.name).is_file():
        from segcast.engine import sam1

        path = weights.fetch(model.name) if model.name in weights.HUB else Path(model.name)
        return sam1.network(sam1.load(path, model.size), points)
    names = ", ".join(name for name in weights.HUB if name.startswith("sam"))
    raise InputError(f"model {model.name!r} is not a checkpoint file, nor one of {names}")


def load_extractors(settings: Settings) -> list[Stage]:
    """The stages beside SAM's that take one picture: the student, and in scene mode the backbone."""
    if settings.mode != "scene":
        return [mobilenet.load()]
    from segcast.engine import backbones

    return [mobilenet.load(), backbones.load(settings.scene.backbone, (settings.scene.height, settings.scene.width))]


def obstacle(backend: str) -> str | None:
    """Why a GPU back end cannot run on a machine that has NVIDIA's driver."""
    if torch.version.cuda is None:
        return "there is an NVIDIA card, but this PyTorch was built without CUDA; install a CUDA build"
    if not torch.cuda.is_available():
        return "PyTorch finds no CUDA device; check that the driver suits its CUDA"
    return tensorrt.obstacle(torch.cuda.get_device_capability()) if backend == "tensorrt" else None


class Builder:
    """The networks of some settings, in float32."""

    def __init__(self, settings: Settings, threads: int) -> None:
        self._settings, self._threads = settings, threads
        self._network = load_network(settings.model, settings.prompt_points) if settings.needs_sam else None
        self._extractors = load_extractors(settings)
        self._reference = cache(probe.Reference)

    def compilers(self, backend: str) -> Sequence[Callable[[], Compiler]]:
        """In the order that they are worth trying."""
        if backend == "cpu":
            return [partial(Cpu, self._threads, int8) for int8 in (True, False)][self._settings.model.exact :]
        return [
            partial(Eager, "cuda") if self._settings.model.exact else Cuda if backend == "cuda" else tensorrt.TensorRt
        ]

    def build(self, compiler: Compiler) -> cpu.Verdict | Engines:
        """Raises ArithmeticError if any engine is wrong. A CPU's are left in the cache, to be loaded from there."""
        network, sam, iou = self._network, None, 1.0
        if network:
            sam = network.on(compiler)
            if (iou := self._reference(network, compiler.batches[-1]).compare(sam, compiler).iou) < probe.LEAST_IOU:
                raise ArithmeticError(f"{sam.backend} gave an IoU of {iou:.2f} with float32")
        runners = {stage.name: compile_extractor(stage, compiler) for stage in self._extractors}
        for stage in self._extractors:
            probe.check_extractor(stage, runners[stage.name], compiler)
        if isinstance(compiler, Cpu):
            return cpu.Verdict(compiler.name, iou, network.layout if network else None, compiler.built)
        student = runners["student"]
        runners["student"] = lambda pixels: tuple(level.numpy() for level in student(torch.from_numpy(pixels)))
        return Engines(compiler.name, iou, sam, runners)


def compile_extractor(stage: Stage, compiler: Compiler) -> Runner:
    """A stage that takes one picture. An urgent one returns its outputs on the CPU, whatever the back end."""
    run = compiler.compile(stage, 1)
    return on_own_stream(run, compiler.device) if stage.urgent and compiler.device.type == "cuda" else run
