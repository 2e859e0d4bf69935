"""CURVE keys, which encrypt a stream and admit only their holders."""

from pathlib import Path

import zmq
import zmq.auth

from segcast.errors import InputError


def create(folder: Path) -> None:
    """Writes server.key and client.key, which are public, and a .key_secret for each."""
    if any(folder.glob("*.key*")):
        raise InputError(f"{folder} already holds keys, which are left as they are")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in ("server", "client"):
        (folder / f"{name}.key_secret").touch(mode=0o600)
        zmq.auth.create_certificates(folder, name)


def server_options(folder: Path) -> dict[str, object]:
    public, secret = _load(folder / "server.key_secret")
    return {"curve_server": True, "curve_publickey": public, "curve_secretkey": secret}


def client_options(folder: Path) -> dict[str, object]:
    public, secret = _load(folder / "client.key_secret")
    return {"curve_serverkey": _load(folder / "server.key")[0], "curve_publickey": public, "curve_secretkey": secret}


def _load(file: Path) -> tuple[bytes, bytes | None]:
    try:
        public, secret = zmq.auth.load_certificate(file)
    except (OSError, ValueError):
        public, secret = b"", None
    if len(public) != 40 or (file.suffix == ".key_secret" and len(secret or b"") != 40):
        raise InputError(f"{file} is missing or is not a key; `segcast keys` makes them")
    return public, secret
