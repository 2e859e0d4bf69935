"""The `cuda` back end: plain PyTorch in half precision, each stage replayed as one CUDA graph."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from segcast.engine.arrays import Runner
from segcast.engine.half import for_gpu
from segcast.engine.stage import GPU_BATCHES, Stage

WARM_UP_RUNS = 3
"""Libraries choose kernels and allocate on their first runs, which a graph must not record."""

_capturing = threading.Lock()
"""PyTorch allows one capture at a time in a process."""


class Cuda:
    name = "cuda-fp16"
    device = torch.device("cuda")
    batches: tuple[int, ...] = GPU_BATCHES

    def __init__(self) -> None:
        gc.collect()  # A graph that the collector destroyed during a capture would void the capture.

    @torch.no_grad()
    def compile(self, stage: Stage, objects: int) -> Runner:
        module = for_gpu(stage).to(self.device)
        inputs = [tensor.to(self.device) for tensor in stage.examples(objects)]
        with _capturing:
            for _ in range(WARM_UP_RUNS):
                module(*inputs)
            graph = torch.cuda.CUDAGraph()
            # Other threads may be running another feed.
            with _private_workspace(), torch.cuda.graph(graph, capture_error_mode="thread_local"):
                outputs = module(*inputs)
        return Replay(module, graph, inputs, outputs)


@contextmanager
def _private_workspace() -> Iterator[None]:
    """Makes a graph that is captured inside allocate its own cuBLAS workspace, from its own memory pool.

    PyTorch keeps one workspace for each stream. Graphs would share it: two that run at once would overwrite each
    other's sums, and destroying one would free it under the others (pytorch/pytorch#193402). PyTorch's own compiler
    drops the workspaces around a capture in the same way, and there is no public call for it.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


class Replay:
    """A graph reads and writes fixed buffers, so the threads that call it take turns."""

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


def on_own_stream(run: Runner, device: torch.device) -> Runner:
    """Runs a GPU engine on a stream of high priority, so that it never queues behind SAM on the default stream.

    Its outputs are copied to the CPU before it returns, so no tensor is shared between the two streams.
    """
    stream = torch.cuda.Stream(device, priority=-1)

    def call(*inputs: Tensor) -> tuple[Tensor, ...]:
        with torch.cuda.stream(stream):
            outputs = run(*(tensor.to(device) for tensor in inputs))
            copies = tuple(output.to("cpu", non_blocking=True) for output in outputs)
        stream.synchronize()
        return copies

    return call
