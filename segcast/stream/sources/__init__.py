"""Opens whatever the user names as a source of frames."""

import re
from dataclasses import replace
from pathlib import Path

from segcast.errors import InputError
from segcast.formats.files import fingerprint
from segcast.formats.images import count_pages
from segcast.formats.kinds import is_dicom
from segcast.formats.volumes import is_volume
from segcast.stream.sources.folder import is_image, open_folder
from segcast.stream.sources.sent import open_sent
from segcast.stream.sources.source import CaptureMode, EndedEarly, Frame, Source
from segcast.stream.sources.stack import open_stack
from segcast.stream.sources.volume import open_volume

__all__ = ["CaptureMode", "EndedEarly", "Frame", "Source", "open_source"]


def open_source(name: str, mode: CaptureMode = CaptureMode(), keys: Path | None = None) -> Source:  # noqa: B008
    from segcast.stream.sources import capture, video  # They need PyAV, which `Live` does without.

    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    if name.startswith("zmq://"):
        return open_sent(name, mode, keys)
    if name.startswith("igtl://"):
        from segcast.stream.igtl import open_igtl

        return open_igtl(name, mode)
    if re.match(r"\w{2,}://", name):
        return video.open_url(name, mode)
    if device := re.fullmatch(r"(v4l2|dshow|avfoundation|lavfi):(.+)", name):
        return capture.open_device(device[1], device[2], mode)
    if name.startswith(("/dev/video", "/dev/v4l/")):
        return capture.open_device("v4l2", name, mode)
    source = open_folder(path, mode) if name and path.is_dir() else _open_file(name, path, mode)
    is_frame = is_image if not path.is_dir() or any(map(is_image, path.iterdir())) else is_dicom
    return replace(source, fingerprint=fingerprint(path, is_frame))


def _open_file(name: str, path: Path, mode: CaptureMode) -> Source:
    from segcast.stream.sources import video

    try:
        with path.open("rb") as file:
            start = file.read(132)
    except OSError as error:
        raise InputError(f"cannot open {name}: {error.strerror}") from None
    if not start:
        raise InputError(f"{name} is empty")
    if is_volume(path):
        return open_volume(path, mode)
    if start[128:] == b"DICM":
        from segcast.stream.sources.dicom import open_dicom

        return open_dicom(path, mode)
    if start.startswith((b"II*", b"MM\0*", b"II+", b"MM\0+")) and (pages := count_pages(path)) > 1:
        return open_stack(path, pages, mode)
    return video.open_file(path, mode)
