"""Key frames, and the round trip with 3D Slicer's files."""

import json
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from benchmarks.common import write_video
from segcast import InputError, Spacing
from segcast.formats import coco
from segcast.formats.annotations import read_drawings
from segcast.labels import PALETTE
from segcast.phantom import Phantom
from segcast.project.drawings import Drawings
from segcast.stream.plan import Plan
from segcast.stream.sources import open_source
from segcast.stream.startup import open_run
from segcast.study.exchange import export_clip
from segcast.study.locating import drawings_for
from segcast.study.masks import Masks
from segcast.study.measuring import measure_masks
from tests.helpers import drawn, overlap, played, rows_of, scripted, segcast

nrrd, slicerio = pytest.importorskip("nrrd"), pytest.importorskip("slicerio")


def masks_of(drawings):
    return {(at, label): drawing.mask for at in drawings.frames for label, drawing in drawings.on(at).items()}


def test_key_frames_stay_as_drawn_and_earlier_frames_are_tracked_backwards(segmenter, phantom):
    truths = [phantom.frame(index)[1] for index in range(0, 14, 2)]
    keys = {2: truths[2], 6: np.roll(truths[6], 8, 1)}
    results = played(scripted(phantom, range(0, 14, 2)), segmenter, drawings=Drawings.of(keys.items()))
    assert [result.frame for result in results] == list(range(7))
    assert all(np.array_equal(results[position].labels, labels) for position, labels in keys.items())
    assert min(overlap(results[index], truths[index]) for index in (0, 1)) > 0.95
    offsets = [np.argwhere(results[i].labels).mean(0)[1] - np.argwhere(truths[i]).mean(0)[1] for i in (3, 4, 5)]
    assert offsets == pytest.approx([2, 4, 6], abs=1.5)


def test_a_key_frame_past_the_end_is_refused(fake, phantom):
    with pytest.raises(InputError, match=r"frame 3 is annotated.*3 frames"):
        played(scripted(phantom, range(3)), fake, drawings=drawn(phantom.frame(0)[1], 3))


def test_export_and_read_back_give_the_same_masks(fake, clip, tmp_path):
    source, labels = str(clip / "video.mp4"), np.array([0, 3, 9], np.uint8)[Phantom((240, 320), 2).frame(0)[1]]
    keys = Drawings.of(((frame, np.roll(labels, frame, 1)) for frame in range(12)), {3: "gum", 9: "Zahn: links"})
    played(open_source(source), fake, drawings=keys, out=tmp_path / "run", spacing=Spacing(0.2, 0.3))
    assert segcast("export", source, "--masks", tmp_path / "run", "--out", tmp_path / "slicer").returncode == 0

    segments = slicerio.read_segmentation(str(tmp_path / "slicer/clip.seg.nrrd"))["segments"]
    assert [(segment["name"], segment["labelValue"]) for segment in segments] == [("gum", 3), ("Zahn: links", 9)]
    assert segments[0]["color"] == pytest.approx(PALETTE[3] / 255, abs=1e-3)
    for name in ("clip.seg.nrrd", "masks.json"):
        back = read_drawings(tmp_path / "slicer" / name)
        assert (masks_of(back), back.registry) == (masks_of(keys), keys.registry)
    for ours, theirs in zip(
        open_source(str(tmp_path / "slicer/clip.nrrd")).frames(0), open_source(source).frames(0), strict=True
    ):
        assert np.array_equal(ours.rgb, theirs.rgb) and ours.time == pytest.approx(theirs.time, abs=1e-6)

    measure_masks(tmp_path / "slicer/clip.seg.nrrd", source, tmp_path / "again.csv", None)
    before, after = (
        [row | {"captured_at": ""} for row in rows_of(file)]
        for file in (tmp_path / "run/measurements.csv", tmp_path / "again.csv")
    )
    assert before == after

    edited = tmp_path / "run/masks/000001.png"
    Image.open(edited).convert("RGB").save(edited)
    assert np.array_equal(list(Masks(tmp_path / "run"))[1].result.labels, keys.image(1))
    Image.open(edited).convert("L").save(edited)
    with pytest.raises(InputError, match="none of the run's objects"):
        list(Masks(tmp_path / "run"))


def test_a_cropped_and_layered_segmentation_is_read_in_place(fake, clip, tmp_path):
    """The header is as Slicer writes it: the layers first, and the crop's place as an offset."""
    voxels = np.zeros((2, 30, 20, 2), np.uint8)
    voxels[0, :10, :, 0] = voxels[1, 20:, :, :] = 1
    header = {
        "space": "left-posterior-superior",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": np.array([[np.nan] * 3, [0.5, 0, 0], [0, 0.5, 0], [0, 0, 1]]),
        "space origin": np.array([50.0, 20, 10]),
        "Segmentation_ReferenceImageExtentOffset": "100 40 10",
    }
    for number, (key, name) in enumerate([("Segment_7", "added"), ("segcast_1", "kept")]):
        header |= {
            f"Segment{number}_{k}": v for k, v in {"ID": key, "Name": name, "Layer": number, "LabelValue": 1}.items()
        }
    nrrd.write(str(file := tmp_path / "edited.seg.nrrd"), voxels, header)

    keys, expected = read_drawings(file), np.zeros((240, 320), np.uint8)
    expected[40:60, 100:110], expected[40:60, 120:130] = 2, 1
    assert (keys.positions(1), keys.positions(2), keys.registry.names) == ([10, 11], [10], {1: "kept", 2: "added"})
    assert segcast("measure", file, "--out", tmp_path / "a.csv").returncode == 0
    assert [(row["frame"], row["name"], row["area"], row["centroid_x"]) for row in rows_of(tmp_path / "a.csv")] == [
        ("10", "kept", "50.0", "62.5"),
        ("10", "added", "50.0", "52.5"),
        ("11", "kept", "50.0", "62.5"),
    ]
    export_clip(str(clip / "video.mp4"), file, tmp_path / "out", None)
    assert np.array_equal(read_drawings(tmp_path / "out/clip.seg.nrrd").image(), expected)


