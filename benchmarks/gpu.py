"""Checks every GPU back end against float32, and times it beside the peer in bfloat16.

It times the model's step at three sizes, and then whole frames of any clips through `Segmenter` and `Live`.
"""

import argparse
import gc
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from transformers import Dinov2Config, Dinov2Model, Sam2VideoConfig, Sam2VideoModel

from benchmarks import frames, peer
from segcast import configs
from segcast.engine import backbones, backends, building, mobilenet, probe, sam1, sam2, weights
from segcast.engine.cuda import Cuda
from segcast.engine.sam import Query, Sam
from segcast.engine.stage import Compiler, Stage
from segcast.engine.tensorrt import TensorRt
from segcast.phantom import Phantom
from segcast.prompters.geometry import resize
from segcast.prompters.self_prompts import NO_POINTS

LEAST_IOU = 0.99
GPU_BACK_ENDS = {"cuda": Cuda, "tensorrt": TensorRt}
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
    """Upload, image encoder, memory attention, decoder, download and memory encoder, for one object."""
    rgb = resize(rgb, (sam.size,) * 2)
    mask = Phantom((sam.size, sam.size)).frame(0)[1][None].astype(np.float32)
    memories = sam.encode_memory(sam.encode(rgb), mask, [torch.zeros(256, device=sam.device)]) * sam.slots

    def step() -> None:
        features = sam.encode(rgb)
        (answer,) = sam.segment(features, [Query(NO_POINTS, None, tuple(memories))])
        memories[1:] = [*sam.encode_memory(features, mask, [answer.pointers[1]]), *memories[1:-1]]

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
    reference, good = probe.Reference(network, compilers[0].batches[-1]), True
    for compiler in compilers:
        sam = network.on(compiler)
        ms = median_ms(model_step(sam, rgb), device, runs)
        print(f"{size} px, {compiler.name}: {ms:.2f} ms, {peer_ms / ms:.1f} times the peer's {peer_ms:.1f} ms")
        try:
            print(f"  {(parity := reference.compare(sam, compiler))}")
            good &= seeded or parity.iou >= LEAST_IOU  # Random weights draw no masks worth comparing.
        except ArithmeticError as fault:
            print(f"  {fault}")
            good = False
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
        first = building.load_network(paper)
    return {"the student": student, "DINOv2": backbone, "SAM ViT-B's encoder": first.encode}


def check(name: str, stage: Stage, compiler: Compiler, runs: int = 50) -> bool:
    run, device = building.compile_extractor(stage, compiler), compiler.device
    ms = median_ms(partial(run, stage.examples()[0].to(device)), device, runs)
    print(f"{name}, {compiler.name}: {ms:.2f} ms")
    try:
        print(f"  features are {probe.check_extractor(stage, run, compiler):.2%} off float32's")
    except ArithmeticError as fault:
        print(f"  {fault}")
        return False
    return True


def outlives_another(stage: Stage, compiler: Compiler) -> bool:
    """Whether an engine gives the same outputs after another was destroyed, and its memory returned to the driver."""
    inputs = [tensor.to(compiler.device) for tensor in stage.examples()]
    other, run = compiler.compile(stage, 1), compiler.compile(stage, 1)
    before = run(*inputs)
    del other
    gc.collect()
    torch.cuda.empty_cache()
    same = all(map(torch.equal, before, run(*inputs)))
    print(f"{compiler.name}: an engine {'outlives' if same else 'DOES NOT outlive'} another")
    return same


def overtakes_sam(student: Stage, compiler: Compiler) -> bool:
    """Whether the student answers while the default stream, which is SAM's, is still busy."""
    run, pixels = building.compile_extractor(student, compiler), student.examples()[0]
    run(pixels)
    torch.cuda._sleep(2 * 10**9)  # Clock cycles: about a second.
    run(pixels)
    overtook = not torch.cuda.default_stream().query()
    torch.cuda.synchronize()
    print(f"{compiler.name}: the student {'does not wait' if overtook else 'WAITS'} for SAM's stream")
    return overtook


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="*", type=Path, metavar="FOLDER", help="a labelled clip, or a folder of them")
    parser.add_argument(
        "--random-weights", action="store_true", help="for all but the clips, so as to need no download"
    )
    options, compilers = parser.parse_args(), {}
    for name, make in GPU_BACK_ENDS.items():
        if why := backends.obstacle(name):
            print(f"{name} is not measured: {why}")
        else:
            compilers[name] = make()
    if not compilers:
        raise SystemExit(2)
    print(torch.cuda.get_device_name())
    sizes, stages = (DEFAULT.model.size, 512, 1024), extractors(options.random_weights)
    passed = [compare(size, options.random_weights, [*compilers.values()]) for size in sizes]
    for compiler in compilers.values():
        passed += [check(name, stage, compiler) for name, stage in stages.items()]
        passed += [outlives_another(stages["DINOv2"], compiler), overtakes_sam(stages["the student"], compiler)]
    for video in sorted(video for folder in options.clips for video in folder.rglob("video.mp4")):
        passed.append(frames.measure(frames.Clip.read(video.parent), [*compilers]))
    raise SystemExit(0 if all(passed) else "a check failed")


if __name__ == "__main__":
    main()
