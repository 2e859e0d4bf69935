"""Builds the presets' TensorRT engines with the real converters and NVIDIA's builder, as a check. None is kept.

It needs no GPU. It needs the `tensorrt-rtx` extra, since plain TensorRT's builder does need one.
"""

import argparse
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from types import SimpleNamespace
from unittest.mock import patch

import torch

from segcast import configs
from segcast.configs import Settings
from segcast.engine import building, cache, tensorrt
from segcast.engine.stage import GPU_BATCHES, Stage
from segcast.modes.loading import cores

CARD = {"get_device_name": "no card", "get_device_capability": (8, 9), "current_device": 0, "mem_get_info": (1, 1)}
"""What Torch-TensorRT asks PyTorch about the GPU. No answer changes an engine of TensorRT for RTX."""


@contextmanager
def without_a_card() -> Iterator[tensorrt.TensorRt]:
    """segcast's own back end, with stand-ins for the calls that need a driver.

    Torch-TensorRT loads each engine that it has built onto the GPU, only to serialise it again. That step is left out.
    """

    def keep_serialised(plan: bytes) -> SimpleNamespace:
        return SimpleNamespace(serialize=lambda: plan, get_aliased_input_tensor=lambda _: None)

    with ExitStack() as stack:
        for call, answer in CARD.items():
            stack.enter_context(patch.object(torch.cuda, call, return_value=answer))
        compiler = tensorrt.TensorRt()
        runtime = SimpleNamespace(deserialize_cuda_engine=keep_serialised)
        stack.enter_context(patch("tensorrt.Runtime", return_value=runtime))
        yield compiler


@lru_cache(1)
def stages(settings: Settings) -> dict[str, Stage]:
    network = building.load_network(settings.model, settings.prompt_points)
    return {stage.name: stage for stage in (*network.stages, *building.load_extractors(settings))}


def engines(presets: list[str]) -> list[tuple[list[str], Settings, str, int]]:
    """Each different engine, as the presets that use it, settings that do, its stage's name and its objects."""
    found: dict[str, tuple[list[str], Settings, str, int]] = {}
    for preset in presets:
        for settings in dict.fromkeys(configs.load(preset, live=live) for live in (False, True)):
            for name, stage in stages(settings).items():
                for objects in GPU_BATCHES if stage.object_shapes else (1,):
                    users, *_ = found.setdefault(cache.key(stage, objects, ""), ([], settings, name, objects))
                    users += {preset} - {*users}
    return list(found.values())


def build(presets: list[str], settings: Settings, name: str, objects: int) -> str:
    stage = stages(settings)[name]
    with without_a_card() as compiler:
        started = time.perf_counter()
        size_mb = len(compiler.build(stage, objects).plan) / 1e6
    seconds = time.perf_counter() - started
    return f"built {name} for {objects}: {size_mb:.0f} MB in {seconds:.1f} s, for {', '.join(presets)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", metavar="PRESET", help="by default, all of them")
    presets, started = parser.parse_args().presets or configs.presets(), time.perf_counter()
    if unknown := {*presets} - {*configs.presets()}:
        parser.error(f"unknown preset {unknown.pop()!r}; choose from {', '.join(configs.presets())}")
    if [*tensorrt.installed()] != ["tensorrt-rtx"]:
        raise SystemExit("this needs segcast's `tensorrt-rtx` extra, and not its `tensorrt` extra")
    wanted, spawning = engines(presets), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(4, cores()), spawning, torch.set_num_threads, (1,)) as workers:
        for line in workers.map(build, *zip(*wanted, strict=True)):
            print(line, flush=True)
    print(f"{len(wanted)} engines in {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
