"""What can be known of the back ends with no GPU, and the GPU's own check where there is one."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from benchmarks import gpu
from segcast import InputError, configs
from segcast.engine import backends, cache, probe, tensorrt
from segcast.engine.cuda import Cuda
from segcast.engine.half import for_gpu
from segcast.engine.sam import Query, Sam
from segcast.engine.stage import Eager, Stage, batched
from segcast.phantom import Phantom
from tests.stages import NAMES, small_stages

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


@pytest.fixture
def wheel():
    if not os.environ.get("SEGCAST_TEST_TORCH_TENSORRT"):
        pytest.skip("SEGCAST_TEST_TORCH_TENSORRT is not set")
    return Path(os.environ["SEGCAST_TEST_TORCH_TENSORRT"])


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Torch-TensorRT's three calls, with torch.export in the compiler's place. It notes the keywords that it gets."""
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    calls = []

    def compile(program, **keywords):
        calls.append(("dynamo/_compiler.py", "compile", keywords))
        return program

    def save(program, file, **keywords):
        calls.append(("_compile.py", "save", keywords))
        torch.export.save(program, file)

    return SimpleNamespace(dynamo=SimpleNamespace(compile=compile), save=save, load=torch.export.load, calls=calls)


def on(library, platform="a card"):
    return tensorrt.TensorRt(library, torch.device("cpu"), platform)


@pytest.mark.parametrize("name", NAMES)
def test_an_exported_stage_equals_its_module_on_other_inputs(name):
    stage = small_stages()[name]
    program = torch.export.export(stage.module, stage.examples(2), strict=False)
    inputs = [1 - tensor for tensor in stage.examples(2)]
    torch.testing.assert_close(program.module()(*inputs), stage.module(*inputs))


def test_torch_tensorrt_converts_every_operator(wheel):
    process = subprocess.run([sys.executable, "-m", "tests.converter_check", wheel], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    counts = json.loads(process.stdout.splitlines()[-1])
    assert counts.keys() == {*NAMES, "control"}
    assert [name for name, (supported, total) in counts.items() if not supported == total > 0] == ["control"]


def test_every_keyword_is_in_torch_tensorrts_signatures(wheel, library):
    on(library).compile(small_stages()["afc"], 1)
    assert len(library.calls) == 2
    for file, name, keywords in library.calls:
        tree = ast.parse((wheel / "torch_tensorrt" / file).read_text())
        (function,) = (node for node in tree.body if getattr(node, "name", "") == name)
        assert keywords.keys() <= {argument.arg for argument in function.args.args + function.args.kwonlyargs}


def test_engines_are_built_once_and_again_when_stale_or_damaged(library, tmp_path):
    stage = small_stages()["sam2 memorise"]

    def builds(stage, platform="a card"):
        before = len(library.calls)
        outputs = on(library, platform).compile(stage, 1)(*stage.examples())
        torch.testing.assert_close(outputs, stage.module(*stage.examples()), atol=0.01, rtol=0.02)
        return len(library.calls) > before

    assert [builds(stage), builds(stage)] == [True, False]
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert [builds(stage), builds(stage), builds(stage, "another card")] == [True, False, True]
    next(stage.module.parameters()).add_(0.01)
    assert builds(stage)


def test_a_failed_build_leaves_no_file(library, tmp_path):
    library.save = lambda program, file, **_: (Path(file).write_text("half"), 1 / 0)
    with pytest.raises(ZeroDivisionError):
        on(library).compile(small_stages()["afc"], 1)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("objects", [1, 3, 21])
def test_objects_are_padded_to_a_compiled_count(objects):
    stage, sizes = small_stages()["afc"], []
    compiler = SimpleNamespace(
        batches=(1, 4, 16), compile=lambda *_: lambda *x: sizes.append(len(x[-1])) or stage.module(*x)
    )
    inputs = stage.examples(objects)
    torch.testing.assert_close(batched(compiler, stage)(*inputs), stage.module(*inputs))
    assert sizes == {1: [1], 3: [4], 21: [16, 16]}[objects]


def test_half_precision_is_finite_and_gives_float32s_masks():
    class HalfOnCpu(Eager):
        def compile(self, stage: Stage, objects: int):
            return for_gpu(stage)

    network = backends.load_network(configs.ModelSettings(size=128))
    exact, half = Sam(network, Eager()), Sam(network, HalfOnCpu())
    assert probe.compare(probe.logits(half), probe.logits(exact)).iou > 0.99
    speckle = Phantom((128, 128), radius=0.4).frame(0)[0]
    for rgb in (0 * speckle, 0 * speckle + 255, np.where(speckle < 60, 255, speckle), speckle):
        ours, true = (sam.segment(sam.encode(rgb), [Query(probe.CENTRE)])[0].logits for sam in (half, exact))
        assert np.isfinite(ours).all()
        assert ((ours > 0) == (true > 0)).mean() > 0.99


@no_gpu
@pytest.mark.parametrize("backend", ["cuda", "tensorrt"])
def test_a_named_back_end_never_falls_back(backend):
    with pytest.raises(InputError, match=f"the {backend} back end cannot run: .*CUDA"):
        backends.load_engines(configs.load(backend=backend), 1)


def test_auto_passes_over_a_wrong_engine_and_says_why(monkeypatch, caplog):
    class Wrong(Eager):
        name = "wrong"

        def compile(self, stage, objects):
            return lambda *inputs: tuple(-output for output in stage.module(*inputs))

    monkeypatch.setattr(backends, "obstacle", {"tensorrt": "it is not installed"}.get)
    monkeypatch.setattr(backends, "Cuda", Wrong)
    with caplog.at_level("INFO", "segcast"):
        assert backends.load_engines(configs.load(), 2)[0].backend == "cpu-int8"
    assert "it is not installed; wrong gave an IoU of" in caplog.text


def test_a_card_beside_a_cpu_only_torch_is_named(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(backends.shutil, "which", lambda name: name)
    assert "built without CUDA" in backends.obstacle("cuda")


def test_the_gpu_command_runs_with_seeded_weights(capsys):
    compiler = Cuda() if torch.cuda.is_available() else Eager()
    assert gpu.compare(64, seeded=True, compilers=[compiler], runs=1)
    assert "times the peer's" in capsys.readouterr().out
