"""The `cpu` back end: ONNX Runtime on NumPy's arrays. Once its engines are built, it starts with no PyTorch."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnxruntime

from segcast.configs import Settings
from segcast.engine import cache, weights
from segcast.engine.arrays import NumPyArrays, Runner, batched
from segcast.engine.sam import Engines, Layout, Sam


class Graph(msgspec.Struct):
    file: str
    """In the cache."""
    shared: int | None
    """For a stage that takes objects: how many of its inputs are the frame's."""
    urgent: bool


class Verdict(msgspec.Struct):
    """The engines that have passed the probe for some settings, and all that it takes to run them."""

    backend: str
    iou: float
    layout: Layout | None
    graphs: dict[str, Graph]


def recalled(settings: Settings) -> Verdict | None:
    """None unless it and all its engines are in the cache, and whole."""
    if not (file := cache.intact(_stem(settings), ".json")):
        return None
    verdict = msgspec.json.decode(file.read_bytes(), type=Verdict)
    return verdict if all(cache.intact(g.file.rpartition("-")[0], ".onnx") for g in verdict.graphs.values()) else None


def keep(settings: Settings, verdict: Verdict) -> None:
    with suppress(OSError):  # The cache may be read-only.
        cache.add(_stem(settings), ".json", lambda draft: draft.write_bytes(msgspec.json.encode(verdict)))


def _stem(settings: Settings) -> str:
    """A hash of all that the verdict depends on: the networks, the code that builds them, and the processor."""
    model, scene = settings.model, settings.scene
    shapes = model.size, model.memory_frames, model.near, model.exact, scene.width, scene.height
    versions = [metadata.version(library) for library in (*cache.LIBRARIES, "onnxruntime")]
    processor = np.show_config("dicts")["SIMD Extensions"]
    digest = hashlib.sha256(f"{[*map(weights.describe, settings.models)]}{shapes}{versions}{processor}".encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return f"verdict-{digest.hexdigest()[:20]}"


def load(verdict: Verdict, threads: int, decoder: Callable[[], Any]) -> Engines:
    def runner(graph: Graph) -> Runner:
        run = session(cache.folder() / graph.file, 1 if graph.urgent else threads)
        return run if graph.shared is None else batched({1: run}, graph.shared, np)

    with ThreadPoolExecutor() as loading:
        runners = dict(zip(verdict.graphs, loading.map(runner, verdict.graphs.values()), strict=True))
    sam = Sam(verdict.layout, runners, NumPyArrays(), verdict.backend, decoder) if verdict.layout else None
    return Engines(verdict.backend, verdict.iou, sam, runners)


def session(file: Path, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Workers that keep spinning after a run would take the core that flow needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    engine = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    names = [argument.name for argument in engine.get_inputs()]
    return lambda *inputs: tuple(engine.run(None, dict(zip(names, inputs, strict=True))))
