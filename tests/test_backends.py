"""What can be known of the back ends with no GPU, and the GPU's own check where there is one."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from segment_anything.modeling.image_encoder import Attention
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks import gpu
from benchmarks.common import save
from segcast import InputError, configs
from segcast.engine import backends, building, cache, cpu, cuda, network, probe, sam1, tensorrt
from segcast.engine.half import for_gpu
from segcast.engine.sam import Query
from segcast.engine.stage import Eager, Stage, compiled
from segcast.modes.loading import Models
from segcast.phantom import Phantom
from tests.helpers import free_endpoint
from tests.stages import NAMES, small_stages

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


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


def test_an_entry_is_built_once_and_again_when_stale_or_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    stage = Stage("linear", torch.nn.Linear(2, 2).requires_grad_(False), ((1, 2),))

    def builds(platform="a card"):
        drafts = []
        cache.cached(stage, 1, platform, ".bin", lambda file: drafts.append(file.write_text("engine")))
        return bool(drafts)

    assert [builds(), builds()] == [True, False]
    (file,) = tmp_path.iterdir()
    file.write_text("engin")
    assert [builds(), builds(), builds("another card")] == [True, False, True]
    stage.module.weight.add_(0.01)
    assert builds()


def test_a_damaged_verdict_is_not_believed(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    graph = cache.add("student-0", ".onnx", lambda file: file.write_text("engine"))
    verdict, settings = (
        cpu.Verdict("cpu-int8", 0.99, None, {"student": cpu.Graph(graph.name, None, True)}),
        configs.load(),
    )
    for damaged in ("verdict-*", "student-*"):
        cpu.keep(settings, verdict)
        assert cpu.recalled(settings) == verdict and not cpu.recalled(configs.load("endoscope"))
        next(tmp_path.glob(damaged)).write_text("0.")
        assert not cpu.recalled(settings)


@pytest.mark.parametrize("method", ["fused", "flow"])
def test_a_warm_start_and_a_click_need_no_pytorch_and_flow_loads_sam_only_for_a_click(method):
    script = f"""
import sys, segcast
from segcast.engine import cpu
from segcast.phantom import Phantom
loaded, session = [], cpu.session
cpu.session = lambda file, threads: loaded.append(file.name.split("-")[0]) or session(file, threads)
with segcast.Live(backend="cpu", track={{"method": "{method}"}}) as live:
    live.step(*Phantom().frame(0))
    print("encode" in loaded)
    print(len(live.step(Phantom().frame(1)[0], segcast.Mark(inside=((320, 240), (330, 240)))).objects))
