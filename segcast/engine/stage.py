"""A piece of a network that a back end can compile, and what a back end must offer."""

import copy
from dataclasses import dataclass
from types import ModuleType
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from segcast.engine.arrays import Runner, batched

GPU_BATCHES = (1, 4, 16)
"""The object counts that a GPU back end compiles for. More of them waste less on padding, but take longer to build."""


@dataclass(frozen=True)
class Stage:
    """A module of fixed shapes with no branch on data. It takes the frame's tensors, then the objects' rows."""

    name: str
    module: nn.Module
    frame_shapes: tuple[tuple[int, ...], ...]
    object_shapes: tuple[tuple[int, ...], ...] = ()
    heavy: bool = False
    """Whether it does enough arithmetic to be worth running at a lower precision."""
    urgent: bool = False
    """Whether a live frame waits for it. It then runs on the caller's CPU thread, or on a GPU stream of its own."""
    any_length: int | None = None
    """The input whose second axis may have any length, where the back end allows that."""

    def examples(self, objects: int = 1) -> tuple[Tensor, ...]:
        """Seeded inputs of the right shapes."""
        random = torch.Generator().manual_seed(0)
        shapes = [*self.frame_shapes, *((objects, *shape) for shape in self.object_shapes)]
        return tuple(torch.rand(shape, generator=random) for shape in shapes)


class Compiler(Protocol):
    """A back end. Runners take and return float32 tensors on `device`."""

    name: str
    device: torch.device
    batches: tuple[int, ...]
    """The object counts that it compiles for, ascending."""

    def compile(self, stage: Stage, objects: int) -> Runner: ...


class Tensors:
    """`Arrays` of PyTorch."""

    xp: ModuleType = torch

    def __init__(self, device: torch.device) -> None:
        self.device = device.type

    def upload(self, values: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(np.ascontiguousarray(values))
        return (tensor.pin_memory().to(self.device, non_blocking=True) if self.device == "cuda" else tensor).float()

    def download(self, values: Tensor) -> np.ndarray:
        return values.cpu().numpy()


def compiled(compiler: Compiler, stage: Stage) -> Runner:
    """For any number of objects. All its engines are built now, so that marking an object never waits for one."""
    if not stage.object_shapes:
        return compiler.compile(stage, 1)
    runners = {objects: compiler.compile(stage, objects) for objects in compiler.batches}
    return batched(runners, len(stage.frame_shapes), torch)


class Eager:
    """Plain PyTorch in float32: the reference that the other back ends are checked against."""

    name = "pytorch-fp32"
    batches: tuple[int, ...] = (1,)

    def __init__(self, device: str = "cpu") -> None:
        self.device = torch.device(device)

    def compile(self, stage: Stage, objects: int) -> Runner:
        module = stage.module if self.device.type == "cpu" else copy.deepcopy(stage.module).to(self.device)
        return torch.no_grad()(module)
