"""Where a stream lives: masks at the endpoint, pictures on the next port, control on the one after."""

import re
from dataclasses import dataclass
from pathlib import Path

from segcast.errors import InputError

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5555"
DEFAULT_STREAM = "main"


@dataclass(frozen=True)
class Address:
    endpoint: str = DEFAULT_ENDPOINT
    stream: str = DEFAULT_STREAM
    keys: Path | None = None

    def __post_init__(self) -> None:
        tcp = re.fullmatch(r"tcp://[^\s/]+:(\d{1,5})", self.endpoint)
        if not (0 < int(tcp[1]) <= 65533 if tcp else re.fullmatch(r"ipc://.+", self.endpoint)):
            raise InputError(f"endpoint {self.endpoint!r} should look like {DEFAULT_ENDPOINT} (ports 1 to 65533)")
        if not re.fullmatch(r"\S{1,64}", self.stream):
            raise InputError(f"stream name {self.stream!r} must be 1 to 64 characters with no space")

    @property
    def is_local(self) -> bool:
        return bool(re.fullmatch(r"ipc://.*|tcp://127(\.\d+){3}:\d+", self.masks))

    @property
    def masks(self) -> str:
        return self.endpoint.replace("tcp://localhost:", "tcp://127.0.0.1:")

    @property
    def pictures(self) -> str:
        return self._after(1)

    @property
    def control(self) -> str:
        return self._after(2)

    @property
    def ports(self) -> list[str]:
        return [endpoint.rpartition(":")[2] for endpoint in (self.masks, self.pictures, self.control)]

    def topic(self, kind: str) -> bytes:
        return f"{kind}/{self.stream} ".encode()

    def _after(self, ports: int) -> str:
        if self.endpoint.startswith("ipc://"):
            return f"{self.endpoint}.{ports}"
        host, _, port = self.masks.rpartition(":")
        return f"{host}:{int(port) + ports}"
