"""Serves the page on loopback, to whoever has this run's token."""

import secrets
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import msgspec

from segcast.errors import InputError
from segcast.viewer.relay import Relay
from segcast.wire import Control, requests
from segcast.wire.address import Address

STATIC = Path(__file__).parent / "static"
TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
LONG_POLL_S = 0.3
"""A page's request for an update is answered after this long even if there is none, so it can show a silent feed."""


class Viewer(ThreadingHTTPServer):
    def __init__(self, address: Address) -> None:
        self.relay, self.control = Relay(address), Control(address.endpoint, keys=address.keys, timeout_s=10)
        super().__init__(("127.0.0.1", 0), Handler)
        self.token = secrets.token_urlsafe(24)
        self.hosts = {f"{name}:{self.server_port}" for name in ("127.0.0.1", "localhost")}
        self.url = f"http://127.0.0.1:{self.server_port}/{self.token}/"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, name="viewer", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
        self.relay.close()


class Handler(BaseHTTPRequestHandler):
    server: Viewer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # A page was closed.
            super().handle()

    def do_GET(self) -> None:
        if (name := self._authorise()) is None:
            return
        files = {file.name: file for file in STATIC.iterdir() if file.suffix in TYPES}
        if name.startswith("after/") and name[6:].isdecimal():
            self._reply(msgspec.json.encode(self.server.relay.after(int(name[6:]), LONG_POLL_S)))
        elif name == "overlay.mjpeg":
            self._stream()
        elif file := files.get(name or "index.html"):
            self._reply(file.read_bytes(), f"{TYPES[file.suffix]}; charset=utf-8")
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        if (name := self._authorise()) is None:
            return
        length = self.headers.get("Content-Length", "")
        if name != "control" or not length.isdecimal() or int(length) > requests.MAX_BYTES:
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE if name == "control" else HTTPStatus.NOT_FOUND)
            return
        try:
            request = msgspec.json.decode(self.rfile.read(int(length)), type=requests.AnyRequest)
            reply = self.server.control.send(request)
        except msgspec.DecodeError as error:
            reply = requests.Reply(error=requests.fault(error))
        except TimeoutError:
            reply = requests.Reply(error="segcast did not answer; check that it is still running")
        except InputError as error:
            reply = requests.Reply(error=str(error))
        self._reply(msgspec.json.encode(reply))

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing is logged, since every path holds the token."""

    def _authorise(self) -> str | None:
        """The path after the token. The Host check stops DNS rebinding, and the Origin check other sites' scripts."""
        token, slash, name = self.path.lstrip("/").partition("/")
        host = self.headers.get("Host")
        local = host in self.server.hosts and self.headers.get("Origin", f"http://{host}") == f"http://{host}"
        if local and slash and secrets.compare_digest(token.encode(), self.server.token.encode()):
            return name
        self.send_error(HTTPStatus.FORBIDDEN, explain="Open the whole address that segcast printed")
        return None

    def _reply(self, body: bytes, kind: str = "application/json") -> None:
        self._begin({"Content-Type": kind, "Content-Length": str(len(body))})
        self.wfile.write(body)

    def _stream(self) -> None:
        from segcast.viewer import mjpeg  # The page needs no OpenCV.

        self._begin({"Content-Type": mjpeg.CONTENT_TYPE, "Connection": "close"})
        for part in takewhile(lambda _: not self.server.relay.closed, mjpeg.parts(self.server.relay)):
            self.wfile.write(part)

    def _begin(self, headers: dict[str, str]) -> None:
        self.send_response(HTTPStatus.OK)
        for key, value in (HEADERS | headers).items():
            self.send_header(key, value)
        self.end_headers()
