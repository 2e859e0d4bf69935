"""Takes the `tensorrt` back end as far as it goes with no GPU, on the real library. Its argument is a cache folder."""

import inspect
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from benchmarks.engines import without_a_card
from segcast.engine import cache, tensorrt
from segcast.engine.stage import Stage
from tests.stages import small_stages


class Inverse(torch.nn.Module):
    def forward(self, matrix):
        return (torch.linalg.inv(matrix),)


def main():
    cache.folder = lambda: Path(sys.argv[1])
    with without_a_card() as compiler:
        from torch_tensorrt import dynamo, runtime
        from torch_tensorrt.dynamo.conversion import TRTInterpreter

        assert compiler.name == "tensorrt-rtx-fp16"
        # The library swallows keywords that it does not know.
        convert = dynamo.convert_exported_program_to_serialized_trt_engine
        assert {"arg_inputs", *tensorrt.OPTIONS} <= inspect.signature(convert).parameters.keys()

        with (
            patch.object(TRTInterpreter, "run", autospec=True, side_effect=TRTInterpreter.run) as build,
            patch.object(runtime.TorchTensorRTModule, "setup_engine", autospec=True) as load,
        ):
            for _ in range(2):
                compiler.compile(small_stages()["sam2 decode"], 4)
        assert (build.call_count, load.call_count) == (1, 2)
        network, module = build.call_args.args[0].ctx.net, load.call_args.args[0]
        assert module.input_binding_names == [network.get_input(i).name for i in range(network.num_inputs)]
        assert module.output_binding_names == [network.get_output(i).name for i in range(network.num_outputs)]
        assert [tuple(network.get_output(i).shape) for i in range(4)] == [(4, 4, 16, 16), (4, 4), (4,), (4, 4, 256)]

        with pytest.raises(RuntimeError, match="not currently fully supported"):
            compiler.compile(Stage("inverse", Inverse(), ((4, 4),)), 1)


if __name__ == "__main__":
    main()
