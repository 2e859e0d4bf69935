"""Reads each kind of file at its usual length and at ten times that, each in a process of its own."""

import json
import subprocess
import sys
import tempfile
import time
from collections import deque
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pydicom
import SimpleITK
from PIL import Image
from pydicom import examples, uid
from pydicom.encaps import encapsulate

from benchmarks import common
from segcast.formats import coco
from segcast.formats.annotations import read_drawings
from segcast.phantom import Phantom
from segcast.project.drawings import Drawings
from segcast.stream.sources import open_source

USUAL = 100
KINDS = ("video.mp4", "plain.dcm", "jpeg.dcm", "video.dcm", "stack.tif", "volume.nii.gz", "masks.json")


def write(file: Path, count: int) -> None:
    rgb, labels = Phantom().frame(0)
    if file.suffix == ".dcm":
        dataset = pydicom.dcmread(examples.get_path("rgb_color"))
        dataset.update({"Rows": 480, "Columns": 640, "NumberOfFrames": count, "PlanarConfiguration": 0})
        if file.stem == "plain":
            dataset.PixelData = rgb.tobytes() * count
        else:
            video = file.stem == "video" and common.write_video(file.with_suffix(".mp4"), [rgb] * count).read_bytes()
            parts = [video] if video else [cv2.imencode(".jpg", rgb)[1].tobytes()] * count
            dataset.update(
                {"PixelData": encapsulate(parts, has_bot=False), "PhotometricInterpretation": "YBR_FULL_422"}
            )
            dataset.file_meta.TransferSyntaxUID = uid.MPEG4HP41 if video else uid.JPEGBaseline8Bit
            dataset["PixelData"].is_undefined_length = True
        dataset.save_as(file)
    elif file.suffix == ".tif":
        page = Image.fromarray(rgb[..., 0])
        page.save(file, save_all=True, append_images=[page] * (count - 1))
    elif file.suffix == ".gz":
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(np.stack([labels] * count)), file)
    elif file.suffix == ".json":
        one = Drawings.of([(0, labels)])
        coco.write_drawings(file, replace(one, frames=dict.fromkeys(range(count), one.frames[0])))
    else:
        common.write_video(file, [rgb] * count)


def read(file: Path) -> None:
    started = time.perf_counter()
    read_drawings(file) if file.suffix == ".json" else deque(open_source(str(file)).frames(0), 0)
    peak_kb = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(json.dumps([time.perf_counter() - started, peak_kb]))


def main() -> None:
    for kind in KINDS:
        figures = []
        for count in (USUAL, 10 * USUAL):
            with tempfile.TemporaryDirectory() as folder:
                write(file := Path(folder, kind), count)
                figures.append(json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.files", file])))
        time_ratio, memory_ratio = np.divide(figures[1], figures[0])
        print(f"{kind}: {time_ratio:.1f} times the time, {memory_ratio:.2f} times the memory", flush=True)


if __name__ == "__main__":
    read(Path(sys.argv[1])) if sys.argv[1:] else main()