print({{"torch", "transformers"}} & sys.modules.keys())
"""
    for _ in range(2):
        process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.split() == [str(method != "flow"), "2", "set()"], process.stderr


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


def test_a_failed_build_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    with pytest.raises(ZeroDivisionError):
        cache.cached(small_stages()["afc"], 1, "", ".bin", lambda file: (file.write_text("half"), 1 / 0))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("objects", [1, 3, 21])
def test_objects_are_padded_to_a_compiled_count(objects):
    stage, sizes = small_stages()["afc"], []
    compiler = SimpleNamespace(
        batches=(1, 4, 16), compile=lambda *_: lambda *x: sizes.append(len(x[-1])) or stage.module(*x)
    )
    inputs = stage.examples(objects)
    torch.testing.assert_close(compiled(compiler, stage)(*inputs), stage.module(*inputs))
    assert sizes == {1: [1], 3: [4], 21: [16, 16]}[objects]


def test_half_precision_is_finite_and_gives_float32s_masks():
    class HalfOnCpu(Eager):
        def compile(self, stage: Stage, objects: int):
            return for_gpu(stage)

    small = building.load_network(configs.ModelSettings(size=128))
    exact, half = small.on(Eager()), small.on(HalfOnCpu())
    assert probe.Reference(small, 1).compare(half, HalfOnCpu()).iou > 0.99
    centre = np.array([[0.5, 0.5, 1], [0, 0, -1]], np.float32)
    speckle = Phantom((128, 128), radius=0.4).frame(0)[0]
    for rgb in (0 * speckle, 0 * speckle + 255, np.where(speckle < 60, 255, speckle), speckle):
        ours, true = (sam.segment(sam.encode(rgb), [Query(centre)])[0].logits for sam in (half, exact))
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
    monkeypatch.setattr(building, "Cuda", Wrong)
    with caplog.at_level("INFO", "segcast"):
        assert backends.load_engines(configs.load(), 2).backend == "cpu-int8"
    assert "it is not installed; cuda failed: ArithmeticError: output 1 of the encode stage is 200% off" in caplog.text


def test_a_wrong_scene_backbone_is_passed_over_too(monkeypatch, caplog):
    class Wrong(Eager):
        def compile(self, stage, objects):
            return lambda *inputs: [output * (stage.name != "backbone") for output in stage.module(*inputs)]

    monkeypatch.setattr(backends, "obstacle", {"tensorrt": "it is not installed"}.get)
    monkeypatch.setattr(building, "Cuda", Wrong)
    with caplog.at_level("INFO", "segcast"):
        assert Models.load(configs.load("surgery")).sam.backend == "cpu-int8"
    assert "output 1 of the backbone stage is 100% off" in caplog.text


@pytest.mark.parametrize(
    ("installed", "capability", "cause"),
    [
        ({}, (8, 9), "`tensorrt-rtx` or `tensorrt` extra"),
        ({"tensorrt": "2.11.0+cu130"}, (9, 0), "before 2.12"),
        ({"tensorrt": "2.14.0", "tensorrt-rtx": "2.14.0"}, (8, 9), "uninstall both"),
        ({"tensorrt-rtx": "2.14.0"}, (7, 5), "too old for the `tensorrt-rtx` extra"),
        ({"tensorrt": "2.12.0+cu130"}, (7, 5), None),
        ({"tensorrt-rtx": "2.14.0"}, (8, 6), None),
    ],
)
def test_what_keeps_a_flavour_of_tensorrt_from_a_card_is_named(monkeypatch, installed, capability, cause):
    monkeypatch.setattr(backends, "has_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(tensorrt, "installed", lambda: installed)
    assert cause in backends.obstacle("tensorrt") if cause else backends.obstacle("tensorrt") is None


@pytest.mark.skipif("tensorrt-rtx" not in tensorrt.installed(), reason="the tensorrt-rtx extra is not installed")
def test_the_real_library_builds_an_engine_and_takes_it_back_from_the_cache(tmp_path):
    """In a process of its own, since Torch-TensorRT changes PyTorch's registries when it is imported."""
    process = subprocess.run([sys.executable, "-m", "tests.tensorrt_check", tmp_path], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert len(list(tmp_path.glob("decode-*.engine"))) == 1


def test_a_card_beside_a_cpu_only_torch_is_named(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(backends, "has_driver", lambda: True)
    assert "built without CUDA" in backends.obstacle("cuda")


def test_a_graph_is_captured_with_no_workspace_that_another_could_share(monkeypatch):
    calls = []

    @contextmanager
    def graph(*_, **__):
        calls.append("capture")
        yield
        calls.append("end")

    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: calls.append("clear"))
    monkeypatch.setattr(torch.cuda, "graph", graph)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", object)
    monkeypatch.setattr(cuda.Cuda, "device", torch.device("cpu"))
    cuda.Cuda().compile(small_stages()["afc"], 1)
    assert calls == ["clear", "capture", "end", "clear"]


def test_on_a_gpu_only_the_student_gets_a_stream_of_its_own(monkeypatch):
    calls, stages = [], small_stages()

    @contextmanager
    def on(stream):
        calls.append(f"priority {stream.priority}")
        yield

    def stream(_, priority):
        return SimpleNamespace(priority=priority, synchronize=lambda: calls.append("wait"))

    monkeypatch.setattr(torch.cuda, "Stream", stream)
    monkeypatch.setattr(torch.cuda, "stream", on)
    card = SimpleNamespace(
        device=torch.device("cuda"), compile=lambda *_: lambda: calls.append("run") or [torch.ones(1)]
    )
    assert building.compile_extractor(stages["student"], card)() == (torch.ones(1),)
    building.compile_extractor(stages["dino"], card)()
    assert calls == ["priority -1", "run", "wait", "run"]


@needs_gpu
def test_a_graph_outlives_another_and_the_student_does_not_wait_for_sam():
    assert gpu.outlives_another(small_stages()["dino"], cuda.Cuda())
    assert gpu.overtakes_sam(small_stages()["student"], cuda.Cuda())


def test_the_gpu_command_runs_with_seeded_weights(capsys):
    compiler = cuda.Cuda() if torch.cuda.is_available() else Eager()
    assert gpu.compare(64, seeded=True, compilers=[compiler], runs=1)
    assert gpu.check("the student", gpu.extractors(seeded=True)["the student"], compiler, runs=1)
    assert "times the peer's" in capsys.readouterr().out


def test_whole_frames_are_timed_with_no_video_library(clip, tmp_path):
    """Through `Segmenter`, `Live` and the peer, as on a GPU machine that has no PyAV."""
    phantom = Phantom((240, 320))
    shutil.copy(clip / "video.mp4", tmp_path)
    for index in (0, 11):
        save(phantom.frame(index)[1], tmp_path / "masks" / f"{index}.png")
    script = f"""
import pathlib, sys
sys.modules["av"] = None
import segcast
from benchmarks import frames, gpu
clip = frames.Clip.read(pathlib.Path({str(tmp_path)!r}))
assert frames.measure(clip, ["cpu"])
with segcast.Live(out={str(tmp_path / "out")!r}, publish={free_endpoint()!r}) as live:
    live.step(clip.frames[0], clip.truths[0])
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert re.search(r"Segmenter on cpu: Dice 0\.9.*times the peer's rate\n.*Live at 60 fps on cpu", process.stdout)
