"""The start-up probe refuses each kind of broken engine."""

import numpy as np
import pytest
import torch
from transformers import Sam2VideoConfig, Sam2VideoModel

from segcast import configs
from segcast.engine import backends, building, probe, sam2
from segcast.engine.onnx_export import Cpu
from segcast.engine.stage import GPU_BATCHES, Eager


@pytest.fixture(scope="module", params=["real weights", "random weights"])
def probed(request):
    """Probes a back end with a GPU's batch sizes, on which `fault` changes the outputs of one stage's engines."""
    torch.manual_seed(0)
    if request.param == "real weights":
        network = building.load_network(configs.ModelSettings(size=128))
    else:
        network = sam2.network(Sam2VideoModel(sam2.configure(Sam2VideoConfig(), 64)), memory_frames=4)
    reference = probe.Reference(network, GPU_BATCHES[-1])

    def probed(name=None, counts=(), fault=None):
        class Faulty(Eager):
            batches = GPU_BATCHES

            def compile(self, stage, objects):
                run = super().compile(stage, objects)
                return (lambda *inputs: fault(*run(*inputs))) if stage.name == name and objects in counts else run

        return reference.compare(network.on(Faulty()), Faulty())

    return probed


def test_sound_engines_pass(probed):
    parity = probed()
    assert parity.iou > 0.99
    assert parity.error < 1e-3


@pytest.mark.parametrize("objects", [4, 16])
def test_an_engine_that_is_wrong_only_for_its_last_object_is_refused(probed, objects):
    with pytest.raises(ArithmeticError, match=f"the memory_attention stage for {objects} objects is .* off"):
        probed("memory_attention", [objects], lambda features: [torch.cat([features[:-1], 0.9 * features[-1:]])])


@pytest.mark.parametrize("probed", ["real weights"], indirect=True)
@pytest.mark.parametrize("objects", [4, 16])
@pytest.mark.parametrize("name", ["memory_attention", "afc", "decode", "memory_encoder"])
def test_an_engine_for_several_objects_that_gives_each_the_firsts_answer_is_refused(probed, name, objects):
    with pytest.raises(ArithmeticError, match=f"the {name} stage for {objects} objects is .* off"):
        probed(name, [objects], lambda *outputs: [output[:1].expand_as(output) for output in outputs])


@pytest.mark.parametrize("broken", [1, 2, 3], ids=["IoU", "presence", "pointers"])
def test_a_decoder_with_good_masks_and_another_output_of_nan_is_refused(probed, broken):
    with pytest.raises(ArithmeticError, match=f"output {broken + 1} of the decode stage is not finite"):
        probed("decode", GPU_BATCHES, lambda *all: [x * torch.nan if i == broken else x for i, x in enumerate(all)])


def test_a_memory_encoder_that_gives_zeros_is_refused(probed):
    with pytest.raises(ArithmeticError, match=r"the memory_encoder stage is .* off"):
        probed("memory_encoder", GPU_BATCHES, lambda memories: [0 * memories])


def test_the_cpus_engines_are_probed_again_only_when_one_has_changed(loaded, monkeypatch):
    def refuse(*_):
        raise ArithmeticError("probed")

    monkeypatch.setattr(probe, "Reference", refuse)
    settings = configs.load(backend="cpu")
    assert backends.load_engines(settings, 1).backend == "cpu-int8"

    monkeypatch.setattr(np, "show_config", lambda _: {"SIMD Extensions": "another processor"})
    monkeypatch.setattr(building.Builder, "compilers", lambda *_: [lambda: Cpu(1)])
    with pytest.raises(ValueError, match="probed"):
        backends.load_engines(settings, 1)
