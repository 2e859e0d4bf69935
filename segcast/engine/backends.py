"""Loads a network, and chooses what runs it."""

import inspect
import logging
import shutil
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import torch

from segcast.configs import ModelSettings, Settings
from segcast.engine import mobilenet, probe, tensorrt, weights
from segcast.engine.cache import verdict
from segcast.engine.cpu import Cpu
from segcast.engine.cuda import Cuda, on_own_stream
from segcast.engine.network import TRACKING_POINTS, Network
from segcast.engine.sam import Sam
from segcast.engine.stage import Compiler, Eager, Runner, Stage
from segcast.errors import InputError

log = logging.getLogger(__name__)

FASTEST_FIRST = ("tensorrt", "cuda", "cpu")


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


def load_extractors(settings: Settings) -> list[Stage]:
    """The stages beside SAM's that take one picture: the student, and in scene mode the backbone."""
    if settings.mode != "scene":
        return [mobilenet.load()]
    from segcast.engine import backbones

    return [mobilenet.load(), backbones.load(settings.scene.backbone, (settings.scene.height, settings.scene.width))]


def obstacle(backend: str) -> str | None:
    """Why a back end cannot run here, if that is plain without trying it."""
    if backend == "cpu":
        return None
    if torch.version.cuda is None and shutil.which("nvidia-smi"):
        return "there is an NVIDIA card, but this PyTorch was built without CUDA; install a CUDA build"
    if not torch.cuda.is_available():
        return "PyTorch finds no CUDA device" + "; check that the driver suits its CUDA" * bool(
            shutil.which("nvidia-smi")
        )
    return tensorrt.obstacle(torch.cuda.get_device_capability()) if backend == "tensorrt" else None


def load_engines(settings: Settings, threads: int, *extractors: Stage) -> tuple[Sam, list[Runner]]:
    """SAM and stages that take one picture, on the back end that the settings name, or the fastest that is right."""
    if settings.backend != "auto" and (why := obstacle(settings.backend)):
        raise InputError(f"the {settings.backend} back end cannot run: {why}")
    network = load_network(settings.model, settings.prompt_points)
    reference = cache(partial(probe.Reference, network))
    passed_over: list[str] = []
    for backend in FASTEST_FIRST if settings.backend == "auto" else (settings.backend,):
        if why := obstacle(backend):
            passed_over += [] if why in passed_over else [why]
            continue
        for make in _compilers(backend, threads, settings.model.exact):
            try:
                sam = Sam(network, compiler := make())
                runners = [compile_extractor(stage, compiler) for stage in extractors]
                iou = _probed(sam, reference, dict(zip(extractors, runners, strict=True)))
            except Exception as error:  # A compiler or a driver can fail in any way.
                passed_over.append(f"{backend} failed: {type(error).__name__}: {str(error).partition(chr(10))[0]}")
                continue
            reasons = "".join(f"; {why}" for why in passed_over)
            log.info("Back end: %s, IoU %.3f with float32%s", sam.backend, iou, reasons)
            return sam, runners
    raise InputError(f"the {settings.backend} back end cannot run: {'; '.join(passed_over)}")


def compile_extractor(stage: Stage, compiler: Compiler) -> Runner:
    """A stage that takes one picture. An urgent one returns its outputs on the CPU, whatever the back end."""
    run = compiler.compile(stage, 1)
    return on_own_stream(run, compiler.device) if stage.urgent and compiler.device.type == "cuda" else run


def _probed(sam: Sam, reference: Callable[[int], probe.Reference], extractors: dict[Stage, Runner]) -> float:
    """The IoU of the masks with float32's. Raises ArithmeticError if any engine is wrong.

    The CPU's engines are probed once. A GPU's are probed at every start, since they depend on the driver too.
    """

    def check() -> float:
        iou = reference(sam.compiler.batches[-1]).compare(sam).iou
        if iou < probe.LEAST_IOU:
            raise ArithmeticError(f"{sam.backend} gave an IoU of {iou:.2f} with float32")
        for stage, run in extractors.items():
            probe.check_extractor(stage, run, sam.compiler)
        return iou

    if isinstance(sam.compiler, Cpu):
        return verdict(sam.compiler.fingerprint + inspect.getsource(probe), check)
    return check()


def _compilers(backend: str, threads: int, exact: bool) -> Sequence[Callable[[], Compiler]]:
    if backend == "cpu":
        return [lambda: Cpu(threads, int8=True), lambda: Cpu(threads, int8=False)][exact:]
    return [lambda: Eager("cuda")] if exact else [Cuda if backend == "cuda" else tensorrt.TensorRt]
