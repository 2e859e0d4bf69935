"""What SAM 1 and SAM 2 have in common: their stages, their input scaling and their prompts."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from segcast.engine import afc
from segcast.engine.sam import Layout, Sam
from segcast.engine.stage import Compiler, Stage, Tensors, compiled

TRACKING_POINTS = 2
"""A point and its padding, which is what SAM 2 was trained to track with."""


@dataclass(frozen=True, eq=False)
class Network:
    size: int
    encode: Stage
    decode: Stage
    no_memory: Tensor
    """Added to the features of a frame that is decoded with no memory."""
    memory_attention: Stage | None = None
    memory_encoder: Stage | None = None

    @property
    def stages(self) -> list[Stage]:
        """In the order that a frame goes through them."""
        stages = self.encode, self.memory_attention, afc_stage(self.size // 16), self.decode, self.memory_encoder
        return [stage for stage in stages if stage]

    @property
    def layout(self) -> Layout:
        slots, kept, _ = self.memory_attention.object_shapes[0] if self.memory_attention else (0, 0, 0)
        return Layout(self.size, slots, kept, self.no_memory.flatten().tolist())

    def on(self, compiler: Compiler) -> Sam:
        """Prompts of another length than the compiled one run in plain PyTorch."""
        runners = {stage.name: compiled(compiler, stage) for stage in self.stages}
        decode, points = runners["decode"], self.decode.object_shapes[1][0]
        plain = copy.deepcopy(self.decode.module).to(compiler.device)  # The rest of the network can then be freed.
        runners["decode"] = lambda *inputs: (decode if inputs[-3].shape[1] == points else plain)(*inputs)
        return Sam(self.layout, runners, Tensors(compiler.device), compiler.name, lambda: plain)


class Correlation(nn.Module):
    def forward(
        self, coarse: Tensor, features: Tensor, support: Tensor, support_mask: Tensor, weights: Tensor
    ) -> tuple[Tensor]:
        return (afc.corrected(coarse, features, support, support_mask, weights, torch),)


def afc_stage(grid: int) -> Stage:
    features = (afc.CHANNELS, grid, grid)
    return Stage("afc", Correlation(), ((1, *features),), (features, features, (1, grid, grid), afc.WEIGHTS_SHAPE))


class Normalise(nn.Module):
    """RGB (1, H, W, 3) in 0..255 to the (1, 3, H, W) that networks trained on ImageNet's statistics take."""

    def __init__(self) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor([123.675, 116.28, 103.53])[:, None, None])
        self.std = nn.Buffer(torch.tensor([58.395, 57.12, 57.375])[:, None, None])

    def forward(self, rgb: Tensor) -> Tensor:
        # Channels first, since ONNX Runtime broadcasts over a last axis of three ten times more slowly.
        return (rgb.permute(0, 3, 1, 2) - self.mean) / self.std


class Prompts(nn.Module):
    """SAM's prompt encoder, with arithmetic in place of the original's branches, so that it can be exported."""

    def __init__(self, frequencies: Tensor, kinds: list[Tensor], mask_embed: nn.Module, no_mask: Tensor) -> None:
        super().__init__()
        self.frequencies = nn.Buffer(2 * torch.pi * frequencies)
        self.kinds = nn.Buffer(torch.cat(kinds))
        self.kind_values = nn.Buffer(torch.arange(-1.0, 4.0))
        self.mask_embed = mask_embed
        self.no_mask = nn.Buffer(no_mask[..., None, None].clone())

    def forward(self, points: Tensor, hint: Tensor, hinted: Tensor) -> tuple[Tensor, Tensor]:
        """`points` (N, P, 3) holds x and y in 0..1 and SAM's label, -1..3. `hint` (N, 1, S / 4, S / 4) holds mask
        logits, and is read where `hinted` (N,) is 1."""
        angles = (2 * points[..., :2] - 1) @ self.frequencies
        is_kind = (1 - (points[..., 2:] - self.kind_values).abs()).relu()
        sparse = torch.cat([angles.sin(), angles.cos()], -1) * (1 - is_kind[..., :1]) + is_kind @ self.kinds
        hinted = hinted[:, None, None, None]
        return sparse, hinted * self.mask_embed(hint) + (1 - hinted) * self.no_mask


def decode_stage(decoder: nn.Module, size: int, points: int, *detail_shapes: tuple[int, ...]) -> Stage:
    """A decoder takes the encoder's finer features, then each object's features, points, hint and hinted.

    It returns four candidates an object: logits (N, 4, S / 4, S / 4), predicted IoUs (N, 4), a presence logit (N,)
    and pointers (N, 4, 256).
    """
    grid = size // 16
    rows = (256, grid, grid), (points, 3), (1, 4 * grid, 4 * grid), ()
    return Stage("decode", decoder, detail_shapes, rows, any_length=len(detail_shapes) + 1)
