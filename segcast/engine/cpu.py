"""The `cpu` back end: ONNX Runtime, with the heavy stages' matrix products in 8 bits."""

import logging
import warnings
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor

from segcast.engine.cache import cached
from segcast.engine.stage import Runner, Stage

NARROW = 128
"""Matrices with a side under this stay in float32. They gain no speed, and would double the error."""


class Cpu:
    device = torch.device("cpu")
    batches: tuple[int, ...] = (1,)
    """A batch saves a CPU nothing."""

    def __init__(self, threads: int, int8: bool = True) -> None:
        self.name = "cpu-int8" if int8 else "cpu-fp32"
        self._threads, self._int8 = threads, int8
        self.fingerprint = torch.backends.cpu.get_cpu_capability()
        """The processor's instruction set, and the checksummed names of the engines that have been loaded."""

    def compile(self, stage: Stage, objects: int) -> Runner:
        int8 = self._int8 and stage.heavy
        platform = f"onnxruntime {onnxruntime.__version__} int8={int8} from {NARROW}"
        file = cached(stage, objects, platform, ".onnx", lambda draft: export(stage, objects, int8, draft))
        self.fingerprint += f" {file.name}"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1 if stage.urgent else self._threads
        options.log_severity_level = 3
        # Workers that keep spinning after a run would take the core that flow needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        names = [argument.name for argument in session.get_inputs()]

        def run(*inputs: Tensor) -> tuple[Tensor, ...]:
            feed = {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}
            return tuple(map(torch.from_numpy, session.run(None, feed)))

        return run


def export(stage: Stage, objects: int, int8: bool, file: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)  # The exporter and the quantiser have advice for their own developers.
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(stage.module.eval(), stage.examples(objects), verbose=False)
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
