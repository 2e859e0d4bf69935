"""A piece of a network that a back end can compile, and what a back end must offer."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

Runner = Callable[..., tuple[Tensor, ...]]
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


def batched(compiler: Compiler, stage: Stage) -> Runner:
    """Runs a stage on any number of objects, by padding them to a compiled count or taking them in turns."""
    if not stage.object_shapes:
        return compiler.compile(stage, 1)
    # All are built now, so that marking an object never waits for a compiler.
    runners = {objects: compiler.compile(stage, objects) for objects in compiler.batches}
    shared = len(stage.frame_shapes)

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        frame, rows = inputs[:shared], inputs[shared:]
        parts = []
        for chunk in zip(*(tensor.split(compiler.batches[-1]) for tensor in rows), strict=True):
            count = len(chunk[0])
            batch = next(objects for objects in compiler.batches if objects >= count)
            if batch > count:
                chunk = tuple(
                    torch.cat([tensor, tensor[:1].expand(batch - count, *tensor.shape[1:])]) for tensor in chunk
                )
            parts.append([output[:count] for output in runners[batch](*frame, *chunk)])
        return tuple(torch.cat(outputs) for outputs in zip(*parts, strict=True))

    return run


class Eager:
    """Plain PyTorch in float32: the reference that the other back ends are checked against."""

    name = "pytorch-fp32"
    batches: tuple[int, ...] = (1,)

    def __init__(self, device: str = "cpu") -> None:
        self.device = torch.device(device)

    def compile(self, stage: Stage, objects: int) -> Runner:
        module = stage.module if self.device.type == "cpu" else copy.deepcopy(stage.module).to(self.device)
        return torch.no_grad()(module)
