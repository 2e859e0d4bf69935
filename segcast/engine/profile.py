"""All that scene mode has learnt from its references, and the file that keeps it."""

import hashlib
from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional

from segcast.engine.cycle import CycleSelect, votes
from segcast.engine.dense import LINEAR, DenseHead, Examples, Shape
from segcast.errors import InputError

VERSION = 2
NEAREST = 3
"""A picture is compared with this many references, so that more of them do not slow it."""


class Header(msgspec.Struct, frozen=True):
    backbone: str
    """The backbone's name and revision, or its file's checksum."""
    names: dict[int, str]
    """The classes, by id."""
    references: tuple[int, int, int, int]
    """The shape of the references' features."""
    scales: int
    cycle_penalty: float
    head: Shape = LINEAR
    """Migration: version 1 has a linear head, and keeps no examples."""
    examples: int = 0


class Profile(nn.Module):
    references: Tensor
    shares: Tensor
    thresholds: Tensor
    familiarity: Tensor
    cells: Tensor
    targets: Tensor

    def __init__(self, header: Header) -> None:
        super().__init__()
        self.header, self.ids = header, list(header.names)
        (count, channels, *grid), classes = header.references, len(header.names)
        self.dense = DenseHead(channels, classes, header.head)
        self.cycle = CycleSelect(channels, classes, header.scales, header.cycle_penalty)
        self.mask_weights = nn.Parameter(torch.zeros(classes, 3))
        self.register_buffer("references", torch.zeros(header.references))
        self.register_buffer("shares", torch.zeros(count, classes, *grid))
        self.register_buffer("thresholds", torch.zeros(classes))
        self.register_buffer("familiarity", torch.ones(()))
        if count := header.examples:
            self.keep(Examples(torch.zeros(count, self.dense.width, dtype=torch.half), torch.zeros(count, 1 + classes)))

    def keep(self, examples: Examples) -> None:
        """A sample of what the head has learnt from, so that it can learn more with no need of those pictures."""
        self.header = msgspec.structs.replace(self.header, examples=len(examples.cells))
        self.register_buffer("cells", examples.cells)
        self.register_buffer("targets", examples.targets)

    @torch.no_grad()
    def take_matching(self, other: "Profile") -> None:
        """Takes over what CycleSAM's two stages have fitted for another's classes."""
        rows = [self.ids.index(label) for label in other.ids]
        self.cycle.laterals.load_state_dict(other.cycle.laterals.state_dict())
        for name in ("map_projectors", "target_projectors", "scale_weights"):
            getattr(self.cycle, name)[:, rows] = getattr(other.cycle, name)
        self.thresholds[rows], self.mask_weights[rows] = other.thresholds, other.mask_weights
        self.familiarity = other.familiarity

    def check_learns(self) -> None:
        if not self.header.examples:
            raise InputError("this profile is of version 1, which cannot learn more; fit it again from its pictures")

    def deepest(self, features: Tensor) -> Tensor:
        """The level of the backbone's features that the references are kept and matched by."""
        return features[:, -self.references.shape[1] :]

    def match(self, features: Tensor) -> tuple[Tensor, list[Tensor]]:
        return self.cycle(self.deepest(features), self.references, self.shares)

    def compare(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """With the nearest references: their votes (1 + K, h, w), and the resemblance (h, w).

        That is each cell's best cosine with any of their cells, relative to that of a typical augmented view.
        """
        cells, grid = functional.normalize(self.deepest(features), dim=1)[0].flatten(1), features.shape[2:]
        nearest = (functional.normalize(self.references.mean((2, 3))) @ cells.mean(1)).argsort()[-NEAREST:]
        cosines = cells.T @ functional.normalize(self.references[nearest], dim=1).flatten(2)
        voted = votes(cosines, self.shares[nearest].flatten(2))
        return voted.unflatten(1, grid), cosines.amax((0, 2)).reshape(grid) / self.familiarity

    def to_bytes(self) -> bytes:
        tensors = {key: tensor.cpu().contiguous() for key, tensor in self.state_dict().items()}
        header = msgspec.json.encode(self.header).decode()
        return save(tensors, {"segcast_profile": str(VERSION), "header": header, "sha256": _checksum(header, tensors)})

    @classmethod
    def load(cls, file: Path) -> "Profile":
        try:
            with safe_open(file, "pt") as saved:
                meta, tensors = saved.metadata() or {}, {key: saved.get_tensor(key).clone() for key in saved.keys()}  # noqa: SIM118
        except OSError:
            raise InputError(f"cannot read the profile {file}") from None
        except SafetensorError:
            raise InputError(f"{file} is damaged, or is not a segcast profile") from None
        if "segcast_profile" not in meta:
            raise InputError(f"{file} is not a segcast profile")
        if meta["segcast_profile"] not in map(str, range(1, VERSION + 1)):
            raise InputError(
                f"{file} is a profile of version {meta['segcast_profile']}; this segcast reads up to {VERSION}"
            )
        if meta.get("sha256") != _checksum(meta.get("header", ""), tensors):
            raise InputError(f"{file} is damaged: its checksum does not match")
        profile = cls(msgspec.json.decode(meta["header"], type=Header))
        profile.load_state_dict(tensors)
        return profile.requires_grad_(False)


def _checksum(header: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for key in sorted(tensors):
        digest.update(key.encode() + tensors[key].numpy().tobytes())
    return digest.hexdigest()
