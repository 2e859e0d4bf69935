"""Marking clips and feeds from a library, with real weights. Each seed of the phantom is another patient."""

import json
import shutil
import time
from argparse import Namespace
from contextlib import suppress
from itertools import islice

import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks import common, points
from benchmarks.common import save, write_video
from segcast import Control, InputError, Mark, Rle, Subscriber
from segcast.cli import app
from segcast.configs import values
from segcast.engine.backends import load_engines
from segcast.formats import coco
from segcast.formats.label_images import png_of
from segcast.modes.library.finder import Finder, settings_for
from segcast.modes.library.references import Reference
from segcast.phantom import Phantom
from segcast.project.drawings import Drawing, Drawings
from segcast.project.library import search
from segcast.prompters import lines, matching
from segcast.prompters.geometry import dice
from segcast.stream.scout import LEAST_SCORE, finder_for
from segcast.stream.sources import Frame, Source, open_source
from segcast.stream.startup import open_run
from segcast.study import jobs
from segcast.study.library import read_library
from segcast.study.queue import Queue
from segcast.wire import requests
from segcast.wire.address import Address
from tests import fakes
from tests.helpers import first, go_to, overlap, played, rows_of, running, until, viewing
from tests.pages import click, expect, opened, press

SHIFTS = {"a": (-50, 20), "b": (45, -25), "c": (0, 35)}


def patient(name, index=0):
    return Phantom((240, 320), seed=ord(name)).frame(index, SHIFTS.get(name, (0, 0)))


def portrait():
    from matplotlib.cbook import get_sample_data

    return np.array(Image.open(get_sample_data("grace_hopper.jpg")).resize((320, 240)))


@pytest.fixture
def study(tmp_path, segmenter, monkeypatch):
    """library/ holds a traced clip and a traced picture, and clips/ two untraced patients and something else."""
    monkeypatch.setattr(jobs, "models_for", lambda *_: segmenter.models)
    monkeypatch.chdir(tmp_path)
    for folder in ("library", "clips"):
        (tmp_path / folder).mkdir()
    write_video(tmp_path / "library/x.mp4", (patient("x", index)[0] for index in range(2)))
    (tmp_path / "library/x.png").write_bytes(png_of(patient("x")[1], {1: "<b>Cyst</b>"}))
    Image.fromarray(patient("c")[0]).save(tmp_path / "library/c.png")
    (tmp_path / "library/c-mask.png").write_bytes(png_of(7 * patient("c")[1], {7: "<b>cyst</b>"}))
    for name in "ab":
        write_video(tmp_path / f"clips/{name}.mp4", (patient(name, index)[0] for index in range(4)))
    write_video(tmp_path / "clips/other.mp4", [portrait()] * 2)
    return tmp_path


@pytest.fixture(scope="module")
def engines():
    return load_engines(settings_for("auto"), 2)


def batch(*options, clips="clips"):
    app(["batch", clips, "--out", "out", *options], standalone_mode=False)


def dices(folder, name):
    masks = sorted(folder.glob("masks/*.png"))
    return [dice(np.array(Image.open(file)) > 0, patient(name, int(file.stem))[1] > 0) for file in masks]


def test_a_library_takes_one_name_for_one_object_and_no_unchecked_mask(study):
    guessed = Drawings().registry.including({2: "guess"})
    found = Drawings().with_found(0, {2: Drawing(Rle.of(patient("a")[1]), 0.9)}, guessed)
    shutil.copy(study / "clips/a.mp4", study / "library")
    coco.write_drawings(study / "library/a.mp4.json", found)
    library = read_library([study / "library"])
    assert (len(library.references), library.registry.names) == (2, {1: "<b>Cyst</b>"})
    coco.write_drawings(study / "library/a.mp4.json", Drawings(guessed, found.frames, found=True, approved=True))
    assert {*read_library([study / "library"]).registry.names.values()} == {"<b>Cyst</b>", "guess"}
    with pytest.raises(InputError, match="holds no clip or picture that has been annotated"):
        read_library([study / "clips"])


