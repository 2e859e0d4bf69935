"""OpenIGTLink: images in from PLUS or Slicer, and masks out. Only pyigtl's message classes are used, since its
sockets block while no client is connected and do not notice a clean close."""

import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import zmq

from segcast import limits
from segcast.errors import InputError
from segcast.stream.sources.source import DEFAULT_FPS, CaptureMode, Frame, Source, as_rgb, plausible, spacing_of
from segcast.wire import Result, Spacing
from segcast.wire.sockets import listening

DEFAULT_PORT, IMAGE_NAME, MASK_NAME = 18944, "Image_Image", "Prediction"
"""SlicerIGT's conventions."""
HEADER_BYTES, MAX_BODY_BYTES = 58, 8 * limits.MAX_SIDE_PX**2
TIMEOUT_S = 3.0
"""The connection is given up if it cannot be made in this long, or brings no wanted image for this long."""
GREETING_S = 0.3
"""PLUS sends metadata only once it has read a message of version 2. Images without are passed over for this long."""
PLACEHOLDER_MM = 0.2
"""An unrotated image with this spacing has none: it is the default in PLUS's configuration for frame grabbers."""


def _pyigtl() -> ModuleType:
    try:
        import anycrc
        import pyigtl
    except ImportError:
        raise InputError("OpenIGTLink needs pyigtl and anycrc, which come with segcast's `igtl` extra") from None
    pyigtl.messages.CRC64 = anycrc.Model("CRC64-ECMA-182").calc  # Its own is pure Python where there was no compiler.
    return pyigtl


def open_igtl(url: str, mode: CaptureMode) -> Source:
    """igtl://host[:port][/device name]"""
    pyigtl, parts = _pyigtl(), urlsplit(url)
    name = unquote(parts.path.strip("/"))
    try:
        address = parts.hostname or "127.0.0.1", parts.port or DEFAULT_PORT
    except ValueError:
        raise InputError(f"an OpenIGTLink source looks like igtl://host:{DEFAULT_PORT}/{IMAGE_NAME}") from None
    label = f"igtl://{address[0]}:{address[1]}"

    def frames(_: int) -> Iterator[Frame]:
        seen: set[str] = set()
        wanted = name
        heard_at = time.monotonic()
        try:
            with socket.create_connection(address, TIMEOUT_S) as connection, connection.makefile("rb") as stream:
                connection.sendall(_greeting(pyigtl))
                greeted_at = time.monotonic()
                while (
                    time.monotonic() - heard_at < TIMEOUT_S and len(start := stream.read(HEADER_BYTES)) == HEADER_BYTES
                ):
                    header = pyigtl.MessageBase.parse_header(start)
                    if header["body_size"] > MAX_BODY_BYTES:
                        raise ValueError("a message is too large")
                    body = stream.read(header["body_size"])
                    if header["message_type"] == "IMAGE" and len(body) == header["body_size"]:
                        wanted = wanted or _choose_image(header["device_name"], seen)
                        seen.add(header["device_name"])
                        early = header["header_version"] < 2 and time.monotonic() - greeted_at < GREETING_S
                        if header["device_name"] == wanted and not early:
                            message = pyigtl.ImageMessage()
                            message.unpack(header, body)
                            yield _frame(message)
                            heard_at = time.monotonic()
        except TimeoutError:
            pass
        except InputError as error:
            raise InputError(f"{label}: {error}") from None
        except OSError as error:
            raise InputError(f"cannot open {label}: {error.strerror}") from None
        except Exception as error:  # pyigtl raises whatever its parsing trips on.
            raise InputError(f"{label} sent no OpenIGTLink image that segcast can use: {error}") from None
        if name and name not in seen:
            names = ", ".join(sorted(seen)) or "none"
            raise InputError(f"{label} sends no image named {name}; the names seen are: {names}")
        if not wanted:
            raise InputError(f"{label} sends no images")

    return Source(label, frames, live=True, fps=mode.fps or DEFAULT_FPS)


def _greeting(pyigtl: ModuleType) -> bytes:
    """A request for the server's status, which changes nothing there."""

    class GetStatus(pyigtl.MessageBase):  # type: ignore[name-defined]
        def _pack_content(self) -> bytes:
            return b""

    message = GetStatus()
    message._message_type, message.header_version = "GET_STATUS", 2
    return message.pack()


def _choose_image(name: str, seen: set[str]) -> str:
    """The image to use if the address names none: `IMAGE_NAME`, or else the only one, once it has come twice."""
    if name in seen and len(seen) > 1:
        raise InputError(f"it sends the images {', '.join(sorted(seen))}; add one to the address, as in /{name}")
    return name if name == IMAGE_NAME or name in seen else ""


def _spacing(message: Any) -> Spacing | None:
    if microns := message.metadata.get("micronsPerPixel"):  # Clarius, through PLUS.
        return spacing_of(float(microns) / 1000, float(microns) / 1000, "Clarius")
    axes = message.ijk_to_world_matrix[:3, :2]
    if np.allclose(abs(axes), PLACEHOLDER_MM * np.eye(3, 2), atol=1e-6):
        return None
    x_mm, y_mm = np.linalg.norm(axes, axis=0).round(6).tolist()
    return spacing_of(x_mm, y_mm, "OpenIGTLink")


def _frame(message: Any) -> Frame:
    if len(message.image) != 1:
        raise ValueError(f"it has {len(message.image)} slices")
    pixels, matrix = message.image[0], message.ijk_to_world_matrix
    limits.check_size(pixels.shape[0], pixels.shape[1])
    rgb = as_rgb(pixels) if pixels.dtype == np.uint8 else as_rgb(pixels, float(pixels.min()), float(pixels.max()))
    geometry = {
        "ijk_to_world_matrix": matrix,
        "world_coordinate_system": message.world_coordinate_system,
        "timestamp": message.timestamp,
    }
    return Frame(rgb.copy(), message.timestamp, spacing=plausible(_spacing(message), rgb.shape), geometry=geometry)


class MaskServer:
    """Serves label images to any number of clients. One that does not read loses images, and holds nothing up."""

    def __init__(self, context: zmq.Context, host: str, port: int) -> None:
        self._pyigtl = _pyigtl()
        self._socket = listening(context, zmq.STREAM, f"tcp://{host}:{port}", None, sndhwm=2, rcvhwm=16)
        self._clients: set[bytes] = set()

    def send(self, result: Result, frame: Frame) -> None:
        """The image has the geometry and the timestamp of the frame that it belongs to."""
        for _ in range(64):
            if not self._socket.poll(0):
                break
            client, data = self._socket.recv_multipart()
            if not data:  # An empty message marks both a connection and its end.
                self._clients ^= {client}
        if not self._clients:
            return
        scale = (result.spacing.x_mm, result.spacing.y_mm) if result.spacing else (1, 1)
        geometry = frame.geometry or {"ijk_to_world_matrix": np.diag([*scale, 1, 1]), "timestamp": result.captured_at}
        data = self._pyigtl.ImageMessage(result.labels[None], device_name=MASK_NAME, **geometry).pack()
        for client in self._clients:
            with suppress(zmq.ZMQError):
                self._socket.send_multipart([client, data], zmq.NOBLOCK)
