"""Who made each mask, and what else a file must keep, through every reader and writer. No model runs here."""

import itertools
import json
import random
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from PIL import Image

from benchmarks.common import write_video
from segcast import InputError, Spacing, labels
from segcast.formats import coco, segmentations
from segcast.formats.annotations import read_drawings, read_references
from segcast.formats.journal import Record
from segcast.formats.label_images import png_of
from segcast.project.drawings import Calibration, Drawing, Drawings, PlacedCaliper
from segcast.project.registry import Registry
from segcast.project.results import measured
from segcast.stream.sources import open_source
from segcast.study.exchange import export_clip
from segcast.study.locating import drawings_for
from segcast.study.measuring import measure_masks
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
    file = saved(tmp_path, MIXED)
    assert read_drawings(file) == MIXED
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


def random_drawings(rng):
    """What a run may hold after any edits and takes, with ids that were used again."""
    registry, frames, calipers = Registry(), {}, {}
    for _ in range(rng.choice([0, 2, 8, 40])):
        label = rng.choice([1, 2, 3, 254])
        name, kind = rng.choice([None, "gum", ' Zahn "2" ']), rng.choice(["area", "curve", "landmark"])
        registry = registry.including({label: name}, {label: kind})
        serial, at = registry.serials[label], rng.randrange(6)
        if rng.random() < 0.8:
            drawing = rng.choice([Drawing(A), Drawing(B, rng.random()), Drawing(A, 0.0), LOST, NOT_HERE])
            frames.setdefault(at, {})[serial] = drawing._replace(group=rng.randrange(3))
        if rng.random() < 0.2:
            frames.setdefault(at, {})[255] = Drawing(rng.choice([B, EMPTY]))
        if rng.random() < 0.3:
            calipers[serial] = PlacedCaliper(at, (rng.random(), 2.0), (3.0, rng.random()))
        if rng.random() < 0.3:
            registry = registry.without(registry.serials)
    calibration = rng.choice([None, Calibration(Spacing(0.1, 0.2), SIZE, Spacing(0.3, 0.3, "DICOM"))])
    return Drawings(registry, frames, calibration, calipers)


def test_any_saved_drawings_reopen_exactly(tmp_path):
    for seed in range(200):
        drawings = random_drawings(random.Random(seed))
        registry = drawings.registry
        kept = {*registry.serials.values()}.union(*drawings.frames.values()) - {255}
        registry = Registry(
            {serial: registry.names[serial] for serial in kept},
            registry.serials,
            {s: registry.kinds[s] for s in registry.kinds.keys() & kept},
        )
        assert coco.read_saved(saved(tmp_path, drawings)) == replace(drawings, registry=registry), seed


def test_any_number_of_objects_may_have_ended(tmp_path):
    names = dict.fromkeys((1, *range(256, 600)), "tooth")
    drawings = Drawings(Registry(names, {1: 599}), {serial: {serial: Drawing(A)} for serial in names})
    file = saved(tmp_path, drawings)
    assert coco.read_saved(file) == drawings
    assert [category.get("ended") for category in json.loads(file.read_text())["categories"]] == [True] * 344 + [None]
    assert "group" not in file.read_text()


def test_an_object_with_no_drawing_is_saved_but_is_no_annotation(tmp_path):
    registry = Registry().including({1: "drawn", 2: "from a reference"})
    coco.write_drawings(file := tmp_path / "drawings.json", Drawings(registry))
    assert coco.read_saved(file) == Drawings(registry)
    assert read_drawings(saved(tmp_path, Drawings(registry, {0: {1: Drawing(A)}}))).registry.names == {1: "drawn"}


def test_groups_and_calipers_follow_a_category_that_is_renumbered(tmp_path):
    caliper, registry = PlacedCaliper(1, (1.0, 2.0), (3.0, 4.0)), Registry({2: "undrawn", 256: "gum"}, {2: 2, 5: 256})
    frames = {0: {256: Drawing(A, group=3)}, 1: {256: Drawing(EMPTY, group=4)}}
    back = read_drawings(saved(tmp_path, Drawings(registry, frames, calipers={256: caliper, 2: caliper})))
    assert (back.frames, back.calipers) == ({at: {1: drawn[256]} for at, drawn in frames.items()}, {1: caliper})


def test_a_caliper_outside_the_played_frames_is_left_out(video, tmp_path):
    calipers = {serial: PlacedCaliper(serial, (1.0, 2.0), (3.0, 4.0)) for serial in (1, 2)}
    file = saved(tmp_path, replace(MIXED, calipers=calipers))
    assert drawings_for(file, open_source(video).part(2, None)).calipers == {2: calipers[2]}