def test_a_batch_is_marked_checked_in_the_page_and_run_again(study, page, endpoint):
    batch("--library", "library")
    a, b, other = rows_of(study / "out/summary.csv")
    assert [(row["status"], row["review"]) for row in (a, b, other)] == [*[("done", "unchecked")] * 2, ("skipped", "")]
    assert "ejection_fraction" not in a and "was found" in other["error"]
    for name in "ab":
        frames = rows_of(study / f"out/clips/{name}/measurements.csv")
        assert len(scores := dices(study / "out/clips" / name, name)) == 4 and min(scores) > 0.85
        assert sorted(row["origin"] for row in frames) == ["imported", *["tracked"] * 3]
        assert max(frames, key=lambda row: float(row["confidence"]))["origin"] == "imported"
    page.goto((study / "out/report.html").as_uri())
    expect(page.locator("section li b").first).to_have_text("<b>Cyst</b>")
    assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True] * 4

    unsure, surer = (row["clip"] for row in sorted((a, b), key=lambda row: float(row["confidence"])))
    with opened(page, "annotate", "out", "--publish", endpoint) as process:

        def go_on(key, to):
            page.wait_for_timeout(800)  # A sooner press is taken for a double one.
            press(page, key)
            expect(page.locator("#source")).to_contain_text(f"{to}.mp4")
            expect(page.locator("#objects b")).to_contain_text("%")

        expect(page.locator("#clips span")).to_have_text(["other", unsure, surer])
        expect(page.locator("#standing")).to_contain_text("frame")
        go_on("q", unsure)
        expect(page.locator("#approval")).to_have_text("Approve, and next", timeout=3000)
        corrected = int(page.locator("#scrub").input_value())
        page.locator("#objects .correct").click()
        press(page, "p")
        click(page, (20, 20), (80, 20), (80, 70), (20, 70))
        page.wait_for_timeout(800)
        press(page, "q")  # It only accepts the mark.
        expect(page.locator("#objects b")).to_have_text("drawn")
        press(page, "z")
        expect(page.locator("#objects b")).to_contain_text("%")
        control = Control(endpoint)
        control.correct(control.pin(), Mark(1, mask=Rle.of(patient(unsure, corrected)[1])))
        go_on("q", surer)
        process.terminate()
        assert process.wait(60) == 0
    reviews = {row["clip"]: row["review"] for row in rows_of(study / "out/summary.csv")}
    assert reviews == {unsure: "approved", surer: "unchecked", "other": "approved"}
    origins = [row["origin"] for row in rows_of(study / f"out/clips/{unsure}/measurements.csv")]
    assert origins == ["drawn" if at == corrected else "tracked" for at in range(4)]
    assert [entry.name for entry in Queue(study / "out").entries] == [surer, "other", unsure]
    assert len(read_library([study / "out"]).references) == 1

    for _ in range(2):  # The approved clip has joined the library, so the rest is marked again, once.
        batch("--library", "library")
        assert {folder.name for folder in study.glob("out/replaced/*")} == {f"{unsure}-1", f"{surer}-1"}
    app(["measure", "out", "--out", "all.csv"], standalone_mode=False)
    assert [row["clip"] for row in rows_of(study / "all.csv")] == [*"aaaabbbb"]


def test_annotate_offers_what_it_finds_and_saves_only_what_is_approved(study, page, endpoint):
    with opened(page, "annotate", "clips", "--library", "library", "--publish", endpoint):
        for name, key in (("a", "n"), ("b", "q")):
            expect(page.locator("#source")).to_contain_text(f"{name}.mp4")
            expect(page.locator("#objects b")).to_contain_text("%")
            page.wait_for_timeout(800)
            press(page, key)
        expect(page.locator("#clips small")).to_have_text(["not marked", "approved", "not marked"])
    assert [file.name for file in study.glob("clips/*.json")] == ["b.mp4.json"]
    batch()
    assert [row["review"] for row in rows_of(study / "out/summary.csv")] == ["", "approved", ""]
    assert {row["drawn"] for row in rows_of(study / "out/clips/b/measurements.csv")} == {"0"}


