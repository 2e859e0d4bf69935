"""The student's network: MobileNetV3-Large (Howard et al., 2019) with timm's weights, cut after stride 16."""

from collections.abc import Mapping

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from segcast.configs.settings import STUDENT, STUDENT_SIZE
from segcast.engine import weights
from segcast.engine.network import Normalise
from segcast.engine.stage import Stage

BLOCKS = (1, 2, 3, 4, 2)
"""In each of the network's first five groups. The second, third and fourth halve the resolution."""
NORM_EPSILON = 1e-5
SHADES = 48
"""Hinges in colour space. With them a linear head can take a range of colours, and leave those on both sides."""
OPPONENTS = (0.6, 0.6, 0.6), (3.6, -3.6, 0), (1.8, 1.8, -3.6)
"""Brightness and two hues, from the logarithms of red, green and blue. The hues hardly change with the light."""
BLACK_LEVEL = 20
"""Added before the logarithm, which would else magnify the noise in the dark."""


def _convolution(saved: Mapping[str, Tensor], name: str, norm: str | None = None, stride: int = 1) -> nn.Conv2d:
    """A saved convolution, with the batch normalisation after it folded in."""
    kernel = saved[f"{name}.weight"]
    outputs, inputs, side, _ = kernel.shape
    groups = outputs if inputs == 1 else 1
    layer = nn.Conv2d(inputs * groups, outputs, side, stride, side // 2, groups=groups)
    if norm is None:
        bias = saved[f"{name}.bias"]
    else:
        scale = saved[f"{norm}.weight"] / (saved[f"{norm}.running_var"] + NORM_EPSILON).sqrt()
        kernel = kernel * scale[:, None, None, None]
        bias = saved[f"{norm}.bias"] - saved[f"{norm}.running_mean"] * scale
    layer.load_state_dict({"weight": kernel, "bias": bias})
    return layer


class Excite(nn.Module):
    def __init__(self, saved: Mapping[str, Tensor], name: str) -> None:
        super().__init__()
        self.reduce, self.expand = (_convolution(saved, f"{name}.conv_{part}") for part in ("reduce", "expand"))

    def forward(self, maps: Tensor) -> Tensor:
        return maps * functional.hardsigmoid(self.expand(self.reduce(functional.adaptive_avg_pool2d(maps, 1)).relu()))


class Block(nn.Module):
    def __init__(self, saved: Mapping[str, Tensor], group: int, index: int) -> None:
        super().__init__()
        name, activation = f"blocks.{group}.{index}", nn.ReLU if group < 3 else nn.Hardswish
        stride = 2 if index == 0 and 1 <= group <= 3 else 1
        layers: list[nn.Module] = []
        for number, part in enumerate(("pw", "dw", "pwl") if group else ("dw", "pw"), 1):
            layers += [activation()] if layers else []
            layers += [Excite(saved, f"{name}.se")] if part == "pwl" and group in (2, 4) else []
            layers += [_convolution(saved, f"{name}.conv_{part}", f"{name}.bn{number}", stride if part == "dw" else 1)]
        self.layers, self.residual = nn.Sequential(*layers), index > 0 or group == 0

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.layers(maps) if self.residual else self.layers(maps)


def _shades() -> nn.Conv2d:
    """Random planes through the logarithms of the colours. They are the same in every run."""
    random, layer = torch.Generator().manual_seed(0), nn.Conv2d(3, SHADES, 1)
    normals = torch.randn(SHADES, 3, generator=random) @ torch.tensor(OPPONENTS)
    offsets = 6 * torch.rand(SHADES, generator=random) - 3
    layer.load_state_dict({"weight": normals[..., None, None], "bias": offsets})
    return layer


class MobileNet(nn.Module):
    """RGB (1, H, W, 3) in 0..255 to maps (1, h, w, C): shades at stride 2, then features at 2, 4, 8 and 16.

    Nine colour terms join the first features.
    """

    def __init__(self, saved: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.normalise, self.shades = Normalise(), _shades()
        self.stem = nn.Sequential(_convolution(saved, "conv_stem", "bn1", 2), nn.Hardswish())
        self.groups = nn.ModuleList(
            nn.Sequential(*(Block(saved, group, index) for index in range(count))) for group, count in enumerate(BLOCKS)
        )

    def forward(self, rgb: Tensor) -> tuple[Tensor, ...]:
        pixels = self.normalise(rgb)
        maps = [self.stem(pixels)]
        for group in self.groups:
            maps.append(group(maps[-1]))
        colour = functional.avg_pool2d(pixels, 2)
        crossed = colour * torch.cat([colour[:, 1:], colour[:, :1]], 1)
        light = (functional.avg_pool2d(rgb.permute(0, 3, 1, 2), 2) + BLACK_LEVEL) / 255
        finest = torch.cat([colour, colour * colour, crossed, maps[1]], 1)
        levels = self.shades(light.log()).relu(), finest, maps[2], maps[3], maps[5]
        return tuple(level.permute(0, 2, 3, 1).contiguous() for level in levels)


@torch.no_grad()
def stage(saved: Mapping[str, Tensor]) -> Stage:
    return Stage("student", MobileNet(saved).eval().requires_grad_(False), ((1, *STUDENT_SIZE, 3),), urgent=True)


def load() -> Stage:
    return stage(load_file(weights.fetch(STUDENT) / "model.safetensors"))
