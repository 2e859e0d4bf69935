"""A training set as its loaders read it, with no patient's name in it and none on both sides."""

import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks import common
from segcast.phantom import Phantom
from segcast.study.training import export_set

Y, X = np.mgrid[:480, :640]
SECTOR = (abs(np.arctan2(X - 320, Y - 50)) < 0.65) & (np.hypot(X - 320, Y - 50) < 410)
PHANTOM = Phantom((480, 640))


def screen(at):
    rgb = PHANTOM.frame(3 * at)[0] * SECTOR[..., None]
    rgb[:36] = 40, 60, 120
    cv2.putText(rgb, "DOE, JANE 1961-04-02", (180, 26), 0, 0.7, (255, 255, 255), 2)
    for line, text in enumerate(("ID 4711", "MI 1.2", f"12:00:0{at}")):
        cv2.putText(rgb, text, (10, 70 + 18 * line), 0, 0.55, (255, 255, 255), 2)
    return rgb


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marked")
    common.write_video(folder / "1.2.826.mp4", map(screen, range(8)))
    common.save(
        np.uint8(7 * (PHANTOM.frame(0)[1] > 0) * SECTOR + 3 * (np.hypot(X - 320, Y - 400) < 20)), folder / "a.png"
    )
    return folder


def test_a_clip_has_a_name_with_no_dot_ids_from_one_and_blank_margins(marked, tmp_path):
    for margins in (False, True):
        export_set(str(marked / "1.2.826.mp4"), marked / "a.png", out := tmp_path / str(margins), margins=margins)
        (name,) = (out / "ImageSets/2017/train.txt").read_text().split()
        assert name == "1_2_826" and np.unique(Image.open(out / f"Annotations/480p/{name}/00000.png")).tolist() == [
            0,
            1,
            2,
        ]
        rgb, near = np.array(Image.open(out / f"JPEGImages/480p/{name}/00000.jpg"), int), np.ones((13, 13))
        assert (rgb[cv2.dilate(np.uint8(SECTOR), near) == 0].max() < 12) != margins
        assert abs(rgb - screen(0))[cv2.erode(np.uint8(SECTOR), near) > 0].mean() < 5


@pytest.mark.parametrize("column", ["Patient ID", "site"])
def test_a_patients_clips_stay_on_one_side(clip, fake, tmp_path, monkeypatch, caplog, column):
    from segcast.study import batch, jobs, manifest

    for number in range(6):
        shutil.copy(clip / "video.mp4", tmp_path / f"{number}.mp4")
    rows = "".join(f"{number}.mp4,{clip / 'mask.png'},{'Pp'[number % 2]}{number % 3}\n" for number in range(6))
    (table := tmp_path / "all.csv").write_text(f"source,annotation,{column}\n{rows}")
    monkeypatch.setattr(jobs, "models_for", lambda *_: fake.models)
    list(batch.run_batch(manifest.read_manifest(table), jobs.Job(fake.settings, tmp_path / "results")))
    export_set(str(table), tmp_path / "results", out := tmp_path / "set")
    train, val = ((out / f"ImageSets/2017/{side}.txt").read_text().split() for side in ("train", "val"))
    assert sorted(train + val) == [*"012345"]
    assert {i["video"] for i in json.loads((out / "coco.json").read_text())["images"] if i["split"] == "val"} == {*val}
    assert (not val and "a `patient`" in caplog.text) if column == "site" else int(val[1]) - int(val[0]) == 3
