"""What each release stored opens whole."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from segcast import Control, Segmenter, configs
from segcast.formats import table
from segcast.formats.annotations import read_drawings
from segcast.stream.sources import open_source
from segcast.study import annotating, batch, jobs
from segcast.study.exchange import export_clip
from segcast.study.manifest import read_folder
from segcast.study.measuring import measure_masks
from segcast.study.training import export_set
from segcast.wire import requests
from tests.helpers import idle, on_screen, overlap, played, rows_of, viewing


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


@pytest.fixture
def second(shared, tmp_path):
    """What 0.2.0 stored: a clip with its drawings, a review of it, and a batch."""
    return shutil.copytree(shared / "released/c6b4d97", tmp_path / "second", copy_function=shutil.copyfile)


@pytest.mark.parametrize("folder", ["review", "batch/clips/discs"])
def test_a_folder_with_a_journal_is_measured_and_exported_as_it_was(second, folder):
    stored, clip = rows_of(second / folder / "measurements.csv"), str(second / "clips/discs.mkv")
    again = measured(second / folder)
    assert [{key: row[key] for key in stored[0]} for row in again] == stored
    assert {(row["drawn"], row["origin"]) for row in again} == {("1", "drawn"), ("0", "tracked")}
    export_clip(clip, second / folder, second / "slicer", None)
    assert read_drawings(second / "slicer/masks.json").frames == read_drawings(second / folder / "masks.json").frames
    assert export_set(clip, second / folder, second / "set") == {"drawn": 0, "tracked": 12}


def test_a_review_opens_again_with_its_masks_timeline_and_scale(second, fake, endpoint):
    out, control = second / "review", Control(endpoint)
    stored, masks = rows_of(out / "measurements.csv"), read_drawings(out / "masks.json").frames
    for _ in range(2):
        with viewing(second / "clips/discs.mkv", fake, endpoint, out):
            control.send(requests.Track(0))
            idle(control)
            lanes = control.send(requests.Timeline()).lanes
            assert [(lane.name, lane.drawn) for lane in lanes] == [
                ("upper disc", (0,)),
                ("lower disc", (5,)),
                ("path", (5,)),
            ]
            assert all(all(lane.confidence) for lane in lanes)
            shown = on_screen(control, 9)
            assert [found.mask for found in shown.objects] == [drawing.mask for drawing in masks[9].values()]
            assert shown.spacing.x_mm == 0.25 and shown.objects[2].curve
        assert read_drawings(out / "masks.json").frames == masks
        columns = [key for key in stored[0] if key not in ("captured_at", "frozen")]
        assert all(
            old[key] == new[key]
            for old, new in zip(stored, rows_of(out / "measurements.csv"), strict=True)
            for key in columns
        )


def test_a_finished_batch_is_kept_though_its_preset_has_changed(second, monkeypatch):
    monkeypatch.setattr(jobs, "models_for", None)
    inputs = json.loads((file := second / "batch/clips/discs/inputs.json").read_text())
    inputs[4]["model"] |= {"size": 384, "memory_frames": 3}
    inputs[4]["track"] |= {"model_trust": 100.0, "student_trust": 4.0, "threshold": 0.0, "undamping": 0.0}
    inputs[4]["track"] |= {"edges": False, "drawings": 0}
    file.write_text(json.dumps(inputs))
    (clip,) = read_folder(second / "clips")
    assert list(batch.run_batch([clip], jobs.Job(configs.load("endoscope"), second / "batch"))) == [(clip, None)]
    assert "other inputs or settings" in next(batch.run_batch([clip], jobs.Job(configs.load(), second / "batch")))[1]


def test_a_finished_batch_is_kept_and_its_saved_drawings_open(second, monkeypatch):
    monkeypatch.setattr(jobs, "models_for", None)
    stored, (clip,) = rows_of(second / "batch/summary.csv"), read_folder(second / "clips")
    assert list(batch.run_batch([clip], jobs.Job(configs.load(), second / "batch"))) == [(clip, None)]
    for now, then in zip(rows_of(second / "batch/summary.csv"), stored, strict=True):
        assert {column: now.get(column, "") for column in then} == then
    drawings = annotating.Folder([clip]).plan(configs.load(), None).drawings
    assert drawings == read_drawings(clip.annotation) and drawings.calibration.spacing.x_mm == 0.25
    assert ([*drawings.frames], drawings.registry.kinds) == ([0, 5], {3: "curve"})
