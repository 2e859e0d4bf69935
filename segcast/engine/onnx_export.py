"""Builds the `cpu` back end's engines: ONNX graphs, with the heavy stages' matrix products in 8 bits."""

import logging
import warnings
from pathlib import Path

import onnxruntime
import torch

from segcast.engine import cpu
from segcast.engine.arrays import Runner
from segcast.engine.cache import cached
from segcast.engine.stage import Stage

NARROW = 128
"""Matrices with a side under this stay in float32. They gain no speed, and would double the error."""


class Cpu:
    device = torch.device("cpu")
    batches: tuple[int, ...] = (1,)
    """A batch saves a CPU nothing."""

    def __init__(self, threads: int, int8: bool = True) -> None:
        self.name = "cpu-int8" if int8 else "cpu-fp32"
        self._threads, self._int8 = threads, int8
        self.built: dict[str, cpu.Graph] = {}
        """By the stage's name."""

    def compile(self, stage: Stage, objects: int) -> Runner:
        int8 = self._int8 and stage.heavy
        platform = f"onnxruntime {onnxruntime.__version__} int8={int8} from {NARROW} free={stage.any_length}"
        file = cached(stage, objects, platform, ".onnx", lambda draft: export(stage, objects, int8, draft))
        shared = len(stage.frame_shapes) if stage.object_shapes else None
        self.built[stage.name] = cpu.Graph(file.name, shared, stage.urgent)
        run = cpu.session(file, self._threads)
        return lambda *inputs: tuple(map(torch.from_numpy, run(*(tensor.numpy() for tensor in inputs))))


def export(stage: Stage, objects: int, int8: bool, file: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)  # The exporter and the quantiser have advice for their own developers.
    try:
        with warnings.catch_warnings(action="ignore"):
            examples = stage.examples(objects)
            free = [{1: "length"} if at == stage.any_length else None for at in range(len(examples))]
            program = torch.onnx.export(stage.module.eval(), examples, dynamic_shapes=free, verbose=False)
            assert program is not None
            graph = program.model_proto
            if int8:
                del graph.graph.value_info[:]  # The quantiser transposes weights, and would trip on their old shapes.
                narrow = {weights.name for weights in graph.graph.initializer if min(weights.dims, default=0) < NARROW}
                skipped = [node.name for node in graph.graph.node if narrow.intersection(node.input)]
                # Seven-bit weights, because x86 without VNNI saturates when it sums pairs of eight-bit products.
                quantize_dynamic(graph, file, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_exclude=skipped)
            else:
                onnx.save(graph, file)
    finally:
        logging.disable(logging.NOTSET)
