"""The `cuda` back end: plain PyTorch in half precision, each stage replayed as one CUDA graph."""

import threading

import torch
from torch import Tensor

from segcast.engine.half import for_gpu
from segcast.engine.stage import Runner, Stage

WARM_UP_RUNS = 3
"""Libraries choose kernels and allocate on their first runs, which a graph must not record."""


class Cuda:
    name = "cuda-fp16"
    device = torch.device("cuda")
    batches: tuple[int, ...] = (1, 4, 16)

    @torch.no_grad()
    def compile(self, stage: Stage, objects: int) -> Runner:
        module = for_gpu(stage).to(self.device)
        inputs = [tensor.to(self.device) for tensor in stage.examples(objects)]
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_RUNS):
                module(*inputs)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # Another feed may be running.
            outputs = module(*inputs)
        return Replay(module, graph, inputs, outputs)


class Replay:
    """A graph reads and writes fixed buffers, so the model lane and the fitting lane take turns at it."""

    def __init__(
        self, module: torch.nn.Module, graph: torch.cuda.CUDAGraph, inputs: list[Tensor], outputs: tuple[Tensor, ...]
    ) -> None:
        self._weights = module  # The graph holds only their addresses.
        self._graph, self._inputs, self._outputs, self._turn = graph, inputs, outputs, threading.Lock()

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with self._turn:
            for buffer, tensor in zip(self._inputs, inputs, strict=True):
                buffer.copy_(tensor)
            self._graph.replay()
            return tuple(output.clone() for output in self._outputs)