def test_of_two_released_categories_with_one_label_the_later_is_present(tmp_path):
    def as_released(document):
        for category in document["categories"]:
            category.pop("ended", None)
        document["categories"].reverse()

    names = {1: "first", 256: "second", 257: "third"}
    drawings = Drawings(Registry(names, {1: 257}), {at: {serial: Drawing(A)} for at, serial in enumerate(names)})
    assert coco.read_saved(edited(saved(tmp_path, drawings), as_released)) == drawings


def test_released_drawings_reopen(shared):
    file = shared / "released/c6b4d97/review/drawings.json"
    assert coco.read_saved(file) == read_drawings(file)


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.unlink(),
        lambda file: file.write_text(file.read_text()[:300]),
        lambda file: file.write_text("[]"),
        lambda file: edited(file, lambda document: document["categories"].pop()),
        lambda file: edited(file, lambda document: document["categories"][0].update(label=0)),
        lambda file: edited(file, lambda document: document["categories"][0].update(name=None)),
        lambda file: edited(file, lambda document: document["images"][0].update(absent=[9])),
        lambda file: edited(file, lambda document: document["images"][0].update(groups={"1": "x"})),
        lambda file: edited(file, lambda document: document["info"].update(calipers={"1": {}})),
        lambda file: edited(file, lambda document: document["annotations"][0]["segmentation"].update(counts="1")),
    ],
)
def test_damaged_drawings_are_refused(tmp_path, damage):
    damage(file := saved(tmp_path, MIXED))
    with pytest.raises(InputError):
        coco.read_saved(file)


@pytest.fixture
def slicer(video, tmp_path):
    """Exports drawings, lets a function change the voxels (x, y, slice) and header, and reads the file back."""
    nrrd = pytest.importorskip("nrrd")

    def round_trip(drawings, edit=lambda voxels, header: voxels):
        export_clip(video, saved(tmp_path, drawings), tmp_path / "out", None)
        voxels, header = nrrd.read(file := str(tmp_path / "out/clip.seg.nrrd"))
        nrrd.write(file, edit(voxels, header), header)
        back = read_drawings(tmp_path / "out/clip.seg.nrrd")
        return back.resized(SIZE, lambda mask: labels.padded(mask, SIZE)).frames

    return round_trip


def test_an_unchanged_segmentation_keeps_every_origin(slicer, video, tmp_path):
    assert slicer(MIXED) == MIXED.frames
    for name in ("masks.json", "clip.seg.nrrd"):
        measure_masks(tmp_path / "out" / name, video, tmp_path / f"{name}.csv", Spacing(1, 1))
    assert rows_of(tmp_path / "clip.seg.nrrd.csv") == rows_of(tmp_path / "masks.json.csv")


def test_origins_survive_cropping_renumbering_and_layers(slicer):
    def as_slicer_saves(voxels, header):
        header |= {"Segmentation_ReferenceImageExtentOffset": "10 8 1", "kinds": ["list", *header["kinds"]]}
        header["space directions"] = np.r_[[[np.nan] * 3], header["space directions"]]
        header |= {"Segment0_Layer": 1, "Segment0_LabelValue": 7, "Segment1_Layer": 0, "Segment1_LabelValue": 1}
        header["Segment0_Tags"] = f"Segmentation.Status:inprogress|{header['Segment0_Tags']}TerminologyEntry:~^^|"
        return np.uint8([voxels == 2, 7 * (voxels == 1)])[:, 10:50, 8:36, 1:5]

    assert slicer(MIXED, as_slicer_saves) == MIXED.frames


def test_what_is_edited_in_slicer_is_a_persons(slicer):
    def edit(voxels, _):
        voxels[voxels[..., 1] == 2, 1] = 0  # Erased beside another label.
        voxels[..., 2] = np.roll(voxels[..., 2], 1, 0)  # Moved, with the same area.
        voxels[..., 3] = 0  # Erased, and nothing is left on the slice.
        voxels[10:20, 8:18, [0, 5]] = 1  # Painted where it was lost, and on a frame that was never seen.
        return voxels

    assert slicer(MIXED, edit) == MIXED.frames | {
        0: {1: Drawing(A), 2: NOT_HERE},
        1: {1: Drawing(A), 2: NOT_HERE},
        2: {1: Drawing(block(11, 8, 21, 18)), 2: LOST},
        3: {1: NOT_HERE},
        5: {1: Drawing(A)},
    }


