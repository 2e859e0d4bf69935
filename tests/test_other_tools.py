"""Annotations and clips as other tools leave them. Each is read rightly, or is refused with its cause."""

import json
import logging
import warnings
from fractions import Fraction

import av
import numpy as np
import pydicom
import pytest
import SimpleITK
from PIL import Image
from pydicom import uid

from benchmarks import common
from segcast import InputError
from segcast.formats import fonts, plots
from segcast.formats.annotations import read_drawings, read_references
from segcast.project.drawings import Drawings
from segcast.prompters.geometry import dice
from segcast.stream.sources import open_source
from segcast.study.annotating import Folder
from segcast.study.exchange import export_clip
from segcast.study.locating import drawings_for
from segcast.study.manifest import read_folder
from segcast.study.measuring import measure_masks
from tests.helpers import played, rows_of
from tests.test_dicom import saved
from tests.test_sources import card, encode, frames_of

Y, X = np.mgrid[:48, :64]
UPPER, LOWER = np.hypot(X - 20, Y - 12) < 8, np.hypot(X - 40, Y - 34) < 8
SEGMENT = {"Segment0_ID": "Segment_1", "Segment0_Name": "disc", "Segment0_LabelValue": "1", "Segment0_Layer": "0"}


def volume(voxels, origin=(5, -3, 10), spacing=(0.25, 0.25, 2)):
    image = SimpleITK.GetImageFromArray(np.uint8(voxels))
    image.SetOrigin(origin)
    image.SetSpacing(spacing)
    return image


def written(image, file, **fields):
    for key, value in (SEGMENT | fields if file.name.endswith(".seg.nrrd") else {}).items():
        image.SetMetaData(key, value)
    SimpleITK.WriteImage(image, file)
    return file


LABELS = np.stack([UPPER * (at == 2) for at in range(8)])
CHANGES = {
    "as it is": lambda image: image,
    "cropped": lambda image: image[8:40, 2:30, 1:5],
    "reoriented": lambda image: SimpleITK.DICOMOrient(image, "RAI"),
    "transposed": lambda image: SimpleITK.DICOMOrient(image, "PSL"),
    "finer": lambda image: SimpleITK.Expand(image, (2, 2, 1), SimpleITK.sitkNearestNeighbor),
    "saved as a bare array": lambda image: volume(LABELS, (0, 0, 0), (1, 1, 1)),
}


@pytest.fixture
def cine(tmp_path):
    return str(written(volume([card(at)[..., 1] for at in range(8)]), tmp_path / "clip.nii.gz"))


