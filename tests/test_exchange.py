"""Key frames, and the round trip with 3D Slicer's files."""

import numpy as np
import pytest
from PIL import Image

from segcast import InputError, Spacing
from segcast.archive.exchange import export_clip, measure_masks, read_masks
from segcast.formats.annotations import Annotation, read_annotations
from segcast.labels import PALETTE
from segcast.phantom import Phantom
from segcast.stream.sources import open_source
from tests.helpers import overlap, played, rows_of, scripted, segcast

nrrd, slicerio = pytest.importorskip("nrrd"), pytest.importorskip("slicerio")


def test_key_frames_stay_as_drawn_and_earlier_frames_are_tracked_backwards(segmenter, phantom):
    truths = [phantom.frame(index)[1] for index in range(0, 14, 2)]
    keys = [Annotation(truths[2], frame=2), Annotation(np.roll(truths[6], 8, 1), frame=6)]
    results = played(scripted(phantom, range(0, 14, 2)), segmenter, annotations=keys)
    assert [result.frame for result in results] == list(range(7))
    assert all(np.array_equal(results[key.frame].labels, key.labels) for key in keys)
    assert min(overlap(results[index], truths[index]) for index in (0, 1)) > 0.95
    offsets = [np.argwhere(results[i].labels).mean(0)[1] - np.argwhere(truths[i]).mean(0)[1] for i in (3, 4, 5)]
    assert offsets == pytest.approx([2, 4, 6], abs=1.5)


def test_a_key_frame_past_the_end_is_refused(segmenter, phantom):
    with pytest.raises(InputError, match=r"frame 3 is annotated.*3 frames"):
        played(scripted(phantom, range(3)), segmenter, annotations=[Annotation(phantom.frame(0)[1], frame=3)])


def test_export_and_read_back_give_the_same_masks(segmenter, clip, tmp_path):
    source, labels = str(clip / "video.mp4"), np.array([0, 3, 9], np.uint8)[Phantom((240, 320), 2).frame(0)[1]]
    keys = [Annotation(np.roll(labels, frame, 1), {3: "gum", 9: "Zahn: links"}, frame) for frame in range(12)]
    played(open_source(source), segmenter, annotations=keys, out=tmp_path / "run", spacing=Spacing(0.2, 0.3))
    assert segcast("export", source, "--masks", tmp_path / "run", "--out", tmp_path / "slicer").returncode == 0

    segments = slicerio.read_segmentation(str(tmp_path / "slicer/clip.seg.nrrd"))["segments"]
    assert [(segment["name"], segment["labelValue"]) for segment in segments] == [("gum", 3), ("Zahn: links", 9)]
    assert segments[0]["color"] == pytest.approx(PALETTE[3] / 255, abs=1e-3)
    for name in ("clip.seg.nrrd", "masks.json"):
        back = read_annotations(tmp_path / "slicer" / name)
        assert [(own.frame, own.names, own.labels.tobytes()) for own in back] == [
            (own.frame, own.names, own.labels.tobytes()) for own in keys
        ]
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
    assert np.array_equal(read_masks(tmp_path / "run").images["000001"](), keys[1].labels)
    Image.open(edited).convert("L").save(edited)
    with pytest.raises(InputError, match="none of the run's objects"):
        read_masks(tmp_path / "run")


def test_a_cropped_and_layered_segmentation_is_read_in_place(segmenter, clip, tmp_path):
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

    keys, expected = read_annotations(file), np.zeros((240, 320), np.uint8)
    expected[40:60, 100:110], expected[40:60, 120:130] = 2, 1
    assert [(own.frame, own.names) for own in keys] == [(10, {1: "kept", 2: "added"}), (11, {1: "kept", 2: "added"})]
    assert segcast("measure", file, "--out", tmp_path / "a.csv").returncode == 0
    assert [(row["frame"], row["name"], row["area"], row["centroid_x"]) for row in rows_of(tmp_path / "a.csv")] == [
        ("10", "kept", "50.0", "62.5"),
        ("10", "added", "50.0", "52.5"),
        ("11", "kept", "50.0", "62.5"),
        ("11", "added", "", ""),
    ]
    export_clip(str(clip / "video.mp4"), file, tmp_path / "out", None)
    assert np.array_equal(read_annotations(tmp_path / "out/clip.seg.nrrd")[0].labels, expected)