def test_an_earlier_releases_segmentation_is_imported(slicer):
    def as_released(voxels, header):
        header |= {"Segment0_Tags": "segcast.silent:4|", "Segment1_Tags": "segcast.silent:|"}
        return voxels

    a, b = Drawing(A, 1.0), Drawing(B, 1.0)
    assert slicer(MIXED, as_released) == {1: {1: a, 2: b}, 2: {1: a, 2: LOST}, 3: {1: LOST, 2: b}, 4: {2: b}}


def test_the_smaller_mask_is_exported_on_top_and_the_covered_one_is_not_taken_for_edited(slicer, tmp_path):
    inner = block(35, 25, 40, 30)
    nested = Drawings.named({0: {1: Drawing(inner, 0.5), 2: Drawing(B, 0.75)}, 1: {1: Drawing(A), 2: Drawing(A)}}, {})
    ring = Rle.of(B.decode() & ~inner.decode())
    assert slicer(nested) == {0: {1: Drawing(inner, 0.5), 2: Drawing(ring, 0.75)}, 1: {2: Drawing(A)}}
    assert read_drawings(tmp_path / "out/masks.json") == nested


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda voxels, header: 0 * voxels, "marks no object"),
        (lambda voxels, header: header.update(Segment0_Tags="segcast.slices:[[1,2|") or voxels, "damaged"),
    ],
)
def test_an_emptied_or_damaged_segmentation_is_refused(slicer, edit, cause):
    with pytest.raises(InputError, match=cause):
        slicer(MIXED, edit)


def test_the_tags_of_a_long_clip_are_read_whole(tmp_path):
    drawings = Drawings.named({at: {1: Drawing(A, 0.987)} for at in range(2000)}, {})
    segmentations.write(tmp_path / "a.seg.nrrd", drawings, (2000, *SIZE), None)
    assert read_drawings(tmp_path / "a.seg.nrrd").frames == drawings.frames


def test_a_reference_is_the_first_frame_that_has_a_mask(tmp_path):
    Image.fromarray(np.zeros(SIZE, np.uint8)).save(tmp_path / "picture.png")
    (reference,), _ = read_references([tmp_path / "picture.png"], [saved(tmp_path, MIXED)])
    assert np.array_equal(reference.labels, MIXED.image(1))


BOXES = {
    "wall": (8, 8, 48, 40),
    "cavity": (20, 16, 30, 26),
    "leaky": (39, 28, 49, 38),  # 90% of it is inside the wall,
    "astride": (40, 10, 50, 20),  # and 80% of this.
    "wide": (9, 8, 48, 39),
    "probe": (25, 0, 28, 48),
    "_background_": (20, 16, 25, 26),
    "__ignore__": (20, 16, 25, 26),
}


def outlined(folder, tool, names):
    boxes = [(name, *BOXES[name]) for name in names]
    if tool == "labelme":
        shapes = [{"label": name, "shape_type": "rectangle", "points": [box[:2], box[2:]]} for name, *box in boxes]
        (file := folder / "a.json").write_text(json.dumps({"imageHeight": 48, "imageWidth": 64, "shapes": shapes}))
    else:
        box = '<box z_order="{}" label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
        shapes = "".join(reversed([box.format(z, *shape) for z, shape in enumerate(boxes)]))
        image = f'<image name="a.png" height="48" width="64">{shapes}</image>'
        (file := folder / "a.xml").write_text(f"<annotations>{image}</annotations>")
    drawings = read_drawings(file)
    return {drawings.registry.name(label): drawn.mask.area() for label, drawn in drawings.on(0).items()}


@pytest.mark.parametrize("tool", ["labelme", "cvat"])
def test_an_outline_inside_another_stays_whole_in_any_order(tmp_path, tool):
    for areas in (
        {"wall": 1090, "cavity": 100, "leaky": 100},
        {"wall": 71, "wide": 1109, "cavity": 100},  # The wall is so thin that 90% of it is inside `wide`, too.
    ):
        for order in itertools.permutations(areas):
            assert outlined(tmp_path, tool, order) == areas, order


@pytest.mark.parametrize(
    ("order", "areas"),
    [
        ("astride wall", {"astride": 20, "wall": 1280}),
        ("wall astride", {"astride": 100, "wall": 1200}),
        ("cavity probe wall", {"cavity": 70, "probe": 78, "wall": 1180}),
        ("cavity wall _background_", {"cavity": 50, "wall": 1180}),
        ("cavity wall __ignore__", {"cavity": 50, "wall": 1180}),
        ("cavity _background_ wall", {"cavity": 50, "wall": 1230}),
        ("__ignore__ wall", {"wall": 1280}),
    ],
)
def test_otherwise_the_later_outline_wins(tmp_path, order, areas):
    assert outlined(tmp_path, "labelme", order.split()) == areas


