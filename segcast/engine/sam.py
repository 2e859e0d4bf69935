"""One interface to every SAM on every back end: encode a picture once, then decode any number of objects on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from segcast.engine import afc, nearby
from segcast.engine.arrays import Array, Arrays, Runner

STRIDE_PX = 16
"""Of the coarse features."""


class Layout(NamedTuple):
    """All that must be known of a network, besides its engines."""

    size: int
    slots: int
    """The frames that it remembers, or 0."""
    kept: int
    """The cells of each that it keeps."""
    no_memory: list[float]
    """Added to the features of a frame that is decoded with no memory."""


@dataclass(frozen=True, eq=False)
class Features:
    """An encoded picture."""

    coarse: Array
    """(1, 256, G, G)"""
    detail: Sequence[Array]
    arrays: Arrays

    @cached_property
    def at_hand(self) -> np.ndarray:
        """The coarse features on the CPU, where a GPU is waited for only once."""
        return self.arrays.download(self.coarse)


@dataclass(frozen=True)
class MemoryEntry:
    """One object on one past picture."""

    coarse: Array
    mask: Array
    """(1, G, G)"""
    tokens: Array | None
    """(K, 64)"""
    kept: Array | None
    """(K, 3): the cells of those."""
    pointer: Array
    contrast: np.ndarray


@dataclass(frozen=True)
class Query:
    """What is known of one object before a picture is decoded."""

    points: np.ndarray
    """(P, 3): x and y in 0..1, and SAM's label for the point."""
    hint: np.ndarray | None = None
    """(S / 4, S / 4) mask logits."""
    memories: tuple[MemoryEntry, ...] = ()
    """The annotation, and then the latest answers, newest first."""
    adapter: Array | None = None
    expected: np.ndarray | None = None
    """(S, S) in 0..1: where it probably is. With None, it is looked for everywhere alike."""


@dataclass(frozen=True)
class Candidates:
    """SAM's four masks for one object. The first is its answer to an unambiguous prompt."""

    logits: np.ndarray
    ious: np.ndarray
    presence: float
    pointers: Array