def test_a_manifests_reference_is_looked_for_and_any_other_value_is_only_copied(study):
    save(patient("b")[1], study / "b.png")
    (study / "list.csv").write_text(
        "source,annotation,Reference\nclips/a.mp4,library/c-mask.png,library/c.png\nclips/b.mp4,b.png,55\n"
    )
    batch(clips="list.csv")
    assert min(dices(study / "out/clips/a", "a")) > 0.85
    rows = rows_of(study / "out/summary.csv")
    assert [(row["Reference"], row["review"]) for row in rows] == [("library/c.png", "unchecked"), ("55", "")]


def test_a_live_feed_is_marked_when_its_object_comes_and_again_after_a_take(study, segmenter, endpoint):
    showing = [portrait()]

    def frames(_):
        while True:
            time.sleep(0.05)
            yield Frame(common.noisy(showing[0], np.random.default_rng(), 12), None)

    plan = {"address": Address(endpoint), "library": read_library([study / "library"]), "out": study / "live"}
    with Subscriber(endpoint) as subscriber, running(Source("feed", frames, live=True, fps=20), segmenter, **plan):
        control = Control(endpoint)
        assert not first(subscriber, lambda result: (result.frame or 0) > 20).objects and control.status().searching
        for name in "ab":
            showing[0], truth = patient(name)
            result = first(subscriber, lambda result: overlap(result, truth) > 0.85)  # noqa: B023
            assert not result.objects[0].drawn and result.objects[0].name == "<b>Cyst</b>"
            control.send(requests.Drop(1))
            assert not control.status().searching
            control.send(requests.Undo())

            def taken():
                with suppress(InputError):  # It is found again a moment after the undo.
                    return control.send(requests.Take("one"))

            until(taken)
        until(lambda: not control.status().searching)
        showing[0], gone_at = 0 * showing[0], time.time()
        first(subscriber, lambda now: (now.captured_at or 0) > gone_at and [o.state for o in now.objects] == ["lost"])
        assert not control.status().searching  # A lost object is the tracker's to find.


def test_a_curve_and_a_landmark_are_found_in_another_patient(study, segmenter):
    def marks(name):
        rows, columns = np.nonzero(patient(name)[1])
        left, right, middle = columns.min(), columns.max(), rows.mean()
        top = [(x, rows[columns == x].min()) for x in np.linspace(left + 6, right - 6, 8).astype(int)]
        return np.array(top, float), np.array([right, middle])

    shutil.rmtree(study / "library")
    (study / "library").mkdir()
    for name in "cx":
        Image.fromarray(patient(name)[0]).save(study / f"library/{name}.png")
        outline = cv2.findContours(patient(name)[1], cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0][0][:, 0]
        top, end = marks(name)
        kinds = {"cyst": ("polygon", outline), "roof": ("linestrip", top), "end": ("point", end[None])}
        shapes = [{"label": k, "shape_type": kind, "points": (p + 0.5).tolist()} for k, (kind, p) in kinds.items()]
        (study / f"library/{name}.json").write_text(
            json.dumps({"shapes": shapes, "imageHeight": 240, "imageWidth": 320})
        )
    library = read_library([study / "library"])
    (found,) = search(finder_for(library, segmenter.models), {0: patient("a")[0]}, [1, 2, 3], None).values()
    top, end = marks("a")
    distances = np.linalg.norm(np.argwhere(found[2].mask.decode())[:, None, ::-1] - lines.resample(top, 99), axis=2)
    assert distances.min(0).mean() < 3 and np.linalg.norm(lines.place_of(found[3].mask.decode()) - end) < 10


