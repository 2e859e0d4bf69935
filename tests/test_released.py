"""What 0.1.0 stored opens whole."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from segcast import Segmenter
from segcast.formats import table
from segcast.formats.annotations import read_drawings
from segcast.stream.sources import open_source
from segcast.study.exchange import export_clip, measure_masks
from tests.helpers import overlap, played, rows_of


@pytest.fixture
def run(shared, tmp_path):
    return shutil.copytree(shared / "released/0.1.0/run", tmp_path / "run", copy_function=shutil.copyfile)


def measured(run):
    (file := run.parent / "again.csv").unlink(missing_ok=True)
    measure_masks(run, None, file, None)
    return rows_of(file)


@pytest.mark.parametrize("killed", [False, True])
def test_an_output_folder_is_measured_as_it_was(run, killed):
    if killed:
        (run / "masks.json").unlink()
    stored = rows_of(run / "measurements.csv")
    assert [{key: row[key] for key in stored[0]} for row in measured(run)] == stored


def test_it_is_exported_and_replayed(run, tmp_path, segmenter):
    export_clip(str(run / "feed.mkv"), run, tmp_path / "out", None)
    masks = [np.asarray(Image.open(file)) for file in sorted(run.glob("masks/*.png"))]
    for file in (run / "masks.json", tmp_path / "out/masks.json", tmp_path / "out/clip.seg.nrrd"):
        assert np.array_equal([read_drawings(file).image(position) for position in range(6)], masks)
    assert read_drawings(tmp_path / "out/masks.json").frames == read_drawings(run / "masks.json").frames
    results = played(open_source(str(run / "feed.mkv")), segmenter, drawings=read_drawings(run / "masks/000000.png"))
    assert overlap(results[5], masks[5]) > 0.95


def test_each_frames_own_spacing_and_name_are_recovered_from_the_table(run):
    rows = rows_of(run / "measurements.csv")
    for key, times in (("area", 4), ("centroid_x", 2), ("centroid_y", 2)):
        rows[0][key] = times * float(rows[0][key])
    for row in rows[:2]:
        row["name"] = "'=first"
    (run / "measurements.csv").write_bytes(table.encoded([rows[0], *(row.values() for row in rows[:2] + rows[3:])]))
    found = [(row["name"], row["serial"], float(row["area"])) for row in measured(run)]
    assert found[:2] == [("'=first", "1", 242.72), ("'=first", "1", 60.68)] and found[-1] == ("object 1", "256", 60.68)


def test_a_profile_finds_its_class(shared, run):
    scene = Segmenter("surgery", shared / "released/0.1.0/profile.toml")
    scene.use(shared / "released/0.1.0/profile.safetensors")
    result = scene.step(next(open_source(str(run / "feed.mkv")).frames(0)).rgb)
    assert overlap(result, np.asarray(Image.open(run / "masks/000000.png"))) > 0.8
    assert result.objects[0].name == json.loads((run / "summary.json").read_text())["objects"]["1"]
