"""Asks the real Torch-TensorRT which operators it can convert, on a machine with no GPU and no TensorRT.

It runs as a process of its own, because it fakes modules. Its argument is a folder that holds the unpacked wheel.
It prints a JSON map from each stage to its supported and total operator counts.
"""

import importlib.machinery
import json
import shutil
import sys
import tempfile
import types
from pathlib import Path

import torch


class Anything(type):
    """A class with whatever attribute is asked of it."""

    def __getattr__(cls, name):
        if name.startswith("_") or name == "tensorrt_rtx":
            raise AttributeError(name)
        setattr(cls, name, made := Anything(name, (), {"__init__": lambda *_, **__: None}))
        return made


def fake(name, **attributes):
    module, root = types.ModuleType(name), Anything(name, (), {})
    spec = importlib.machinery.ModuleSpec(name, None)
    vars(module).update(
        attributes, __getattr__=lambda key: getattr(root, key), __path__=[], __file__=name, __spec__=spec
    )
    sys.modules[name] = module
    return module


def import_library(wheel, scratch):
    shutil.copytree(wheel / "torch_tensorrt", scratch / "torch_tensorrt", ignore=shutil.ignore_patterns("lib", "*.so"))
    sys.path.insert(0, str(scratch))
    tensorrt = fake("tensorrt", __version__="11.1.0", init_libnvinfer_plugins=lambda *_: True)
    tensorrt.tensorrt = tensorrt
    fake("dllist", dllist=list)
    torch.cuda.get_device_capability = lambda *_: (9, 0)
    torch.cuda.current_device = lambda: 0
    torch.cuda.mem_get_info = lambda *_: (2**36, 2**36)


def support(program):
    from torch_tensorrt.dynamo import CompilationSettings, lowering, partitioning

    settings = CompilationSettings(use_fp32_acc=True)
    program = lowering.pre_export_lowering(program, settings).run_decompositions(lowering.get_decompositions(False))
    return partitioning.get_graph_converter_support(lowering.post_lowering(program.module(), settings), set())


class Inverse(torch.nn.Module):
    def forward(self, matrix):
        return (torch.linalg.inv(matrix),)


def main():
    from segcast.engine.stage import Stage
    from segcast.engine.tensorrt import export
    from tests.stages import small_stages

    stages = small_stages() | {"control": Stage("control", Inverse(), ((4, 4),))}
    programs = {name: export(stage, stage.examples(4)) for name, stage in stages.items()}
    with tempfile.TemporaryDirectory() as scratch:
        import_library(Path(sys.argv[1]), Path(scratch))
        print(json.dumps({name: support(program) for name, program in programs.items()}))


if __name__ == "__main__":
    main()