def test_a_curve_in_a_saved_reference_stays_a_curve(tmp_path):
    image = np.uint8(2 * A.decode() + block(5, 40, 60, 43).decode())
    Image.fromarray(image).save(picture := tmp_path / "picture.png")
    (first := tmp_path / "a.png").write_bytes(png_of(np.uint8(image == 2), {1: "gum"}))
    (second := tmp_path / "b.png").write_bytes(png_of(image, {1: "needle", 2: "gum"}, {1: "curve"}))
    assert read_drawings(first).registry.kinds == {} and read_drawings(second).registry.kinds == {1: "curve"}
    _, classes = read_references([picture] * 2, [first, second])
    assert [classes.names[serial] for serial in classes.kinds] == ["needle"]


def run_folder(folder, frames, mode="track", **summary):
    """An output folder with these objects on each frame."""
    (folder / "masks").mkdir(parents=True)
    records = [Record(name, result) for name, result in results(*frames)]
    (folder / "frames.jsonl").write_bytes(b"".join(msgspec.json.encode(record) + b"\n" for record in records))
    for record in records:
        (folder / f"masks/{record.mask}.png").write_bytes(png_of(record.result.labels))
    names = {found.serial: found.name for objects in frames for found in objects}
    summary |= {"format_version": 1, "objects": names, "settings": {"mode": mode}}
    (folder / "summary.json").write_text(json.dumps(summary))
    coco.write(folder / "masks.json", results(*frames))
    return folder


def trained(video, masks, out):
    export_set(video, masks, out)
    document = json.loads((out / "coco.json").read_text())
    assert document.keys() == {"info", "images", "annotations", "categories"}
    return document


TWO_TOOLS = [found(1, A, "drawn", name="tool"), found(2, B, "drawn", name="tool")]
ONE_TOOL = [found(1, A, name="tool")]


@pytest.mark.parametrize("given", ["", "masks.json"])
def test_in_scene_mode_objects_of_one_name_are_one_class(video, tmp_path, given):
    run = run_folder(tmp_path / "run", [TWO_TOOLS, ONE_TOOL, ONE_TOOL], "scene")
    assert export_set(video, run / given, tmp_path / "set") == {"drawn": 1, "tracked": 2}
    assert np.array_equal(Image.open(tmp_path / "set/Annotations/480p/a/00000.png"), A.decode() | B.decode())


def test_in_track_mode_an_object_does_not_stand_for_another_of_its_name(video, tmp_path):
    run = run_folder(tmp_path / "a", [TWO_TOOLS, ONE_TOOL])
    assert export_set(video, run, tmp_path / "set") == {"drawn": 1, "tracked": 0}
    run = run_folder(tmp_path / "b", [TWO_TOOLS, [*ONE_TOOL, found(2, B, name="tool")], ONE_TOOL])
    assert export_set(video, run / "masks.json", tmp_path / "other") == {"drawn": 1, "tracked": 1}


def test_a_frame_needs_every_object_that_is_followed_beside_its_own(video, tmp_path):
    frames = [[found(1, A), found(2, B)], [found(2, B), found(3, A)], [found(4, A)], [found(5, A)]]
    document = trained(video, run_folder(tmp_path / "run", frames), tmp_path / "set")
    assert [image["frame"] for image in document["images"]] == [2, 3]


def test_removed_objects_are_left_out_and_cost_no_frames(video, tmp_path):
    mistake = found(2, B, "drawn", name="mistake")
    frames = [[found(1, A, "drawn"), found(2, B, name="mistake")], [found(1, A)], [found(1, EMPTY), mistake], [mistake]]
    document = trained(video, run_folder(tmp_path / "run", frames, removed=[2]), out := tmp_path / "set")
    assert [(image["frame"], image["drawn"]) for image in document["images"]] == [(0, True), (1, False)]
    assert "mistake" not in json.dumps(document)
    assert read_drawings(out / "Annotations/480p/a/00000.png") == Drawings.named({0: {1: Drawing(A)}}, {})


def test_imported_masks_are_trained_on_as_tracked(video, tmp_path):
    drawings = Drawings.named(
        {0: {1: Drawing(A)}, 1: {1: Drawing(A, 0.0)}, 2: {1: LOST}, 3: {1: NOT_HERE}}, {}, {1: "curve"}
    )
    document = trained(video, saved(tmp_path, drawings), tmp_path / "set")
    assert [(image["frame"], image["drawn"]) for image in document["images"]] == [(0, True), (1, False), (3, True)]
    assert [shape["origin"] for shape in document["annotations"]] == ["drawn", "imported"]
    assert read_drawings(tmp_path / "set/Annotations/480p/a/00000.png").registry.kinds == {1: "curve"}
