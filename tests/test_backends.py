"""What can be known of the back ends with no GPU, and the GPU's own check where there is one."""

import ast
import inspect
import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from segment_anything.modeling.image_encoder import Attention
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks import gpu
from segcast import InputError, configs
from segcast.engine import backends, cache, network, probe, sam1, tensorrt
from segcast.engine.cuda import Cuda
from segcast.engine.half import for_gpu
from segcast.engine.sam import Query, Sam
from segcast.engine.stage import Eager, Stage, batched
from segcast.modes.loading import Models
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


@pytest.mark.parametrize("name", NAMES)
def test_no_stage_makes_a_tensor_on_the_cpu(name):
    """A CUDA graph cannot hold one. The meta device stands in for the GPU."""
    stage = small_stages()[name]
    assert not made_on_cpu(for_gpu(stage), stage.examples(2))


def made_on_cpu(module, inputs):
    operators = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            made = operator(*args, **(kwargs or {}))
            operators.extend(operator for leaf in tree_leaves((args, made)) if torch.is_tensor(leaf) and leaf.is_cpu)
            return made

    module, inputs = module.to("meta"), [tensor.to("meta") for tensor in inputs]
    with Watch():
        module(*inputs)
    return operators


@torch.no_grad()
def test_gathered_attention_equals_segment_anythings_which_indexes_on_the_cpu():
    original, tokens = Attention(32, 4, use_rel_pos=True, input_size=(5, 5)), torch.randn(3, 5, 5, 32)
    for table in (original.rel_pos_h, original.rel_pos_w):
        table.normal_()
    torch.testing.assert_close(sam1.GatheredAttention(original)(tokens), original(tokens))
    assert made_on_cpu(original, [tokens])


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


def test_an_entry_goes_by_every_layers_source_and_the_libraries_and_is_removed_once_unused(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    source, version = inspect.getsource, metadata.version

    def entry():
        return cache.cached(small_stages()["sam2 decode"], 1, "", ".bin", lambda file: file.write_text("engine"))

    first = entry()
    os.utime(first, (0, 0))
    assert entry() == first
    monkeypatch.setattr(inspect, "getsource", lambda module: source(module) + "#" * (module is network))
    second = entry()
    assert {*tmp_path.iterdir()} == {first, second} != {first}
    os.utime(first, (0, 0))
    monkeypatch.setattr(metadata, "version", lambda name: version(name) + "1" * (name == "transformers"))
    third = entry()
    assert {*tmp_path.iterdir()} == {second, third} != {second}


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

    small = backends.load_network(configs.ModelSettings(size=128))
    exact, half = Sam(small, Eager()), Sam(small, HalfOnCpu())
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


def test_a_wrong_scene_backbone_is_passed_over_too(monkeypatch, caplog):
    class Wrong(Eager):
        def compile(self, stage, objects):
            return lambda *inputs: [output * (stage.name != "backbone") for output in stage.module(*inputs)]

    monkeypatch.setattr(backends, "obstacle", {"tensorrt": "it is not installed"}.get)
    monkeypatch.setattr(backends, "Cuda", Wrong)
    with caplog.at_level("INFO", "segcast"):
        assert Models.load(configs.load("surgery")).sam.backend == "cpu-int8"
    assert "the backbone stage is 100% off" in caplog.text


def test_a_torch_tensorrt_that_cannot_build_sam_2_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(backends, "find_spec", lambda name: name)
    monkeypatch.setattr(metadata, "version", lambda _: "2.11.0+cu130")
    assert "before 2.12" in backends.obstacle("tensorrt")
    monkeypatch.setattr(metadata, "version", lambda _: "2.12.0+cu130")
    assert backends.obstacle("tensorrt") is None


def test_a_card_beside_a_cpu_only_torch_is_named(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(backends.shutil, "which", lambda name: name)
    assert "built without CUDA" in backends.obstacle("cuda")


def test_the_gpu_command_runs_with_seeded_weights(capsys):
    compiler = Cuda() if torch.cuda.is_available() else Eager()
    assert gpu.compare(64, seeded=True, compilers=[compiler], runs=1)
    assert gpu.check("the student", gpu.extractors(seeded=True)["the student"], compiler, runs=1)
    assert "times the peer's" in capsys.readouterr().out
