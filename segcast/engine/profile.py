"""All that scene mode has learnt from its references, and the file that keeps it."""

import hashlib
from pathlib import Path

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional

from segcast.engine.cycle import CycleSelect
from segcast.engine.dense import DenseHead
from segcast.errors import InputError

VERSION = 1


class Header(msgspec.Struct, frozen=True):
    backbone: str
    """The backbone's name and revision, or its file's checksum."""
    names: dict[int, str]
    """The classes, by id."""
    references: tuple[int, int, int, int]
    """The shape of the references' features."""
    scales: int
    cycle_penalty: float


class Profile(nn.Module):
    references: Tensor
    shares: Tensor
    thresholds: Tensor
    familiarity: Tensor

    def __init__(self, header: Header) -> None:
        super().__init__()
        self.header, self.ids = header, list(header.names)
        (count, channels, *grid), classes = header.references, len(header.names)
        self.dense = DenseHead(channels, classes)
        self.cycle = CycleSelect(channels, classes, header.scales, header.cycle_penalty)
        self.mask_weights = nn.Parameter(torch.zeros(classes, 3))
        self.register_buffer("references", torch.zeros(header.references))
        self.register_buffer("shares", torch.zeros(count, classes, *grid))
        self.register_buffer("thresholds", torch.zeros(classes))
        self.register_buffer("familiarity", torch.ones(()))

    def match(self, features: Tensor) -> tuple[Tensor, list[Tensor]]:
        return self.cycle(features, self.references, self.shares)

    def resemblance(self, features: Tensor) -> Tensor:
        """(h, w): each cell's best cosine with any reference cell, relative to that of a typical augmented view."""
        references = functional.normalize(self.references, dim=1).movedim(1, 3).flatten(0, 2)
        best = (references @ functional.normalize(features, dim=1)[0].flatten(1)).amax(0)
        return best.reshape(features.shape[2:]) / self.familiarity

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
        if meta["segcast_profile"] != str(VERSION):
            raise InputError(f"{file} is a profile of version {meta['segcast_profile']}; this segcast reads {VERSION}")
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
