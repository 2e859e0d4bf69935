"""Checks a back end against float32 before it is trusted: every output of every engine, and the masks they lead to."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segcast.engine import afc
from segcast.engine.arrays import Runner
from segcast.engine.network import Network
from segcast.engine.sam import Query, Sam
from segcast.engine.stage import Compiler, Eager, Stage
from segcast.phantom import Phantom

FRAMES = (0, 3, 0)
"""Of the phantom. The first is annotated, and the objects are tracked through the others."""
OBJECTS = 3
"""A larger batch repeats them. No batch size is a multiple of this, so an engine that mixes up its rows is noticed."""
LEAST_IOU = 0.95
"""The median IoU with float32's masks that a back end must reach. Sound ones reach 0.99."""
MOST_ERROR, MOST_8_BIT_ERROR = 0.02, 0.35
"""As a share of an output's mean size. Sound engines err by 0.3% in half precision, and by up to 22% in 8 bits."""


class Call(NamedTuple):
    stage: Stage
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


@dataclass(frozen=True)
class Parity:
    iou: float
    """Of the masks with float32's. It is a median, since rounding can tip a mask that is near its threshold."""
    error: float
    """Of the worst output of any engine."""


class Reference:
    """A few steps of tracking in float32, with all that went into and came out of each stage."""

    def __init__(self, network: Network, largest_batch: int) -> None:
        self._objects, self._points = min(OBJECTS, largest_batch), network.decode.object_shapes[1][0]
        self._calls: list[Call] = []
        sam = network.on(Eager())
        for stage in network.stages:
            sam.runners[stage.name] = partial(_recorded, self._calls, stage, sam.runners[stage.name])
        self._masks = _track(sam, self._objects, self._points)

    def compare(self, sam: Sam, compiler: Compiler) -> Parity:
        """Gives each engine the inputs that float32 had. Raises ArithmeticError if an output differs."""
        errors = [
            _check(call, sam.runners[call.stage.name], compiler, objects)
            for call in self._calls
            for objects in (compiler.batches if call.stage.object_shapes else (1,))
        ]
        masks = _track(sam, self._objects, self._points)
        shared, either = (masks & self._masks).sum((2, 3)), (masks | self._masks).sum((2, 3))
        return Parity(float(np.median(np.where(either, shared / either.clip(1), 1))), max(errors))


def check_extractor(stage: Stage, run: Runner, compiler: Compiler) -> float:
    """The worst error of a stage that takes one picture. Raises ArithmeticError if it is too large."""
    _, height, width, _ = stage.frame_shapes[0]
    pixels = torch.from_numpy(Phantom((height, width)).frame(0)[0])[None].float()
    return _check(Call(stage, (pixels,), Eager().compile(stage, 1)(pixels)), run, compiler, 1)


def _recorded(calls: list[Call], stage: Stage, run: Runner, *inputs: Tensor) -> tuple[Tensor, ...]:
    calls.append(call := Call(stage, inputs, run(*inputs)))
    return call.outputs


def _track(sam: Sam, objects: int, points: int) -> np.ndarray:
    """The three tracking masks of each object on each frame. Every stage and every kind of prompt has a part."""
    phantom = Phantom((sam.size, sam.size), objects, radius=0.4)
    frames = {index: phantom.frame(index) for index in set(FRAMES)}
    features = {index: sam.encode(rgb) for index, (rgb, _) in frames.items()}
    adapters = sam.upload(afc.identity() + np.random.default_rng(0).normal(0, 0.02, (objects, *afc.WEIGHTS_SHAPE)))
    memories: list[tuple] = [()] * objects
    masks = []
    for step, index in enumerate(FRAMES):
        truths = frames[index][1] == np.arange(1, objects + 1)[:, None, None]
        queries = [
            Query(_centre(truth, points), None, memory, adapter)
            if step
            else Query(_centre(truth, points), np.where(truth[::4, ::4], 10, -10).astype(np.float32))
            for truth, memory, adapter in zip(truths, memories, adapters, strict=True)
        ]
        answers = sam.segment(features[index], queries)
        masks += [answer.logits[1:] > 0 for answer in answers]
        if step + 1 < len(FRAMES):
            entries = sam.encode_memory(features[index], truths, [answer.pointers[0] for answer in answers])
            memories = [(*memory, entry) for memory, entry in zip(memories, entries, strict=True)]
    return np.stack(masks)


def _centre(mask: np.ndarray, points: int) -> np.ndarray:
    """A prompt of this length: a click in the middle of the mask, and the padding."""
    y, x = np.argwhere(mask).mean(0) / mask.shape
    return np.array([[x, y, 1]] * (points - 1) + [[0, 0, -1]], np.float32)


def _check(call: Call, run: Runner, compiler: Compiler, objects: int) -> float:
    """Repeats a call on the engine for this many objects, and compares each object's row of each output."""
    stage, shared = call.stage, len(call.stage.frame_shapes)
    rows = torch.arange(objects) % len(call.outputs[0])
    inputs = [*call.inputs[:shared], *(tensor[rows] for tensor in call.inputs[shared:])]
    limit = MOST_8_BIT_ERROR if stage.heavy and compiler.name.endswith("int8") else MOST_ERROR
    worst = 0.0
    outputs = run(*(tensor.to(compiler.device) for tensor in inputs))
    for number, (built, exact) in enumerate(zip(outputs, call.outputs, strict=True), 1):
        differences = (built.cpu() - exact[rows]).abs().reshape(objects, -1)
        error = float(differences.mean(1).max() / exact.abs().mean())
        if not error <= limit:  # NaN fails too.
            engine = f"the {stage.name} stage" + (f" for {objects} objects" if objects > 1 else "")
            fault = f"{error:.0%} off float32" if np.isfinite(error) else "not finite"
            raise ArithmeticError(f"output {number} of {engine} is {fault}")
        worst = max(worst, error)
    return worst