def test_a_landmark_in_an_area_keeps_its_place_there_and_one_in_plain_speckle_is_unsure(engines):
    def reference(name, speckle):
        rgb, cyst = patient(name)
        dots = {2: lines.place_of(cyst > 0), 3: np.array(speckle)}
        masks = {1: cyst > 0} | {label: lines.dot(point, cyst.shape) for label, point in dots.items()}
        return Reference(rgb, {label: Rle.of(mask) for label, mask in masks.items()})

    references = [reference("c", (90, 70)), reference("x", (230, 190))]
    finder = Finder(references, {1: "area", 2: "landmark", 3: "landmark"}, engines)
    for name in "ab":
        rgb, cyst = patient(name)
        found = finder.find({0: rgb}, [1, 2, 3])[0]
        assert np.linalg.norm(lines.place_of(found[2].mask) - lines.place_of(cyst > 0)) < points.NEAR * 320
        assert 0.5 < found[2].score <= found[1].score
        assert 3 not in found or found[3].score < LEAST_SCORE


def test_a_landmark_keeps_its_side_and_its_area_among_pictures_that_have_only_the_landmark(engines):
    def right_end(cyst):
        rows, columns = np.nonzero(cyst)
        return np.array([columns.max(), rows.mean()])

    def reference(name, labels):
        rgb, cyst = patient(name)
        masks = {1: cyst > 0, 2: lines.dot(right_end(cyst), cyst.shape)}
        return Reference(rgb, {label: Rle.of(masks[label]) for label in labels})

    references = [reference("x", [1, 2]), *(reference(name, [2]) for name in "cdefg")]
    finder = Finder(references, {1: "area", 2: "landmark"}, engines)
    for name in "ab":
        found = finder.find({0: patient(name)[0]}, [1, 2])[0]
        x, y = place = lines.place_of(found[2].mask).round().astype(int)
        assert found[1].mask[y, x] and not found[1].mask[y - 1 : y + 2, x - 1 : x + 2].all()
        assert np.linalg.norm(place - right_end(patient(name)[1])) < 10


def test_landmarks_are_sure_on_hearts_where_they_are_right_and_unsure_on_nerves_where_they_are_not(shared, engines):
    def found(suite):
        trials = points.trials(shared / "data" / suite, Namespace(first=6, every=99, size=3), engines)
        hosted = islice((trial for name, trial in trials if name == "landmark with its area"), 15)
        return np.array([(trial.found.score, np.median(trial.errors)) for trial in hosted]).T

    scores, errors = found("echo")
    assert np.median(scores) > 0.6 and np.median(errors) < points.NEAR
    scores, errors = found("nerve")
    assert np.median(scores[errors > points.NEAR]) < 0.4


def test_carotids_are_found_in_another_patient_and_not_in_a_polyp(shared, segmenter, tmp_path):
    *others, last = common.clips(shared / "data/carotid")[:4]
    for clip in others:
        (tmp_path / clip.name).symlink_to(clip)
    library = read_library([tmp_path])
    results = played(open_source(str(last / "video.mp4")).part(0, 6), segmenter, library=library)
    assert np.mean([overlap(*pair) for pair in zip(results, common.load(last)[1], strict=False)]) > 0.88
    with pytest.raises(InputError, match="none of the library's objects was found"):
        played(open_source(str(shared / "data/polyp/15/video.mp4")), segmenter, library=library)


def test_a_drawing_replaces_a_found_mask_and_a_not_here_does_not():
    mask, registry = np.eye(20, dtype=bool), Drawings().registry.including({1: None, 2: None})
    found = Drawings().with_found(5, dict.fromkeys((1, 2), Drawing(Rle.of(mask), 0.8)), registry)
    edited = found.drawn(9, {1: mask, 2: mask & False}, registry)
    assert (edited.positions(1), edited.positions(2)) == ([9], [5, 9])