@pytest.fixture
def gappy(segmenter, phantom, tmp_path):
    """A live run that dropped frames and met a zoom, and its clip."""
    video = write_video(tmp_path / "clip.mp4", (phantom.frame(index)[0] for index in range(30)))
    source = open_source(str(video))

    def zooming(start):
        for position, frame in source.numbered(start):
            yield replace(frame, spacing=Spacing(*[0.1 if position < 20 else 0.2] * 2))

    plan = Plan(
        replace(source, frames=zooming), drawings=drawn(phantom.frame(0)[1]), out=tmp_path / "run", filming={"feed"}
    )
    with open_run(plan, segmenter.models) as loop:
        loop.sink.on_result.append(lambda result, _: time.sleep(0.4 * (result.frame == 0)))
        loop.run()
    assert loop.feed.dropped
    return video, tmp_path / "run"


def test_measure_gives_a_runs_own_rows_with_any_source_or_none(gappy, tmp_path):
    video, run = gappy
    for name, source in enumerate((None, str(video), str(run / "feed.mkv"))):
        measure_masks(run, source, tmp_path / f"{name}.csv", None)
        assert rows_of(tmp_path / f"{name}.csv") == rows_of(run / "measurements.csv")


def test_export_keeps_frames_and_scores_and_leaves_out_what_was_not_seen(gappy, tmp_path, caplog):
    video, run = gappy
    stored = read_drawings(run / "masks.json").frames
    export_clip(str(video), run, tmp_path / "a", None)
    assert (
        read_drawings(tmp_path / "a/masks.json").frames == stored and min(d[1].score or 1 for d in stored.values()) < 1
    )
    assert len(json.loads((tmp_path / "a/masks.json").read_text())["images"]) == len(stored) < 30
    assert "spacing changes" in caplog.text
    export_clip(str(shutil.copy(run / "feed.mkv", tmp_path)), run, tmp_path / "b", None)
    for drawings in (
        read_drawings(tmp_path / "b/masks.json"),
        drawings_for(run / "masks.json", open_source(str(run / "feed.mkv"))),
    ):
        assert drawings.frames == dict(enumerate(stored.values()))


def test_masks_that_are_named_after_other_pictures_are_refused(fake, clip, phantom, tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(clip / "first.png", tmp_path / "in")
    played(open_source(str(tmp_path / "in")), fake, drawings=drawn(phantom.frame(0)[1]), out=tmp_path / "run")
    with pytest.raises(InputError, match=r"mask first .* belongs to no frame"):
        export_clip(str(clip / "video.mp4"), tmp_path / "run", tmp_path / "out", None)


def test_slicers_files_tell_absent_from_not_drawn(clip, tmp_path):
    labels = Phantom((240, 320), 2).frame(0)[1]
    drawings = Drawings.of([(0, labels), (3, labels * (labels == 1)), (5, labels * (labels == 1))])
    coco.write_drawings(tmp_path / "a.json", drawings := drawings.drawn(5, {2: 0 * labels}, drawings.registry))
    export_clip(str(clip / "video.mp4"), tmp_path / "a.json", tmp_path / "out", None)
    assert masks_of(read_drawings(tmp_path / "out/clip.seg.nrrd")) == masks_of(drawings)
    measure_masks(tmp_path / "out/clip.seg.nrrd", None, tmp_path / "a.csv", None)
    assert [(row["frame"], row["state"]) for row in rows_of(tmp_path / "a.csv") if row["id"] == "2"] == [
        ("0", "tracked"),
        ("5", "lost"),
    ]


def test_segments_that_overlap_are_reported_and_both_kept(tmp_path, caplog):
    voxels = np.zeros((2, 30, 20, 1), np.uint8)
    voxels[0, :20] = voxels[1, 10:] = 1
    header = {"kinds": ["list", "domain", "domain", "domain"]}
    header |= {f"Segment{n}_{key}": value for n in (0, 1) for key, value in {"ID": f"S{n}", "Layer": n}.items()}
    nrrd.write(str(tmp_path / "a.seg.nrrd"), voxels, header)
    assert [drawn.mask.area() for drawn in read_drawings(tmp_path / "a.seg.nrrd").on(0).values()] == [400, 400]
    assert "overlap on 1 slices" in caplog.text
