"""What other tools export of a video, and the frames that it goes on."""

import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks.common import save, write_video
from segcast import InputError, configs
from segcast.formats.annotations import read_drawings
from segcast.formats.label_images import read_labels
from segcast.prompters.geometry import dice
from segcast.stream.sources import open_source
from segcast.study.locating import drawings_for
from segcast.study.manifest import read_manifest
from tests.helpers import rows_of, segcast

SIZE = {"width": 320, "height": 240}
SHAPES = {
    3: ("large", [[10, 10], [50, 10], [50, 30], [10, 30]]),
    7: ("small", [[60, 60], [70, 60], [70, 80], [60, 80]]),
}
EXPECTED = {(3, "large"): 800, (7, "small"): 200}


@pytest.fixture
def pictures(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    frames = [
        np.dstack([cv2.resize(np.random.default_rng(at).integers(0, 255, (6, 8), np.uint8), (320, 240))] * 3)
        for at in range(10)
    ]
    for position, rgb in enumerate(frames):
        Image.fromarray(rgb).save(folder / f"{position + 1:04d}.jpg")  # As FFmpeg numbers them.
    write_video(tmp_path / "clip.mp4", frames)
    return folder


def areas(annotation, source):
    drawings = drawings_for(annotation, open_source(str(source)))
    return {
        (at, drawings.registry.name(label)): drawn.mask.area()
        for at in drawings.frames
        for label, drawn in drawings.on(at).items()
    }


def labelme(file, picture, name, points, **shape):
    shapes = [{"label": name, "points": points, **shape}, {"label": "tip", "shape_type": "cuboid", "points": [[1, 1]]}]
    file.write_text(json.dumps({"imagePath": picture, "imageHeight": 240, "imageWidth": 320, "shapes": shapes}))
    return file


@pytest.mark.parametrize("source", ["pictures", "clip.mp4"])
def test_labelme_files_go_on_the_pictures_that_they_name(pictures, tmp_path, source, caplog):
    for position, shape in SHAPES.items():
        labelme(pictures / f"{position + 1:04d}.json", f"{position + 1:04d}.jpg", *shape)
    assert areas(pictures, tmp_path / source) == EXPECTED and "'tip' (cuboid)" in caplog.text
    assert areas(pictures / "0004.json", tmp_path / source) == {(3, "large"): 800}


def test_a_picture_that_cannot_be_placed_is_refused(pictures, tmp_path):
    for source, picture, cause in (("pictures", "other.png", "not in"), ("clip.mp4", "IMG_0042.png", "any frame")):
        with pytest.raises(InputError, match=cause):
            areas(labelme(tmp_path / "a.json", picture, *SHAPES[3]), tmp_path / source)
    shutil.copy(pictures / "0009.jpg", tmp_path / "0002.jpg")
    with pytest.raises(InputError, match="not frame 2"):
        areas(labelme(tmp_path / "a.json", "0002.jpg", *SHAPES[3]), tmp_path / "clip.mp4")
    assert areas(labelme(tmp_path / "a.json", "..\\first.png", *SHAPES[3]), tmp_path / "clip.mp4") == {
        (0, "large"): 800
    }
    with pytest.raises(InputError, match="no area, line or point"):
        read_drawings(labelme(tmp_path / "a.json", "", "dot", [[5, 5]], shape_type="cuboid"))


def test_cvats_coco(pictures, tmp_path, caplog):
    shapes = [
        {"image_id": at + 1, "category_id": at, "segmentation": [np.ravel(points).tolist()]}
        for at, (_, points) in SHAPES.items()
    ]
    document = {
        "images": [{"id": at + 1, "file_name": f"frame_{at:06d}.PNG", **SIZE} for at in range(10)],
        "categories": [{"id": at, "name": name} for at, (name, _) in SHAPES.items()] + [{"id": 9, "name": "boxed"}],
        "annotations": [*shapes, {"image_id": 1, "category_id": 9, "segmentation": [], "bbox": [1, 1, 5, 5]}],
    }
    (tmp_path / "export/annotations").mkdir(parents=True)
    (tmp_path / "export/annotations/instances_default.json").write_text(json.dumps(document))
    assert areas(tmp_path / "export", tmp_path / "clip.mp4") == EXPECTED and "'boxed' (box)" in caplog.text


def test_cvats_tracks(pictures, tmp_path):
    (tmp_path / "a.xml").write_text("""<annotations><meta><job><size>10</size></job>
        <original_size><width>320</width><height>240</height></original_size></meta>
        <track label="large">
          <box frame="1" keyframe="1" outside="0" xtl="10" ytl="10" xbr="50" ybr="30" rotation="90"/>
          <box frame="2" keyframe="0" outside="0" xtl="10" ytl="10" xbr="90" ybr="90"/>
          <box frame="3" keyframe="1" outside="1" xtl="10" ytl="10" xbr="50" ybr="30"/>
          <box frame="5" keyframe="1" outside="0" xtl="10" ytl="10" xbr="50" ybr="20"/>
          <box frame="8" keyframe="1" outside="1" xtl="10" ytl="10" xbr="50" ybr="20"/></track>
        <track label="small">
          <mask frame="4" keyframe="1" outside="0" rle="1, 4, 1" left="100" top="50" width="3" height="2"/>
          <mask frame="5" keyframe="1" outside="1" rle="1, 4, 1" left="100" top="50" width="3" height="2"/></track>
        </annotations>""")
    large = {(at, "large"): area for at, area in {1: 800, 3: 0, 4: 0, 5: 400, 8: 0, 9: 0}.items()}
    assert areas(tmp_path / "a.xml", tmp_path / "clip.mp4") == large | {(4, "small"): 4}
    drawings = read_drawings(tmp_path / "a.xml")
    assert drawings.image(4)[50:52, 100:103].tolist() == [[0, 2, 2], [2, 2, 0]] and drawings.image(1)[35, 30] == 1


def test_cvats_masks_and_a_plain_folder_of_them(pictures, tmp_path):
    for folder in ("export/SegmentationClass", "plain"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "export/labelmap.txt").write_text(
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nsmall:9,9,9::\nlarge:250,50,83::\n"
    )
    for position in range(10):
        labels = np.zeros((240, 320), np.uint8)
        labels[10:30, 10:50], labels[60:80, 60:70] = position == 3, 2 * (position == 7)
        rgb = np.array([(0, 0, 0), (250, 50, 83), (9, 9, 9)], np.uint8)[labels]
        Image.fromarray(rgb).save(tmp_path / f"export/SegmentationClass/frame_{position:06d}.png")
        save(labels, tmp_path / f"plain/mask_{position}.png")
    assert areas(tmp_path / "export", tmp_path / "clip.mp4") == EXPECTED
    assert areas(tmp_path / "plain", tmp_path / "clip.mp4") == {(3, "object 1"): 800, (7, "object 2"): 200}
    assert areas(tmp_path / "export/SegmentationClass/frame_000007.png", tmp_path / "clip.mp4") == {(7, "small"): 200}


@pytest.mark.parametrize("levels", [2, 4, 16])
@pytest.mark.parametrize("how", ["grey", "palette", "palette from black"])
def test_a_soft_edge_of_few_levels_is_one_object(tmp_path, levels, how):
    depth = 22 - np.hypot(*(np.mgrid[:120, :200] - [[[45]], [[40]]]))
    steps = np.rint(np.clip(depth + 0.5, 0, 1) * levels).astype(np.uint8)
    image, order = (
        Image.fromarray(np.uint8(steps / levels * 255)),
        np.arange(levels + 1)[:: -1 if how == "palette" else 1],
    )
    if how != "grey":
        image = Image.fromarray(np.uint8(order[steps]))
        image.putpalette([value for step in order for value in (255 * step // levels, 0, 0)])
    image.save(tmp_path / "a.png")
    labels = read_labels(tmp_path / "a.png", {})
    assert labels.max() == 1 and dice(labels > 0, depth > 0) > 0.98


@pytest.mark.parametrize("rows", [1, 3])
def test_a_thin_class_among_many_is_kept(tmp_path, rows):
    column = np.repeat([0, *range(40, 175, 15), 0], [9, 12, 12, 12, 12, rows, 12, 12, 12, 12, 9])
    Image.fromarray(image := np.uint8(np.pad(np.tile(column[:, None], 160), ((0, 0), (20, 20))))).save(
        tmp_path / "a.png"
    )
    assert np.array_equal(read_labels(tmp_path / "a.png", {}), image)


def test_frames_plays_a_part_under_its_own_numbers(clip, phantom, tmp_path):
    save(phantom.frame(5)[1], tmp_path / "mask.png")
    run = ["run", clip / "video.mp4", "--every-frame", "--frames", "5:8", "--annotation"]
    assert segcast(*run, tmp_path / "mask.png", "--out", tmp_path / "out").returncode == 0
    assert [(row["frame"], row["drawn"]) for row in rows_of(tmp_path / "out/measurements.csv")] == [
        ("5", "1"),
        ("6", "0"),
        ("7", "0"),
    ]
    with pytest.raises(InputError, match="none of the frames"):
        drawings_for(tmp_path / "out/masks/000005.png", open_source(str(clip / "video.mp4")).part(6, None))


def test_a_manifest_may_have_a_title(tmp_path):
    (tmp_path / "a.csv").write_text("Gum study, 2026;;\n;;\nSource;annotation;site\na.mp4;a.png;X\n")
    assert [(clip.name, clip.extra_columns) for clip in read_manifest(tmp_path / "a.csv")] == [("a", {"site": "X"})]


def test_a_refused_setting_lists_the_choices():
    with pytest.raises(InputError, match="choose from fused, flow, sam, oralsam"):
        configs.load(track={"method": "Fused"})
