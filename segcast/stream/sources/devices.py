"""Lists capture devices and their modes, by asking FFmpeg's drivers and reading what they log."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import av
import av.logging

DRIVER = {"win32": "dshow", "darwin": "avfoundation"}.get(sys.platform, "v4l2")


@dataclass(frozen=True)
class Device:
    source: str
    """What to give `segcast run`."""
    name: str
    modes: list[str]


def list_devices(driver: str = DRIVER) -> list[Device]:
    if driver == "v4l2":
        nodes = sorted(Path("/sys/class/video4linux").glob("video*"))
        found = [(f"/dev/{node.name}", (node / "name").read_text().strip()) for node in nodes]
    else:
        found = parse_devices(driver, _query(driver, "dummy" if driver == "dshow" else "", list_devices="true"))
    # AVFoundation lists its modes only when it is asked for one that it lacks.
    query = {"v4l2": {"list_formats": "all"}, "dshow": {"list_options": "true"}}.get(driver, {"video_size": "1x1"})
    return [
        Device(
            f"{driver}:{key}", name, parse_modes(_query(driver, f"video={key}" if driver == "dshow" else key, **query))
        )
        for key, name in found
    ]


def parse_devices(driver: str, text: str) -> list[tuple[str, str]]:
    if driver == "dshow":
        return [(name, name) for name in re.findall(r'"(.+)" \([^)]*video', text)]
    return re.findall(r"^\[(\d+)\] (.+)$", text.partition("audio devices")[0], re.MULTILINE)


def parse_modes(text: str) -> list[str]:
    v4l2 = re.findall(r"^(?:Raw|Compressed)\s*:\s*(\w+) :.*: *([\d{].*?)\s*$", text, re.MULTILINE)
    dshow = re.findall(r"(?:pixel_format|vcodec)=(\w+).*max s=(\d+x\d+) fps=([\d.]+)", text)
    avfoundation = re.findall(r"(\d+x\d+)@\[[\d.]+ ([\d.]+)\]fps", text)
    modes = [f"{pixels}: {sizes}" for pixels, sizes in v4l2 if pixels != "Unsupported"]
    modes += [f"{pixels}: {size} up to {float(fps):g} fps" for pixels, size, fps in dshow]
    return list(dict.fromkeys(modes + [f"{size} up to {float(fps):g} fps" for size, fps in avfoundation]))


@contextmanager
def capture_log(level: int) -> Iterator[list[tuple[int, str, str]]]:
    """Collects FFmpeg's log during the block, since that is where a driver lists its modes and explains refusals."""
    before = av.logging.get_level()
    av.logging.set_level(level)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as lines:
            yield lines
    finally:
        av.logging.set_level(before)


def _query(driver: str, target: str, **options: str) -> str:
    """Opens a driver with an option that makes it log a list and then fail, and returns the log."""
    with capture_log(av.logging.INFO) as lines, suppress(av.FFmpegError):
        av.open(target, mode="r", format=driver, options=options).close()
    return "".join(text for _, _, text in lines)
