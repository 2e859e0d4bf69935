"""One annotation, saved in the ways that people save them."""

import json

import cv2
import numpy as np
import pytest
import SimpleITK
from PIL import Image
from pycocotools import mask as coco

from segcast import InputError
from segcast.formats.annotations import read_drawings, read_references
from segcast.formats.label_images import png_of
from segcast.prompters.geometry import dice

TWO = np.zeros((60, 80), np.uint8)
TWO[10:30, 10:40], TWO[35:50, 50:70] = 1, 2
ONE = (TWO == 1).astype(np.uint8)
COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 128, 255)], np.uint8)
OUTLINES = [[[10, 10], [40, 10], [40, 30], [10, 30]], [[50, 35], [70, 35], [70, 50], [50, 50]]]
ENDLESS = '{"imageHeight": 60, "imageWidth": 80, "shapes": [{"label": "a", "points": [[Infinity, 1], [9, 1], [9, 9]]}]}'


def paletted(indices, palette):
    image = Image.fromarray(indices)
    image.putpalette(palette)
    return image


IMAGES = {
    "grey": (Image.fromarray(TWO), TWO),
    "grey as RGB": (Image.fromarray(TWO).convert("RGB"), TWO),
    "sixteen bits": (Image.fromarray(TWO.astype(np.uint16)), TWO),
    "colour": (Image.fromarray(COLOURS[TWO]), TWO),
    "colour, opaque": (Image.fromarray(COLOURS[TWO]).convert("RGBA"), TWO),
    "colour on clear white": (
        Image.fromarray(np.dstack([np.where(TWO[..., None], COLOURS[TWO], 255), np.uint8(TWO > 0) * 128])),
        TWO,
    ),
    "colour on white": (Image.fromarray(np.where(TWO[..., None], COLOURS[TWO], 255)), TWO),
    "a colour map": (Image.fromarray(np.array([(68, 1, 84), (33, 145, 140), (253, 231, 37)], np.uint8)[TWO]), TWO),
    "a grey palette": (paletted(TWO, [0] * 3 + [128] * 3 + [255] * 3), TWO),
    "an editor's palette": (paletted(np.array([2, 0, 1], np.uint8)[TWO], COLOURS[[1, 2, 0]].tobytes()), TWO),
    "white": (Image.fromarray(255 * ONE), ONE),
    "white as a palette": (Image.fromarray(255 * ONE).convert("RGB").convert("P"), ONE),
    "one bit": (Image.fromarray(ONE > 0), ONE),
    "black on clear": (Image.fromarray(np.dstack([0 * ONE, 255 * ONE])), ONE),
}


@pytest.mark.parametrize("how", IMAGES)
def test_images(tmp_path, how):
    image, expected = IMAGES[how]
    image.save(tmp_path / "mask.png")
    assert np.array_equal(read_drawings(tmp_path / "mask.png").image(), expected)


def test_indices_are_ids_and_255_is_unlabelled(tmp_path):
    labels = np.array([0, 7, 255], np.uint8)[TWO]
    (tmp_path / "mask.png").write_bytes(png_of(labels))
    assert np.array_equal(read_drawings(tmp_path / "mask.png").image(), labels)


@pytest.mark.parametrize("colour", [(255, 255, 255), (255, 40, 0)])
def test_a_soft_brush_gives_one_object(tmp_path, colour):
    Image.fromarray(cv2.circle(np.zeros((60, 80, 3), np.uint8), (40, 30), 20, colour, -1, cv2.LINE_AA)).save(
        tmp_path / "m.png"
    )
    labels = read_drawings(tmp_path / "m.png").image()
    assert labels.max() == 1 and dice(labels > 0, cv2.circle(0 * ONE, (40, 30), 20, 1, -1) > 0) > 0.95


def documents():
    shapes = [
        {"label": "gum", "points": OUTLINES[0]},
        {"label": "Zähne ", "shape_type": "rectangle", "points": OUTLINES[1][::2]},
    ]
    packed = coco.encode(np.asfortranarray(TWO == 2))
    segmentations = [[np.ravel(OUTLINES[0]).tolist()], {"size": packed["size"], "counts": packed["counts"].decode()}]
    yield {"imageHeight": 60, "imageWidth": 80, "shapes": shapes}
    for start in (0, 1):
        yield {
            "images": [{"id": 5, "height": 60, "width": 80}],
            "categories": [{"id": start, "name": "gum"}, {"id": start + 1, "name": "Zähne"}],
            "annotations": [
                {"image_id": 5, "category_id": start + i, "segmentation": shape}
                for i, shape in enumerate(segmentations)
            ],
        }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("document", list(documents()))
def test_json(tmp_path, document, encoding):
    (tmp_path / "a.JSON").write_text(json.dumps(document, ensure_ascii=False), encoding)
    drawings = read_drawings(tmp_path / "a.JSON")
    assert np.array_equal(drawings.image(), TWO) and drawings.registry.names == {1: "gum", 2: "Zähne"}


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_a_label_map_gives_its_labelled_frames(tmp_path, name):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(np.stack([0 * TWO, TWO, ONE]).astype(np.float32)), tmp_path / name)
    drawings = read_drawings(tmp_path / name)
    assert np.array_equal(drawings.image(), TWO) and list(drawings.frames) == [1, 2]


def test_a_name_is_one_class_across_references(tmp_path):
    for file, order in (("a.json", "xy"), ("b.json", "zx")):
        shapes = [{"label": name, "points": points} for name, points in zip(order, OUTLINES, strict=True)]
        (tmp_path / file).write_text(json.dumps({"imageHeight": 60, "imageWidth": 80, "shapes": shapes}))
    Image.fromarray(TWO).save(tmp_path / "picture.png")
    (_, second), classes = read_references([tmp_path / "picture.png"] * 2, [tmp_path / "a.json", tmp_path / "b.json"])
    assert classes.names == {1: "x", 2: "y", 3: "z"} and np.array_equal(second.labels == 1, TWO == 2)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jpg", Image.fromarray(255 * ONE), "save the mask as PNG"),
        ("a.png", Image.fromarray(np.random.default_rng(0).integers(0, 255, (60, 80, 3), np.uint8)), "not a mask"),
        ("a.png", Image.new("1", (9000, 20)), "4096"),
        ("a.png", Image.fromarray(255 - 255 * ONE), "invert it"),
        ("a.png", "text", "not an image"),
        ("a.roi", "Iout", "an ImageJ ROI"),
        ("a.zip", "PK\x03\x04", "a ZIP archive"),
        ("a.xml", "<a/>", "not CVAT"),
        ("a.json", "{", "not valid JSON"),
        ("a.json", ENDLESS, "finite"),
        ("a.json", "[]", "neither LabelMe"),
        ("a.json", '{"shapes": []}', "imageHeight"),
        ("a.nrrd", "text", "damaged"),
    ],
)
def test_what_cannot_be_read_names_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content) if isinstance(content, str) else content.save(tmp_path / name)
    with pytest.raises(InputError, match=cause):
        read_drawings(tmp_path / name)
