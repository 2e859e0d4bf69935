"""Opens the viewer beside a run."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from segcast.wire.address import Address


@contextmanager
def viewer_process(address: Address) -> Iterator[None]:
    """Runs the viewer in a process of its own, which ends with this one however that ends."""
    endpoint = address.endpoint.replace("://*:", "://127.0.0.1:").replace("://0.0.0.0:", "://127.0.0.1:")
    keys = [f"--keys={address.keys}"] if address.keys else []
    arguments = ["view", endpoint, f"--stream={address.stream}", "--attached", *keys]
    with subprocess.Popen([sys.executable, "-m", "segcast", *arguments], stdin=subprocess.PIPE) as process:
        try:
            yield
        finally:
            process.kill()
