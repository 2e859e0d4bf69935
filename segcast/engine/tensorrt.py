"""The `tensorrt` back end: each stage built ahead of time through Torch-TensorRT, and kept on disk.

Torch-TensorRT comes in two flavours under one import name: for TensorRT, and for TensorRT for RTX.
"""

import threading
from importlib import metadata
from pathlib import Path

import msgspec
import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from segcast.engine.arrays import Runner
from segcast.engine.cache import cached
from segcast.engine.half import for_gpu
from segcast.engine.stage import GPU_BATCHES, Stage

FLAVOURS = {"tensorrt": "torch-tensorrt", "tensorrt-rtx": "torch-tensorrt-rtx"}
"""Each of segcast's extras, and the distribution that it installs."""
OLDEST_VERSION = "2.12"
"""Of Torch-TensorRT. 2.11 cannot convert SAM 2."""
OLDEST_RTX_CARD = (8, 0)
"""A compute capability. TensorRT for RTX builds for older cards only on request, which Torch-TensorRT never makes."""
OPTIONS = {"use_fp32_acc": True}
"""Precision is the module's own: Torch-TensorRT types strongly, and silently ignores the old precision keywords."""


class Engine(msgspec.Struct):
    """A serialised TensorRT engine, and the names of its tensors in the stage's order."""

    plan: bytes
    inputs: list[str]
    outputs: list[str]


def installed() -> dict[str, str]:
    """Torch-TensorRT's version for each flavour that is installed."""
    return {flavour: found.version for flavour, name in FLAVOURS.items() for found in metadata.distributions(name=name)}


def obstacle(capability: tuple[int, int]) -> str | None:
    """Why the installed Torch-TensorRT cannot serve a card of this compute capability, if that is known beforehand."""
    versions = installed()
    if not versions:
        return "Torch-TensorRT is not installed; it comes with segcast's `tensorrt-rtx` or `tensorrt` extra"
    if len(versions) > 1:
        return f"{' and '.join(FLAVOURS.values())} overwrite each other's files; uninstall both, and install one"
    ((flavour, version),) = versions.items()
    if TorchVersion(version) < OLDEST_VERSION:
        return f"Torch-TensorRT before {OLDEST_VERSION} cannot build SAM 2's attention; upgrade it"
    if flavour == "tensorrt-rtx" and capability < OLDEST_RTX_CARD:
        return "this card is too old for the `tensorrt-rtx` extra; install the `tensorrt` extra in its place"
    return None


class TensorRt:
    device = torch.device("cuda")
    batches: tuple[int, ...] = GPU_BATCHES

    def __init__(self) -> None:
        import torch_tensorrt  # It comes first: for RTX, it makes `tensorrt` an alias.

        # isort: split
        import tensorrt

        ((flavour, version),) = installed().items()
        self.name, self._library = f"{flavour}-fp16", torch_tensorrt
        card = f"{torch.cuda.get_device_name()} {torch.cuda.get_device_capability()}"
        self._platform = f"{card} {flavour} {tensorrt.__version__} {version} {OPTIONS}"

    def build(self, stage: Stage, objects: int) -> Engine:
        """One engine for the whole stage. An operator that TensorRT lacks is an error, and never left to PyTorch.

        The stage is traced on the CPU, so a machine with a GPU converts the same graph as one without.
        """
        examples = stage.examples(objects)
        with torch.no_grad():
            program = torch.export.export(for_gpu(stage), examples, strict=False)
        inputs = [str(name) for name in program.graph_signature.user_inputs]
        outputs = [f"output{number}" for number in range(len(program.graph_signature.user_outputs))]
        convert = self._library.dynamo.convert_exported_program_to_serialized_trt_engine
        return Engine(convert(program, arg_inputs=examples, **OPTIONS), inputs, outputs)

    def compile(self, stage: Stage, objects: int) -> Runner:
        def write(file: Path) -> None:
            file.write_bytes(msgspec.msgpack.encode(self.build(stage, objects)))

        file = cached(stage, objects, self._platform, ".engine", write)
        engine = msgspec.msgpack.decode(file.read_bytes(), type=Engine)
        module = self._library.runtime.TorchTensorRTModule(engine.plan, engine.inputs, engine.outputs, name=stage.name)
        turn = threading.Lock()

        def run(*inputs: Tensor) -> tuple[Tensor, ...]:
            with turn:  # An engine has one execution context.
                outputs = module(*(tensor.contiguous() for tensor in inputs))
            return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)

        return run
