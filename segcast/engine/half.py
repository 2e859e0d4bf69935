"""Half precision, with every normalisation kept in float32, where half would overflow."""

import copy

from torch import Tensor, nn

from segcast.engine.stage import Stage

NORMS = (nn.LayerNorm, nn.BatchNorm2d)


class InFloat(nn.Module):
    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, values: Tensor) -> Tensor:
        return self.norm(values.float()).to(values.dtype)


class InHalf(nn.Module):
    """Runs a copy of a module in half precision. It takes and returns float32."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = copy.deepcopy(module).half()
        for name, norm in module.named_modules():
            if isinstance(norm, NORMS):
                self.module.set_submodule(name, InFloat(copy.deepcopy(norm)))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(output.float() for output in self.module(*(tensor.half() for tensor in inputs)))


def for_gpu(stage: Stage) -> nn.Module:
    """A copy of the stage's module. Light stages stay in float32: they would gain no speed, and set the outline."""
    return (InHalf(stage.module) if stage.heavy else copy.deepcopy(stage.module)).eval()