@pytest.mark.parametrize("name", ["a.nii.gz", "a.seg.nrrd"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_label_volume_lies_where_its_header_puts_it(cine, tmp_path, change, name):
    file = written(CHANGES[change](volume(LABELS)), tmp_path / name)
    drawings = drawings_for(file, open_source(cine))
    assert [*drawings.frames] == [2] and np.array_equal(drawings.image(2), UPPER)
    measure_masks(file, cine, tmp_path / "a.csv", None)
    assert float(rows_of(tmp_path / "a.csv")[0]["area"]) == UPPER.sum() / 16


@pytest.mark.parametrize(
    ("place", "cause"), [({"origin": (50, 0, 10)}, "outside them"), ({"spacing": (0.25, 0.25, 3)}, "thicker")]
)
def test_a_label_volume_of_another_clip_is_refused(cine, tmp_path, place, cause):
    with pytest.raises(InputError, match=cause):
        drawings_for(written(volume(LABELS, **place), tmp_path / "a.nrrd"), open_source(cine))


def test_what_is_drawn_on_an_export_fits_the_clip_that_it_was_made_from(cine, tmp_path):
    export_clip(cine, None, tmp_path / "out", None)
    drawn = SimpleITK.GetImageFromArray(np.uint8(LABELS))
    drawn.CopyInformation(SimpleITK.ReadImage(tmp_path / "out/clip.nrrd"))
    part, video = drawn[8:40, 2:30, 1:5], str(encode(tmp_path / "a.mp4", "libx264"))
    for clip, offset in ((cine, "8 2 1"), (video, "8 2 1"), (video, "0 0 0")):
        file = written(part, tmp_path / "a.seg.nrrd", Segmentation_ReferenceImageExtentOffset=offset)
        assert np.array_equal(drawings_for(file, open_source(clip)).image(2), UPPER[:30, :40])
    with pytest.raises(InputError, match="origin of its own"):
        drawings_for(written(volume(LABELS, (0.1, 7, 3)), tmp_path / "b.seg.nrrd"), open_source(video))
    with pytest.raises(InputError, match="turned or flipped"):
        drawings_for(written(CHANGES["reoriented"](drawn), tmp_path / "b.seg.nrrd"), open_source(video))


@pytest.mark.parametrize(("outside", "absent"), [(5, []), (10, [10, 11])])
def test_cvats_frame_step_is_no_absence(tmp_path, outside, absent):
    shapes = "".join(
        f'<box frame="{at}" keyframe="1" outside="{int(at > 0)}" xtl="5" ytl="5" xbr="20" ybr="20"/>'
        for at in (0, outside)
    )
    (tmp_path / "a.xml").write_text(
        "<annotations><meta><task><stop_frame>11</stop_frame><frame_filter>step=5</frame_filter><original_size>"
        f'<width>64</width><height>48</height></original_size></task></meta><track label="a">{shapes}</track>'
        "</annotations>"
    )
    assert [*read_drawings(tmp_path / "a.xml").frames] == [0, *absent]


def test_group_ids_are_objects_of_one_class(tmp_path):
    shapes = [
        {"label": "grasper", "group_id": group, "shape_type": "rectangle", "points": [[left, 5], [left + 10, 15]]}
        for group, left in ((1, 0), (2, 20), (1, 40))
    ]
    (file := tmp_path / "a.json").write_text(json.dumps({"imageHeight": 48, "imageWidth": 64, "shapes": shapes}))
    assert {label: mask.sum() for label, mask in read_drawings(file).masks(0).items()} == {1: 200, 2: 100}
    Image.fromarray(card()).save(tmp_path / "a.png")
    names = [read_references([tmp_path / "a.png"] * 2, [file] * 2, classes)[1].names for classes in (False, True)]
    assert names == [{1: "grasper", 2: "grasper"}, {1: "grasper"}]


@pytest.mark.parametrize("who", ["1", "ann-marie@lab.org"])
def test_label_studios_regions_are_objects_of_one_frame(tmp_path, who):
    for name, mask in (("Vessel-0", UPPER), ("Vessel-1", LOWER)):
        Image.fromarray(mask).convert("L").save(tmp_path / f"task-7-annotation-3-by-{who}-tag-{name}.png")
    drawings = read_drawings(tmp_path)
    assert [*drawings.frames] == [0] and np.array_equal(drawings.image(), UPPER + 2 * LOWER)
    assert drawings.registry.names == {1: "Vessel", 2: "Vessel"}
    Image.fromarray(UPPER).save(tmp_path / "task-8-annotation-4-by-1-tag-Vessel-0.png")
    with pytest.raises(InputError, match="several tasks"):
        read_drawings(tmp_path)


def test_a_cine_of_single_dicom_files_plays_by_their_numbers(tmp_path):
    (folder := tmp_path / "series").mkdir()
    for at, name in enumerate("413"):
        fields = {"InstanceNumber": at + 9, "PixelSpacing": [0.2, 0.2]}
        saved(folder / f"1.2.{name}", uid.ExplicitVRLittleEndian, card(at).tobytes(), 1, **fields)
    frames = frames_of(folder)
    assert np.array_equal([frame.rgb for frame in frames], [card(at) for at in range(3)])
    assert (frames[2].time, frames[2].spacing.x_mm, read_folder(tmp_path)[0].name) == (0.08, 0.2, "series")
    common.save(np.uint8(UPPER), tmp_path / "1.2.3.png")
    assert [*drawings_for(tmp_path / "1.2.3.png", open_source(str(folder))).frames] == [2]
    saved(folder / "cine", uid.ExplicitVRLittleEndian, 2 * card().tobytes(), 2)
    with pytest.raises(InputError, match="holds DICOM files that are not"):
        open_source(str(folder))


@pytest.mark.parametrize("kind", [2, 3])
def test_a_strip_is_not_measured_with_the_pictures_scale(fake, tmp_path, kind):
    regions = [pydicom.Dataset(), pydicom.Dataset()]
    for region, top, spatial, x_unit in zip(regions, (0, 24), (1, kind), (3, 4), strict=True):
        region.update({"RegionSpatialFormat": spatial, "PhysicalUnitsXDirection": x_unit, "PhysicalUnitsYDirection": 3})
        region.update({"RegionLocationMinX0": 0, "RegionLocationMaxX1": 63, "PhysicalDeltaX": 0.05})
        region.update({"RegionLocationMinY0": top, "RegionLocationMaxY1": top + 23, "PhysicalDeltaY": 0.05 / spatial})
    pixels, syntax = card(0).tobytes() + card(1).tobytes(), uid.ExplicitVRLittleEndian
    file = str(saved(tmp_path / "a.dcm", syntax, pixels, 2, SequenceOfUltrasoundRegions=regions))
    for mask, unit in ((UPPER, "mm"), (LOWER, "px")):
        played(open_source(file), fake, drawings=Drawings.of([(0, np.uint8(mask))]), out=tmp_path / unit)
        measure_masks(tmp_path / unit, file, again := tmp_path / f"{unit}.csv", None)
        assert {row["unit"] for row in rows_of(tmp_path / unit / "measurements.csv") + rows_of(again)} == {unit}


def test_a_trimmed_mp4_counts_the_frames_that_it_shows(tmp_path):
    whole = encode(tmp_path / "whole.mp4", "libx264", options={"sc_threshold": "0", "bf": "0"})
    with av.open(str(whole)) as source, av.open(str(tmp_path / "a.mp4"), "w") as trimmed:
        stream = trimmed.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux() if packet.size):
            cut = round(Fraction(4, 25) / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - cut, packet.dts - cut, stream
            trimmed.mux(packet)
    assert open_source(str(tmp_path / "a.mp4")).count == len(frames_of(tmp_path / "a.mp4")) == 8


@pytest.mark.parametrize("name", ["a.mkv", "a.flv", "a.mp4", "a.ts"])
def test_a_variable_rate_counts_its_frames(tmp_path, name):
    file = encode(tmp_path / name, "libx264", times_ms=[0, 40, 80, 120, 400, 440, 800, 1200])
    assert open_source(str(file)).count == len(frames_of(file)) == 8


def test_a_stray_file_does_not_keep_annotate_from_finished_clips(tmp_path):
    encode(tmp_path / "a.mp4", "libx264")
    common.save(np.uint8(UPPER), tmp_path / "a.png")
    (tmp_path / "notes.docx").write_bytes(b"PK\x03\x04")
    playlist = Folder(read_folder(tmp_path))
    playlist.refuse("it is no video", back_to=None)
    assert (playlist.at, playlist.turned) == (0, True)


def test_an_object_is_found_by_whichever_reference_shows_the_feed(segmenter, shared):
    clips = [common.load(shared / "data" / name) for name in ("echo/0005_4CH", "carotid/0022")]
    references = [(frames[0], np.uint8(truths[0] == 1)) for frames, truths in clips]
    registry = Drawings.of([(0, references[0][1])]).registry
    for name, (_, truths) in zip(("echo/0005_4CH", "carotid/0022"), clips, strict=True):
        source = open_source(str(shared / "data" / name / "video.mp4")).part(5, 8)
        result = played(source, segmenter, drawings=Drawings(registry), references=references)[-1]
        assert dice(result.labels == 1, truths[7] == 1) > 0.88


@pytest.mark.parametrize("installed", [True, False])
def test_a_plot_shows_no_boxes_for_a_chinese_name(tmp_path, monkeypatch, caplog, installed):
    for cached in (fonts.lettered, fonts._family_of):
        cached.cache_clear()
    if not installed:
        monkeypatch.setattr(fonts.font_manager, "findSystemFonts", list)
    elif not fonts._family_of("牙"):
        pytest.skip("no Chinese font is installed")
    with warnings.catch_warnings(action="error"):
        plots.plot(tmp_path / "a.png", "$a^$", "frame", {"area": {"牙龈": ([0, 1], [2, 3])}})
    assert fonts.lettered("牙龈")[0] == ("牙龈" if installed else "<U+7259><U+9F88>")
    assert sum(record.levelno == logging.WARNING for record in caplog.records) == (not installed)
