"""Who made each mask, and what else a file must keep, through every reader and writer. No model runs here."""

import json
import random
import shutil
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from PIL import Image

from benchmarks.common import write_video
from segcast import InputError, Spacing
from segcast.formats import coco
from segcast.formats.annotations import read_drawings, read_references
from segcast.formats.journal import Record
from segcast.formats.label_images import png_of
from segcast.project.drawings import Calibration, Drawing, Drawings, PlacedCaliper
from segcast.project.registry import Registry
from segcast.project.results import measured
from segcast.stream.sources import open_source
from segcast.study.exchange import export_clip, measure_masks
from segcast.study.locating import drawings_for
from segcast.study.training import export_set
from segcast.wire import Object, Result, Rle
from tests.helpers import rows_of

SIZE = (48, 64)


def block(left, top, right, bottom):
    mask = np.zeros(SIZE, bool)
    mask[top:bottom, left:right] = True
    return Rle.of(mask)


A, B, EMPTY = block(10, 8, 20, 18), block(30, 20, 50, 36), Rle.empty(SIZE)
LOST, NOT_HERE = Drawing(EMPTY, 0.0), Drawing(EMPTY)
MIXED = Drawings.named(
    {
        0: {1: LOST, 2: NOT_HERE},
        1: {1: Drawing(A), 2: Drawing(B, 0.75)},
        2: {1: Drawing(A, 0.0), 2: LOST},
        3: {1: NOT_HERE, 2: Drawing(B, 1.0)},
        4: {2: Drawing(B)},
        6: {1: NOT_HERE, 2: LOST},
    },
    {1: "cavity", 2: "wall"},
)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    frames = (np.full((*SIZE, 3), 30 * at, np.uint8) for at in range(8))
    return str(write_video(tmp_path_factory.mktemp("video") / "a.mp4", frames))


def found(serial, mask, origin="tracked", confidence=0.5, name=None):
    state, name = "tracked" if mask.area() else "lost", name or f"object {serial}"
    return Object(serial, name, state, confidence, mask, serial=serial, drawn=origin == "drawn", origin=origin)


def results(*frames):
    for at, objects in enumerate(frames):
        result = Result(run="", frame=at, position=at, size=SIZE, captured_at=0, objects=tuple(objects))
        yield f"{at:06d}", measured(result, None)


def saved(folder, drawings):
    coco.write_drawings(folder / "drawings.json", drawings, always=True)
    return folder / "drawings.json"


def edited(file, change):
    change(document := json.loads(file.read_text()))
    file.write_text(json.dumps(document))
    return file


def test_a_runs_masks_tell_lost_from_not_here(tmp_path):
    first = [found(1, A, "drawn"), found(2, B, "interpolated", 0.0)]
    coco.write(file := tmp_path / "masks.json", results(first, [found(1, EMPTY, "drawn"), found(2, EMPTY)]))
    document = json.loads(file.read_text())
    assert [shape["origin"] for shape in document["annotations"]] == ["drawn", "interpolated"]
    assert [(image["absent"], image["lost"]) for image in document["images"]] == [([], []), ([1, 2], [2])]
    assert read_drawings(file).frames == {0: {1: Drawing(A), 2: Drawing(B, 0.0)}, 1: {1: NOT_HERE, 2: LOST}}


@pytest.mark.parametrize(
    ("name", "description", "score", "meaning"),
    [
        ("renamed.json", coco.DESCRIPTION, 0.5, LOST),
        ("masks.json", coco.DESCRIPTION, None, LOST),
        ("drawings.json", coco.DESCRIPTION, None, NOT_HERE),
        ("masks.json", "Another tool's", 0.5, NOT_HERE),
    ],
)
def test_absent_in_a_file_with_no_lost_key(tmp_path, name, description, score, meaning):
    def as_released(document):
        document["info"]["description"] = description
        for entry in document["images"] + document["annotations"]:
            entry.pop("lost", None), entry.pop("origin", None)

    file = saved(tmp_path, Drawings.named({0: {1: Drawing(A, score)}, 1: {1: NOT_HERE}}, {}))
    assert read_drawings(edited(file.rename(tmp_path / name), as_released)).frames[1] == {1: meaning}


@pytest.mark.parametrize(
    ("parts", "score"),
    [
        ([{}], None),
        ([{"score": 0}], 0.0),
        ([{"score": 0.5, "drawn": True}], None),
        ([{"score": 0.5, "origin": "drawn"}], None),
        ([{"origin": "interpolated"}], 1.0),
        ([{"drawn": False}], 1.0),
        ([{"origin": "the lab"}], None),
        ([{"score": 0.25}, {"score": 0.5}, {}], 0.25),
    ],
)
def test_who_made_another_tools_annotation(tmp_path, parts, score):
    shape = {"image_id": 0, "category_id": 1, "segmentation": {"counts": A.counts}}
    document = {"images": [{"id": 0, "height": 48, "width": 64}], "annotations": [shape | part for part in parts]}
    (tmp_path / "a.json").write_text(json.dumps(document))
    assert read_drawings(tmp_path / "a.json").frames == {0: {1: Drawing(A, score)}}


def test_imported_masks_stay_imported(video, tmp_path):
    assert read_drawings(file := saved(tmp_path, MIXED)) == MIXED
    export_clip(video, file, tmp_path / "out", None)
    assert read_drawings(tmp_path / "out/masks.json") == MIXED
    measure_masks(tmp_path / "out/masks.json", video, tmp_path / "a.csv", None)
    assert [(row["origin"], row["confidence"]) for row in rows_of(tmp_path / "a.csv")[:6]] == [
        *(("imported", "0.0"), ("drawn", "0.0")),
        *(("drawn", "1.0"), ("imported", "0.75")),
        *(("imported", "0.0"), ("imported", "0.0")),
    ]


def test_released_runs_keep_their_origins(shared, tmp_path):
    measure_masks(shared / "released/0.1.0/run", None, tmp_path / "a.csv", None)
    assert {row["origin"] for row in rows_of(tmp_path / "a.csv")} == {"tracked"}
    run = shared / "released/c6b4d97/review"
    export_clip(str(shared / "released/c6b4d97/clips/discs.mkv"), run, tmp_path / "out", None)
    assert read_drawings(tmp_path / "out/masks.json") == read_drawings(run / "masks.json")
    assert [drawing.score for drawing in read_drawings(run / "masks.json").on(0).values()] == [None, 0.917, 0.631]