class Sam:
    def __init__(
        self, layout: Layout, runners: dict[str, Runner], arrays: Arrays, backend: str, decoder: Callable[[], Any]
    ) -> None:
        """`decoder` gives that stage in plain PyTorch, for a fit."""
        self.size, self.has_memory, self.slots = layout.size, layout.slots > 0, layout.slots or 2
        self.runners, self.arrays, self.backend, self.decoder = runners, arrays, backend, decoder
        self.upload, self.device, self._xp = arrays.upload, arrays.device, arrays.xp
        self._no_memory = self.upload(np.reshape(layout.no_memory, (1, -1, 1, 1)))
        self._kept, self._grid = layout.kept, layout.size // STRIDE_PX
        self._all_cells = nearby.cells_near(np.ones((self._grid,) * 2), self._grid**2)
        self._identity = self.upload(afc.identity())

    def encode(self, rgb: np.ndarray) -> Features:
        """Encodes (S, S, 3) uint8."""
        coarse, *detail = self.runners["encode"](self.upload(rgb)[None])
        return Features(coarse, detail, self.arrays)

    def segment(self, features: Features, queries: Sequence[Query]) -> list[Candidates]:
        """Decodes all objects as one batch."""
        xp, conditioned = self._xp, self.attend_to_memory(features.coarse, queries)
        if any(query.adapter is not None for query in queries):
            adapters = xp.stack([self._identity if query.adapter is None else query.adapter for query in queries])
            (conditioned,) = self.runners["afc"](features.coarse, conditioned, *self.support(queries), adapters)
        logits, ious, presence, pointers = self.runners["decode"](*features.detail, conditioned, *self.prompts(queries))
        # One copy, so that a GPU is waited for once.
        rows = self.arrays.download(xp.concatenate([ious, presence[:, None], logits.reshape(len(logits), -1)], 1))
        return [
            Candidates(row[5:].reshape(logits.shape[1:]), row[:4], float(row[4]), pointer)
            for row, pointer in zip(rows, pointers, strict=True)
        ]

    def encode_memory(self, features: Features, masks: np.ndarray, pointers: Sequence[Array]) -> list[MemoryEntry]:
        """Turns masks (N, S, S) in 0..1 into memories."""
        coverages, entries = np.stack([*map(_coverage, masks)]), []
        encoded = (
            self.runners["memory_encoder"](features.coarse, self.upload(masks)[:, None])[0] if self.has_memory else None
        )
        for row, (coverage, pointer) in enumerate(zip(coverages, pointers, strict=True)):
            tokens = kept = None
            if encoded is not None:
                cells = nearby.cells_near(coverage[0], self._kept).kept
                tokens, kept = encoded[row][(cells[:, :2] @ (self._grid, 1)).astype(int)], self.upload(cells)
            contrast = afc.contrast(features.at_hand, coverage)
            entries.append(MemoryEntry(features.coarse, self.upload(coverage), tokens, kept, pointer, contrast))
        return entries

    def adapter(self, annotation: MemoryEntry, strength: float) -> Array:
        """AFC's weights in closed form."""
        features, mask = map(self.arrays.download, (annotation.coarse, annotation.mask))
        return self.upload(afc.closed_form(features, mask, strength))

    def correlation(self, features: Features, mask: np.ndarray, annotation: MemoryEntry) -> float:
        """How like the annotation the picture is under a mask (S, S) in 0..1: a cosine, by AFC's prototypes."""
        now, then = afc.contrast(features.at_hand, _coverage(mask)), annotation.contrast
        return float(now @ then / (np.linalg.norm(now) * np.linalg.norm(then) + 1e-8))

    def attend_to_memory(self, coarse: Array, queries: Sequence[Query]) -> Array:
        """The picture's features as each object's memory sees them, (N, 256, G, G)."""
        stack = self._xp.stack
        if not self.has_memory or not queries[0].memories:
            return self._xp.concatenate([coarse + self._no_memory] * len(queries))
        # Until the ring is full, its oldest entry repeats, as in a video that stood still.
        rings = [(query.memories + query.memories[-1:] * self.slots)[: self.slots] for query in queries]
        remembered = (
            stack([stack([getattr(entry, part) for entry in ring]) for ring in rings])
            for part in ("tokens", "kept", "pointer")
        )
        cells = (self.upload(np.stack(part)) for part in zip(*self._cells(queries), strict=True))
        return self.runners["memory_attention"](coarse, *remembered, *cells)[0]

    def _cells(self, queries: Sequence[Query]) -> list[nearby.Cells]:
        """A GPU's engines have fixed shapes, and gain nothing from fewer."""
        expected = [query.expected for query in queries if query.expected is not None]
        if self.device != "cpu" or len(expected) < len(queries):
            return [self._all_cells] * len(queries)
        return [nearby.cells_near(_coverage(mask)[0], self._kept) for mask in expected]

    def support(self, queries: Sequence[Query]) -> tuple[Array, Array]:
        """Each object's previous features and mask, for AFC."""
        latest = [query.memories[:2][-1] for query in queries]
        return self._xp.concatenate([e.coarse for e in latest]), self._xp.stack([e.mask for e in latest])

    def prompts(self, queries: Sequence[Query]) -> tuple[Array, Array, Array]:
        blank = np.zeros((self.size // 4,) * 2, np.float32)
        return (
            self.upload(np.stack([query.points for query in queries])),
            self.upload(np.stack([blank if query.hint is None else query.hint for query in queries]))[:, None],
            self.upload(np.array([query.hint is not None for query in queries])),
        )


class Engines(NamedTuple):
    """What a back end has loaded."""

    backend: str
    iou: float
    """Of SAM's masks with float32's, in the probe."""
    sam: Sam | None
    """None if the settings need none."""
    runners: dict[str, Runner]
    """Of the "student", on NumPy's arrays, and in scene mode of the "backbone"."""


def _coverage(mask: np.ndarray) -> np.ndarray:
    """(1, G, G): a mask's share of each coarse cell."""
    return cv2.resize(np.float32(mask), None, fx=1 / STRIDE_PX, fy=1 / STRIDE_PX, interpolation=cv2.INTER_AREA)[None]