def test_the_chosen_pictures_cover_each_kind_that_is_not_known():
    random = np.random.default_rng(0)
    kinds = random.normal(size=(3, 6, 6, 32))
    pictures = [matching.unit(kinds[kind] + random.normal(0, 0.2, kinds[0].shape)) for kind in (0, 0, 0, 1, 1, 2)]
    assert [(0, 0, 0, 1, 1, 2)[row] for row in matching.covering(pictures, np.ones(6), 3)] == [0, 1, 2]
    assert matching.covering(pictures, np.ones(6), 1, known=[pictures[0], pictures[3]]) == [5]


def test_names_are_read_as_people_type_them():
    assert values.names("liver, cystic duct") == {1: "liver", 2: "cystic duct"}
    assert values.names(" 2 = liver; 6:tool,hook,") == {2: "liver", 6: "tool", 7: "hook"}
    for text in ("1=a,1=b", "a,,b", "0=background"):
        with pytest.raises(InputError, match="should look like"):
            values.names(text)


def test_a_correction_ends_an_approval_and_is_not_lost_to_a_changed_annotation(study, segmenter, endpoint):
    save(patient("a")[1], study / "clips/a.png")
    batch()
    control, done = Control(endpoint), study / "out/clips/a"
    with viewing(study / "clips/a.mp4", segmenter, endpoint, done):
        assert control.send(requests.Approve()).state.approved
        control.correct(go_to(control, 2), Mark(1, mask=Rle.of(patient("a", 2)[1])))
        assert not control.status().approved and control.send(requests.Undo()).state.approved
        control.send(requests.Redo())
    with pytest.raises(InputError, match="were corrected since"):
        app(["measure", "out", "--out", "all.csv"], standalone_mode=False)
    with pytest.raises(InputError, match="one run's output"):
        read_library([done])
    batch()
    (study / "clips/a.png").write_bytes(png_of(patient("a")[1], {1: "renamed"}))
    batch()
    assert "was also corrected" in rows_of(study / "out/summary.csv")[0]["error"]
    shutil.copy(done / "drawings.json", study / "clips/a.mp4.json")
    batch()
    assert [row["drawn"] for row in rows_of(done / "measurements.csv")] == [*"1010"]


def test_scene_mode_is_not_taught_what_a_librarys_picture_leaves_open(study):
    truth = 3 * patient("c")[1]
    truth[:40] = 255
    save(truth, study / "library/c-mask.png")
    assert np.array_equal(read_library([study / "library"], classes=True).pictures()[-1].labels, truth)


def test_a_found_ventricle_gets_no_ejection_fraction(study):
    echo = fakes.fake("echo")
    results = played(open_source("clips/a.mp4"), echo, library=read_library([study / "library"]))
    assert "found from a library" in results[-1].objects[0].heart.reason


def test_the_queue_goes_back_once_for_the_clips_that_were_jumped_over(study):
    save(patient("a")[1], study / "clips/a.png")
    batch()
    queue, visited = Queue(study / "out"), []
    queue.turn_to(1)
    while queue.turned and len(visited) < 9:
        visited.append(queue.at)
        queue.turn_to(None)
    assert visited == [1, 2, 0]


def test_the_queue_removes_only_a_folder_that_it_made_and_nobody_used(study, segmenter, endpoint):
    save(patient("a")[1], study / "clips/a.png")
    batch()
    for name in ("drawings.json", "made.json"):
        (study / "out/clips/a" / name).unlink()
    queue = Queue(study / "out")
    for at in range(len(queue.clips)):
        queue.at = at
        with open_run(queue.plan(queue.settings, Address(endpoint)), segmenter.models) as loop:
            queue.opened(at, loop.drawings)
        queue.closed(at)
    assert [folder.name for folder in study.glob("out/clips/*")] == ["a"]
    assert min(dices(study / "out/clips/a", "a")) > 0.85
