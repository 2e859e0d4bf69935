"""Checks every GPU back end against float32, and times a whole model step beside the peer's in bfloat16."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import timm
import torch
from transformers import Dinov2Config, Dinov2Model, Sam2VideoConfig, Sam2VideoModel

from benchmarks import peer
from segcast import configs
from segcast.engine import backbones, backends, mobilenet, probe, sam1, sam2, weights
from segcast.engine.cuda import Cuda
from segcast.engine.sam import Query, Sam
from segcast.engine.stage import Compiler, Eager, Stage
from segcast.engine.tensorrt import TensorRt
from segcast.phantom import Phantom
from segcast.prompters.self_prompts import NO_POINTS

LEAST_IOU, MOST_ERROR = 0.99, 0.02
DEFAULT = configs.Settings()


def median_ms(step: Callable[[], object], device: torch.device, runs: int) -> float:
    """The first twenty runs fill the memory."""
    times = []
    for _ in range(20 + runs):
        started = time.perf_counter()
        step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times[20:]))


def model_step(sam: Sam, rgb: np.ndarray) -> Callable[[], None]:
    """Upload, encode, recall, decode, download and memorise, for one object."""
    mask = Phantom((sam.size, sam.size)).frame(0)[1][None].astype(np.float32)
    glimpses = sam.remember(sam.encode(rgb), mask, [torch.zeros(256, device=sam.device)]) * sam.slots

    def step() -> None:
        features = sam.encode(rgb)
        (answer,) = sam.segment(features, [Query(NO_POINTS, None, tuple(glimpses))])
        glimpses[1:] = [*sam.remember(features, mask, [answer.pointers[1]]), *glimpses[1:-1]]

    return step


def compare(size: int, seeded: bool, compilers: list[Compiler], runs: int = 50) -> bool:
    torch.manual_seed(0)
    rgb, labels = Phantom().frame(0)
    if seeded:
        ours = Sam2VideoModel(sam2.configure(Sam2VideoConfig(), size))
        theirs = Sam2VideoModel(peer.resized(Sam2VideoConfig(), size)).eval()
    else:
        ours, theirs = sam2.load(weights.fetch(DEFAULT.model.name), size), peer.load(size)
    device = compilers[0].device
    tracker = peer.Peer(theirs.to(device, torch.bfloat16 if device.type == "cuda" else torch.float32))
    tracker.step(rgb, labels)
    peer_ms = median_ms(lambda: tracker.step(rgb), device, runs)
    network = sam2.network(ours, DEFAULT.model.memory_frames)
    exact, good = probe.logits(Sam(network, Eager())), True
    for compiler in compilers:
        sam = Sam(network, compiler)
        parity, ms = probe.compare(probe.logits(sam), exact), median_ms(model_step(sam, rgb), device, runs)
        good &= parity.logit_error <= MOST_ERROR if seeded else parity.iou >= LEAST_IOU
        print(
            f"{size} px, {compiler.name}: {ms:.2f} ms, {peer_ms / ms:.1f} times the peer's {peer_ms:.1f} ms; {parity}"
        )
    return good


@torch.no_grad()
def extractors(seeded: bool) -> dict[str, Stage]:
    """The other networks that take a picture, at their presets' sizes."""
    torch.manual_seed(0)
    size, paper = (DEFAULT.scene.height, DEFAULT.scene.width), configs.load("oralsam").model
    if seeded:
        small = Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6))
        student = mobilenet.stage(timm.create_model("mobilenetv3_large_100").state_dict())
        backbone, first = backbones.stage(backbones.Dino(small, size), size), sam1.network(sam1.build(paper.size))
    else:
        student, backbone = mobilenet.load(), backbones.load(DEFAULT.scene.backbone, size)
        first = backends.load_network(paper)
    return {"the student": student, "DINOv2": backbone, "SAM ViT-B's encoder": first.encode}


def check(name: str, stage: Stage, compiler: Compiler, runs: int = 50) -> bool:
    run, device = compiler.compile(stage, 1), compiler.device
    error = probe.feature_error(run, stage, device)
    ms = median_ms(partial(run, stage.examples()[0].to(device)), device, runs)
    print(f"{name}, {compiler.name}: {ms:.2f} ms; features are {error:.2%} off float32's")
    return error <= MOST_ERROR


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random-weights", action="store_true", help="seeded, so that no download is needed")
    seeded, compilers = parser.parse_args().random_weights, []
    for name, make in (("cuda", Cuda), ("tensorrt", TensorRt.installed)):
        if why := backends.obstacle(name):
            print(f"{name} is not measured: {why}")
        else:
            compilers.append(make())
    if not compilers:
        raise SystemExit(2)
    print(torch.cuda.get_device_name())
    passed = [compare(size, seeded, compilers) for size in (DEFAULT.model.size, 512, 1024)]
    passed += [check(*named, compiler) for named in extractors(seeded).items() for compiler in compilers]
    raise SystemExit(0 if all(passed) else "parity failed")


if __name__ == "__main__":
    main()
