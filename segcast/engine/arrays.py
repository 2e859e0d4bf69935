"""The arrays that engines take and give: NumPy's on a CPU, which so needs no PyTorch, and else tensors."""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, Protocol

import numpy as np

Array = Any
"""Of float32, and of the kind that its back end has."""
Runner = Callable[..., tuple[Array, ...]]


class Arrays(Protocol):
    xp: ModuleType
    """NumPy or PyTorch. Only what both spell alike is used."""
    device: str

    def upload(self, values: np.ndarray) -> Array: ...

    def download(self, values: Array) -> np.ndarray: ...


class NumPyArrays:
    xp: ModuleType = np
    device = "cpu"

    def upload(self, values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(values, np.float32)

    def download(self, values: np.ndarray) -> np.ndarray:
        return values


def batched(runners: Mapping[int, Runner], shared: int, xp: ModuleType) -> Runner:
    """Runs a stage on any number of objects, by padding them to a count that has a runner, or taking them in parts.

    The first `shared` inputs are the frame's, and the rest have a row for each object.
    """
    largest = max(runners)

    def run(*inputs: Array) -> tuple[Array, ...]:
        def part(start: int) -> tuple[Array, ...]:
            rows = [values[start : start + largest] for values in inputs[shared:]]
            count = len(rows[0])
            if (batch := min(objects for objects in runners if objects >= count)) > count:
                rows = [xp.concatenate([values, *[values[:1]] * (batch - count)]) for values in rows]
            return tuple(output[:count] for output in runners[batch](*inputs[:shared], *rows))

        if len(starts := range(0, len(inputs[-1]), largest)) == 1:
            return part(0)
        return tuple(xp.concatenate(outputs) for outputs in zip(*map(part, starts), strict=True))

    return run
