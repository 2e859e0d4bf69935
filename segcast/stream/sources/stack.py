"""A TIFF of several pages."""

from collections.abc import Iterator
from pathlib import Path

from segcast.formats.images import BitDepth, pages_of, rgb_of
from segcast.stream.sources.source import DEFAULT_FPS, CaptureMode, Frame, Source


def open_stack(path: Path, count: int, mode: CaptureMode) -> Source:
    depth = BitDepth()

    def frames(start: int) -> Iterator[Frame]:
        for position, page in enumerate(pages_of(path, start), start):
            yield Frame(rgb_of(page, depth), position / mode.fps if mode.fps else None)

    return Source(str(path), frames, count=count, fps=mode.fps or DEFAULT_FPS)
