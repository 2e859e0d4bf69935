"""The `tensorrt` back end: each stage compiled ahead of time by Torch-TensorRT, and kept on disk."""

import threading
from importlib import metadata
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor

from segcast.engine.cache import cached
from segcast.engine.half import for_gpu
from segcast.engine.stage import Runner, Stage

OPTIONS = {"min_block_size": 1, "require_full_compilation": True, "use_fp32_acc": True}
"""Precision is the module's own: Torch-TensorRT types strongly, and silently ignores the old precision keywords."""


def export(stage: Stage, inputs: tuple[Tensor, ...]) -> torch.export.ExportedProgram:
    with torch.no_grad():
        return torch.export.export(for_gpu(stage).to(inputs[0].device), inputs, strict=False)


class TensorRt:
    name = "tensorrt-fp16"
    batches: tuple[int, ...] = (1, 4, 16)

    def __init__(self, library: ModuleType, device: torch.device, platform: str) -> None:
        self._library, self.device, self._platform = library, device, platform

    @classmethod
    def installed(cls) -> "TensorRt":
        import tensorrt
        import torch_tensorrt

        gpu = f"{torch.cuda.get_device_name()} {torch.cuda.get_device_capability()}"
        versions = f"tensorrt {tensorrt.__version__} torch-tensorrt {metadata.version('torch-tensorrt')}"
        return cls(torch_tensorrt, torch.device("cuda"), f"{gpu} {versions}")

    def compile(self, stage: Stage, objects: int) -> Runner:
        def build(file: Path) -> None:
            inputs = tuple(tensor.to(self.device) for tensor in stage.examples(objects))
            compiled = self._library.dynamo.compile(export(stage, inputs), arg_inputs=inputs, **OPTIONS)
            self._library.save(compiled, str(file), arg_inputs=inputs)

        file = cached(stage, objects, f"{self._platform} {OPTIONS}", ".pt2", build)
        module, turn = self._library.load(str(file)).module(), threading.Lock()

        def run(*inputs: Tensor) -> tuple[Tensor, ...]:
            with turn, torch.no_grad():  # An engine has one execution context.
                outputs = module(*(tensor.contiguous() for tensor in inputs))
            return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)

        return run
