"""What the benchmarks share: clips, the scorer, and videos made for a measurement."""

import json
import subprocess
import sys
from collections.abc import Container, Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from segcast import Result
from segcast.formats import table
from segcast.formats.label_images import png_of
from segcast.stream.sources import open_source

PRESETS = {
    **dict.fromkeys(("echo", "echonet", "carotid", "nerve"), "ultrasound"),
    **dict.fromkeys(("polyp", "cholec", "surgery", "davis"), "endoscope"),
}
SUITES = [name for name in PRESETS if name != "echonet"]
"""`benchmarks.readings` scores the other."""


def clips(suite: Path) -> list[Path]:
    return sorted(masks.parent for masks in suite.glob("*/masks"))


def load(clip: Path) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """A clip's frames and its true masks."""
    frames = [frame.rgb for frame in open_source(str(clip / "video.mp4")).frames(0)]
    return frames, [np.array(Image.open(file)) for file in sorted(clip.glob("masks/*.png"))]


def fps(clip: Path) -> float:
    return open_source(str(clip / "video.mp4")).fps


def labelled(clip: Path) -> list[int]:
    """The frames that have a true mask."""
    return sorted(int(file.stem) for file in clip.glob("masks/*.png"))


def save(labels: np.ndarray, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(png_of(labels))


def write(results: Iterable[Result], scored: Container[int], folder: Path) -> None:
    """As much of an output folder as the scorer reads."""
    rows = []
    for result in results:
        if result.frame in scored:
            save(result.labels, folder / "masks" / f"{result.frame:06d}.png")
            rows += table.rows_of(result)
    table.append(folder / "measurements.csv", table.COLUMNS, rows)


def score(suite: Path, predictions: Path, data: Path | None = None) -> dict:
    """By the score.py that lies beside the data folder, which by default is the one that holds the suite."""
    command = [sys.executable, str((data or suite.parent).parent / "score.py"), str(suite), str(predictions)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def write_video(file: Path, frames: Iterable[np.ndarray], fps: int = 30, codec: str = "libx264") -> Path:
    import av  # `benchmarks.gpu` runs without it.

    with av.open(str(file), "w") as container:
        stream = container.add_stream(codec, fps, options={"crf": "18", "preset": "veryfast"})
        for rgb in frames:
            if not stream.codec_context.is_open:
                stream.codec_context.height, stream.codec_context.width = rgb.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        container.mux(stream.encode())
    return file


def noisy(rgb: np.ndarray, random: np.random.Generator, sigma: float = 5) -> np.ndarray:
    return np.clip(rgb + sigma * random.standard_normal((*rgb.shape[:2], 1), np.float32), 0, 255).astype(np.uint8)


def there_and_back(count: int) -> list[int]:
    """The frame numbers of one pass forward and back, which loops with no seam."""
    return [*range(count), *range(count - 2, 0, -1)]
