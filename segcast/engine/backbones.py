"""Scene mode's feature extractors, each as one stage: RGB (1, H, W, 3) to features (1, C, H / 14, W / 14)."""

import pickle
import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import resnet50
from transformers import Dinov2Model

from segcast.configs.settings import DEPTHS, PATCH_PX
from segcast.engine import weights
from segcast.engine.network import Normalise
from segcast.engine.stage import Stage
from segcast.errors import InputError

KEY_PREFIXES = r"^(module\.|backbone\.|encoder_q\.|trunk\.|base_model\.|_feature_blocks\.)+"
"""The prefixes that training frameworks put before torchvision's parameter names."""


class Dino(nn.Module):
    """DINOv2 (Oquab et al., 2023) at one size. Its channels are those of the `DEPTHS` in turn."""

    def __init__(self, model: Dinov2Model, size: tuple[int, int]) -> None:
        super().__init__()
        self.grid = size[0] // PATCH_PX, size[1] // PATCH_PX
        self.normalise, self.patches = Normalise(), model.embeddings.patch_embeddings.projection
        self.blocks, self.norm = model.encoder.layer, model.layernorm
        tokens = torch.empty(1, 1 + self.grid[0] * self.grid[1], model.config.hidden_size)
        positions = model.embeddings.interpolate_pos_encoding(tokens, *size)
        self.summary = nn.Buffer(model.embeddings.cls_token + positions[:, :1])
        self.positions = nn.Buffer(positions[:, 1:].clone())

    def forward(self, rgb: Tensor) -> tuple[Tensor]:
        tokens = self.patches(self.normalise(rgb)).flatten(2).transpose(1, 2) + self.positions
        tokens = torch.cat([self.summary, tokens], 1)
        levels, wanted = [], [round(depth * len(self.blocks)) for depth in DEPTHS]
        for number, block in enumerate(self.blocks, 1):
            tokens = block(tokens)
            levels += [self.norm(tokens)[:, 1:]] if number in wanted else []
        return (torch.cat(levels, 2).transpose(1, 2).unflatten(2, self.grid),)


class ResNet(nn.Module):
    """The last three stages of a ResNet-50, the backbone of the CycleSAM paper, on one grid."""

    def __init__(self, model: nn.Module, size: tuple[int, int]) -> None:
        super().__init__()
        *stem, second, third, fourth, _, _ = model.children()
        self.grid = size[0] // PATCH_PX, size[1] // PATCH_PX
        self.stem, self.stages = nn.Sequential(Normalise(), *stem), nn.ModuleList([second, third, fourth])

    def forward(self, rgb: Tensor) -> tuple[Tensor]:
        features, levels = self.stem(rgb), []
        for stage in self.stages:
            features = stage(features)
            levels.append(functional.interpolate(features, self.grid, mode="bilinear"))
        return (torch.cat(levels, 1),)


def stage(module: nn.Module, size: tuple[int, int]) -> Stage:
    return Stage("backbone", module.eval().requires_grad_(False), ((1, *size, 3),), heavy=True)


@torch.no_grad()
def load(name: str, size: tuple[int, int]) -> Stage:
    """Loads a backbone by its name on the hub, or from a file of ResNet-50 weights."""
    if name in weights.HUB and name.startswith("dinov2"):
        weights.silence_transformers()
        return stage(Dino(Dinov2Model.from_pretrained(weights.fetch(name)), size), size)
    if name != "resnet50" and not Path(name).is_file():
        raise InputError(f"backbone {name!r} is not a checkpoint file, nor one of dinov2-small, dinov2-base, resnet50")
    model = resnet50()
    file = weights.fetch(name) / "model.safetensors" if name == "resnet50" else Path(name)
    try:
        saved = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
        found = {re.sub(KEY_PREFIXES, "", key): tensor for key, tensor in _flatten_checkpoint(saved).items()}
        wanted = [key for key in model.state_dict() if not key.startswith("fc.") and "num_batches" not in key]
        model.load_state_dict({key: found[key] for key in wanted}, strict=False)
    except (EOFError, KeyError, RuntimeError, SafetensorError, pickle.UnpicklingError) as error:
        raise InputError(f"{file} does not hold plain ResNet-50 weights ({type(error).__name__})") from error
    return stage(ResNet(model, size), size)


def _flatten_checkpoint(saved: object) -> dict[str, Tensor]:
    """The tensors of a checkpoint by their own names, however deep its framework nested them."""
    tensors: dict[str, Tensor] = {}
    for key, value in saved.items() if isinstance(saved, dict) else ():
        tensors = ({str(key): value} if isinstance(value, Tensor) else _flatten_checkpoint(value)) | tensors
    return tensors
