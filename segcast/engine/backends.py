"""Loads a network, and chooses what runs it."""

import logging
import shutil
from collections.abc import Callable, Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import torch
from torch.torch_version import TorchVersion

from segcast.configs import ModelSettings, Settings
from segcast.engine import probe, weights
from segcast.engine.cpu import Cpu
from segcast.engine.cuda import Cuda
from segcast.engine.network import TRACKING_POINTS, Network
from segcast.engine.sam import Sam
from segcast.engine.stage import Compiler, Eager, Runner, Stage
from segcast.engine.tensorrt import TensorRt
from segcast.errors import InputError

log = logging.getLogger(__name__)

FASTEST_FIRST = ("tensorrt", "cuda", "cpu")
OLDEST_TORCH_TENSORRT = "2.12"


def load_network(model: ModelSettings, points: int = TRACKING_POINTS) -> Network:
    if model.name in weights.HUB and model.name.startswith("sam2"):
        from segcast.engine import sam2

        return sam2.network(sam2.load(weights.fetch(model.name), model.size), model.memory_frames, points)
    if model.name == "sam-vit-base" or Path(model.name).is_file():
        from segcast.engine import sam1

        path = weights.fetch(model.name) if model.name in weights.HUB else Path(model.name)
        return sam1.network(sam1.load(path, model.size), points)
    names = ", ".join(name for name in weights.HUB if name.startswith("sam"))
    raise InputError(f"model {model.name!r} is not a checkpoint file, nor one of {names}")


def obstacle(backend: str) -> str | None:
    """Why a back end cannot run here, if that is plain without trying it."""
    if backend == "cpu":
        return None
    if torch.version.cuda is None and shutil.which("nvidia-smi"):
        return "there is an NVIDIA card, but this PyTorch was built without CUDA; install a CUDA build"
    if not torch.cuda.is_available():
        return "PyTorch finds no CUDA device"
    if backend == "tensorrt" and not find_spec("torch_tensorrt"):
        return "Torch-TensorRT is not installed; it comes with segcast's `tensorrt` extra"
    if backend == "tensorrt" and TorchVersion(metadata.version("torch-tensorrt")) < OLDEST_TORCH_TENSORRT:
        return f"Torch-TensorRT before {OLDEST_TORCH_TENSORRT} cannot build SAM 2's attention; upgrade it"
    return None


def load_engines(settings: Settings, threads: int, *extractors: Stage) -> tuple[Sam, list[Runner]]:
    """SAM and stages that take one picture, on the back end that the settings name, or the fastest that is right."""
    if settings.backend != "auto" and (why := obstacle(settings.backend)):
        raise InputError(f"the {settings.backend} back end cannot run: {why}")
    network = load_network(settings.model, settings.prompt_points)
    exact = probe.logits(Sam(network, Eager()))
    passed_over: list[str] = []
    for backend in FASTEST_FIRST if settings.backend == "auto" else (settings.backend,):
        if why := obstacle(backend):
            passed_over += [] if why in passed_over else [why]
            continue
        for make in _compilers(backend, threads, settings.model.exact):
            try:
                sam = Sam(network, make())
                parity = probe.compare(probe.logits(sam), exact)
                runners = [probe.checked(sam.compiler, stage) for stage in extractors if parity.passed]
            except Exception as error:  # A compiler or a driver can fail in any way.
                passed_over.append(f"{backend} failed: {type(error).__name__}: {str(error).partition(chr(10))[0]}")
                continue
            if parity.passed:
                log.info(
                    "Back end: %s, IoU %.3f with float32%s",
                    sam.backend,
                    parity.iou,
                    "".join(f"; {why}" for why in passed_over),
                )
                return sam, runners
            passed_over.append(f"{sam.backend} gave an IoU of {parity.iou:.2f} with float32")
    raise InputError(f"the {settings.backend} back end cannot run: {'; '.join(passed_over)}")


def _compilers(backend: str, threads: int, exact: bool) -> Sequence[Callable[[], Compiler]]:
    if backend == "cpu":
        return [lambda: Cpu(threads, int8=True), lambda: Cpu(threads, int8=False)][exact:]
    return [lambda: Eager("cuda")] if exact else [Cuda if backend == "cuda" else TensorRt.installed]
