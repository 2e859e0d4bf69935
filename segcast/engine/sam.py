"""One interface to every SAM on every back end: encode a picture once, then decode any number of objects on it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segcast.engine import afc
from segcast.engine.network import Network
from segcast.engine.stage import Compiler, batched

Features = tuple[Tensor, ...]
"""An encoded picture: the coarse features (1, 256, G, G), then any finer ones."""


@dataclass(frozen=True)
class MemoryEntry:
    """One object on one past picture."""

    coarse: Tensor
    mask: Tensor
    """(1, G, G)"""
    tokens: Tensor | None
    pointer: Tensor


@dataclass(frozen=True)
class Query:
    """What is known of one object before a picture is decoded."""

    points: np.ndarray
    """(P, 3): x and y in 0..1, and SAM's label for the point."""
    hint: np.ndarray | None = None
    """(S / 4, S / 4) mask logits."""
    memories: tuple[MemoryEntry, ...] = ()
    """The annotation, and then the latest answers, newest first."""
    adapter: Tensor | None = None


@dataclass(frozen=True)
class Candidates:
    """SAM's four masks for one object. The first is its answer to an unambiguous prompt."""

    logits: np.ndarray
    ious: np.ndarray
    presence: float
    pointers: Tensor


class Sam:
    def __init__(self, network: Network, compiler: Compiler) -> None:
        self.size, self.backend, self.device = network.size, compiler.name, compiler.device
        self.points = network.decode.object_shapes[1][0]
        """The prompt length that the decoder is compiled for. Others run in plain PyTorch."""
        self.has_memory = network.memory_attention is not None
        self.slots = network.memory_attention.object_shapes[0][0] if network.memory_attention else 2
        self.compiler = compiler
        self.runners = {stage.name: batched(compiler, stage) for stage in network.stages}
        # Copies, so that nothing keeps the float32 network in memory once it is compiled.
        self.eager_decoder = copy.deepcopy(network.decode.module).to(self.device)
        self._no_memory, self._identity = network.no_memory.to(self.device, copy=True), afc.identity().to(self.device)

    def upload(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        if self.device.type == "cuda":
            tensor = tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.float()

    def encode(self, rgb: np.ndarray) -> Features:
        """Encodes (H, W, 3) uint8, stretched to the network's square."""
        pixels = self.upload(rgb)[None]
        if rgb.shape[:2] != (self.size, self.size):
            pixels = functional.interpolate(pixels.movedim(3, 1), (self.size,) * 2, mode="bilinear", antialias=True)
            pixels = pixels.movedim(1, 3).contiguous()
        return self.runners["encode"](pixels)

    def segment(self, features: Features, queries: Sequence[Query]) -> list[Candidates]:
        """Decodes all objects as one batch."""
        coarse, *detail = features
        conditioned = self.attend_to_memory(coarse, queries)
        if any(query.adapter is not None for query in queries):
            adapters = torch.stack([self._identity if query.adapter is None else query.adapter for query in queries])
            (conditioned,) = self.runners["afc"](coarse, conditioned, *self.support(queries), adapters)
        prompts = self.prompts(queries)
        compiled = prompts[0].shape[1] == self.points
        logits, ious, presence, pointers = (self.runners["decode"] if compiled else self.eager_decoder)(
            *detail, conditioned, *prompts
        )
        # One copy, so that a GPU is waited for once.
        rows = torch.cat([ious, presence[:, None], logits.flatten(1)], 1).cpu().numpy()
        return [
            Candidates(row[5:].reshape(logits.shape[1:]), row[:4], float(row[4]), pointer)
            for row, pointer in zip(rows, pointers, strict=True)
        ]

    def encode_memory(self, features: Features, masks: np.ndarray, pointers: Sequence[Tensor]) -> list[MemoryEntry]:
        """Turns masks (N, S, S) in 0..1 into memories."""
        coarse, pixels = features[0], self.upload(masks)[:, None]
        tokens = self.runners["memory_encoder"](coarse, pixels)[0] if self.has_memory else [None] * len(masks)
        return [
            MemoryEntry(coarse, *rest) for rest in zip(functional.avg_pool2d(pixels, 16), tokens, pointers, strict=True)
        ]

    def correlation(self, features: Features, mask: np.ndarray, annotation: MemoryEntry) -> float:
        """How like the annotation the picture is under a mask (S, S) in 0..1: a cosine, by AFC's prototypes."""
        coverage = functional.avg_pool2d(self.upload(mask)[None], 16)
        now, then = afc.contrast(features[0], coverage), afc.contrast(annotation.coarse, annotation.mask)
        return float(functional.cosine_similarity(now, then, 0))

    def attend_to_memory(self, coarse: Tensor, queries: Sequence[Query]) -> Tensor:
        """The picture's features as each object's memory sees them, (N, 256, G, G)."""
        if not self.has_memory or not queries[0].memories:
            return (coarse + self._no_memory).expand(len(queries), -1, -1, -1)
        # Until the ring is full, its oldest entry repeats, as in a video that stood still.
        rings = [(query.memories + query.memories[-1:] * self.slots)[: self.slots] for query in queries]
        tokens = torch.stack([entry.tokens for ring in rings for entry in ring if entry.tokens is not None])
        pointers = torch.stack([entry.pointer for ring in rings for entry in ring])
        shape = len(queries), self.slots
        return self.runners["memory_attention"](coarse, tokens.unflatten(0, shape), pointers.unflatten(0, shape))[0]

    @staticmethod
    def support(queries: Sequence[Query]) -> tuple[Tensor, Tensor]:
        """Each object's previous features and mask, for AFC."""
        latest = [query.memories[:2][-1] for query in queries]
        return torch.cat([entry.coarse for entry in latest]), torch.stack([entry.mask for entry in latest])

    def prompts(self, queries: Sequence[Query]) -> tuple[Tensor, Tensor, Tensor]:
        blank = np.zeros((self.size // 4,) * 2, np.float32)
        return (
            self.upload(np.stack([query.points for query in queries])),
            self.upload(np.stack([blank if query.hint is None else query.hint for query in queries]))[:, None],
            self.upload(np.array([query.hint is not None for query in queries])),
        )
