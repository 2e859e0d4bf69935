"""A project keeps what was approved: through edits, undo, a restart, a batch and an export."""

import json
import shutil
import time

import numpy as np
import pytest

from benchmarks import common, phantoms
from benchmarks.common import write_video
from segcast import Control, InputError, Live, Mark, Rle, Segmenter, Subscriber
from segcast.formats.annotations import read_drawings
from segcast.formats.journal import Journal
from segcast.formats.saved_project import SavedProject
from segcast.phantom import Phantom
from segcast.project.drawings import Drawings
from segcast.prompters.geometry import dice, sdf_of
from segcast.stream.sources import Frame, Source, open_source
from segcast.study import annotating, batch, jobs
from segcast.study.manifest import read_folder
from segcast.study.training import export_set
from segcast.tracking.keyframes import is_other_phase
from segcast.tracking.picture import Picture
from segcast.tracking.track import Keyframe
from segcast.wire import requests
from segcast.wire.address import Address
from tests import fakes
from tests.helpers import (
    at_rest,
    drawn,
    first,
    go_to,
    idle,
    on_screen,
    overlap,
    played,
    rows_of,
    running,
    scripted,
    viewing,
)

TWO = Phantom((240, 320), 2)


@pytest.fixture
def video(tmp_path):
    (tmp_path / "clips").mkdir()
    return write_video(tmp_path / "clips/a.mp4", (TWO.frame(index)[0] for index in range(30)))


@pytest.fixture
def control(endpoint):
    return Control(endpoint)


def mark(control, position, label, name=None):
    return control.annotate(go_to(control, position), Mark(label, name, Rle.of(TWO.frame(position)[1] == label)))


def track(control):
    control.send(requests.Track(0))
    idle(control)


def masks_of(folder, serial=1):
    records = Journal.read(folder)
    return {r.number: found.mask for r in records for found in r.result.objects if found.serial == serial}


def test_a_real_clip_has_the_same_masks_on_screen_after_reopening_and_afresh(shared, control, endpoint, tmp_path):
    clip, polyps = shared / "data/polyp/04", Segmenter("endoscope", model={"every": 4})
    truths = common.load(clip)[1]
    with viewing(clip / "video.mp4", polyps, endpoint, tmp_path):
        for position in (0, 16, 23):
            control.annotate(go_to(control, position), Mark(1, mask=Rle.of(truths[position] == 1)))
            track(control)
        screen = [on_screen(control, position).objects for position in range(len(truths))]
    with viewing(clip / "video.mp4", polyps, endpoint, tmp_path):
        assert not control.status().progress
        assert [on_screen(control, position).objects for position in range(35, 48)] == screen[35:]
    afresh = played(open_source(str(clip / "video.mp4")), polyps, drawings=read_drawings(tmp_path / "drawings.json"))
    assert [at_rest(result) for result in afresh] == screen


def test_every_frame_gives_the_segmenters_masks(segmenter):
    results = played(scripted(TWO, range(5)), segmenter, drawings=drawn(TWO.frame(0)[1]))
    stepped = [segmenter.step(TWO.frame(at)[0], None if at else TWO.frame(0)[1]) for at in range(5)]
    assert [*map(at_rest, results)] == [*map(at_rest, stepped)]


@pytest.mark.parametrize("position", [0, 9])
def test_drawing_another_object_does_not_change_one_that_is_being_tracked(fake, video, control, endpoint, position):
    with viewing(video, fake, endpoint, video.parent / "alone"):
        mark(control, 0, 1)
        track(control)
    with viewing(video, fake, endpoint, video.parent / "both"):
        mark(control, 0, 1)
        control.send(requests.Track(0))
        mark(control, position, 2)
        track(control)
    assert masks_of(video.parent / "both") == masks_of(video.parent / "alone")
    assert len(masks_of(video.parent / "both", 2)) == 30


def test_not_here_on_a_moving_live_feed_stops_the_mask_for_good_and_can_be_undone(
    segmenter, phantom, endpoint, control
):
    def frames(_):
        for index in range(10_000):
            time.sleep(0.03)
            yield Frame(phantom.frame(index)[0], index / 30)

    rgb, labels = phantom.frame(0)
    plan = {"drawings": Drawings(drawn(labels).registry), "references": [(rgb, labels)], "address": Address(endpoint)}
    with Subscriber(endpoint) as subscriber, running(Source("probe", frames, live=True), segmenter, **plan) as loop:
        seen = first(subscriber, lambda result: (result.frame or 0) > 20 and result.labels.any())
        frozen = control.pin()
        first(subscriber, lambda result: result.frame > frozen + 10)
        control.absent(frozen, 1)
        since, answers, later = control.pin(), loop.answers, []
        first(subscriber, lambda result: later.append(result) or loop.answers > answers + 8)
        assert seen.objects and not any(result.labels.any() for result in later if result.frame > since)
        assert control.undo() == f"Not here for object 1 on frame {frozen}"
        back = control.send(requests.Pin()).result
        assert overlap(back, phantom.frame(round(30 * back.source_time))[1]) > 0.8
        control.redo()
        assert not control.send(requests.Pin()).result.labels.any()


def test_not_here_in_a_file_means_the_same_when_played_tracked_and_on_every_frame(
    fake, video, control, endpoint, tmp_path
):
    with viewing(video, fake, endpoint, tmp_path / "out"):
        mark(control, 0, 1)
        control.absent(go_to(control, 10), 1)
        mark(control, 20, 1)
        control.absent(go_to(control, 25), 1)
        go_to(control, 22)
        assert [on_screen(control, at).labels.any() for at in range(23, 28)] == [True, True, False, False, False]
        track(control)
    results = played(open_source(str(video)), fake, drawings=read_drawings(tmp_path / "out/drawings.json"))
    assert masks_of(tmp_path / "out") == {result.position: result.objects[0].mask for result in results}
    assert [result.position for result in results if not result.labels.any()] == [10, *range(25, 30)]


def test_an_object_that_is_absent_on_each_frame_does_not_make_the_model_run_on_each():
    sparse, drawings = fakes.fake(model={"every": 8}), drawn(TWO.frame(0)[1])
    for position in range(1, 17):
        drawings = drawings.drawn(position, {2: np.zeros((240, 320), bool)}, drawings.registry)
    played(scripted(TWO, range(17)), sparse, drawings=drawings)
    assert [frame for frame, _ in sparse.models.model.requests] == [0, 8, 16]


@pytest.mark.parametrize("how", ["undo", "remove"])
def test_a_stray_object_leaves_no_trace_in_the_folder_or_a_training_set(fake, video, control, endpoint, tmp_path, how):
    with viewing(video, fake, endpoint, out := tmp_path / "out"):
        mark(control, 0, 1)
        track(control)
        mark(control, 7, 2, "slip")
        go_to(control, 8)
        go_to(control, 9)
        control.undo() if how == "undo" else control.remove(2)
    assert {row["name"] for row in rows_of(out / "measurements.csv")} == {"object 1"}
    assert export_set(str(video), out, tmp_path / "set") == {"drawn": 1, "tracked": 29}
    assert "slip" not in (tmp_path / "set/coco.json").read_text() + (out / "masks.json").read_text()


def test_a_removed_object_of_a_live_feed_keeps_what_was_published_but_is_not_drawn(endpoint, control, tmp_path):
    with Live(publish=endpoint, out=tmp_path) as live:
        for index in range(3):
            live.step(TWO.frame(index)[0], None if index else TWO.frame(0)[1])
        control.remove(2)
    rows = [(row["frame"], row["origin"]) for row in rows_of(tmp_path / "measurements.csv") if row["id"] == "2"]
    assert rows == [("1", "tracked")] and json.loads((tmp_path / "summary.json").read_text())["removed"] == [2]


def test_a_runs_masks_given_as_an_annotation_stay_the_models(fake, video, tmp_path):
    blanked = scripted(TWO, range(4))
    frames = [Frame(frame.rgb * (at != 2), None) for at, frame in enumerate(blanked.frames(0))]
    source = Source("phantom", lambda start: iter(frames[start:]))
    before = played(source, fake, drawings=drawn(TWO.frame(0)[1] == 1), out=tmp_path / "out")
    again = played(source, fake, drawings=read_drawings(tmp_path / "out/masks.json"))
    assert [(r.objects[0].origin, r.objects[0].drawn) for r in again] == [("drawn", True), *[("imported", False)] * 3]
    assert [(r.objects[0].mask, r.objects[0].confidence) for r in again] == [
        (r.objects[0].mask, r.objects[0].confidence) for r in before
    ]


def test_each_edit_is_undone_and_redone_by_name(fake, video, control, endpoint, tmp_path):
    y, x = np.argwhere(TWO.frame(0)[1] == 1).mean(0)
    edits = {
        "the drawing of gum on frame 0": lambda: mark(control, 0, 1, "gum"),
        "the caliper on gum": lambda: control.caliper(control.pin(), (x, y - 30), (x, y + 30)),
        "the calibration": lambda: control.send(requests.Calibrate((0, 0), (100, 0), 25)),
        "Not here for gum on frame 9": lambda: control.absent(go_to(control, 9), 1),
        "deleting Not here for gum on frame 9": lambda: control.erase(9, 1),
        "renaming gum to bone": lambda: control.rename(1, "bone"),
        "deleting the caliper on bone": lambda: control.erase_caliper(1),
        "deleting the drawing of bone on frame 0": lambda: control.erase(0, 1),
    }

    def state():
        return (file := tmp_path / "out/drawings.json").exists() and file.read_text(), on_screen(control, 0).objects

    with viewing(video, fake, endpoint, tmp_path / "out"):
        states = [state(), *((edit() and 0) or state() for edit in edits.values())]
        assert states[2][1][0].caliper and not states[-1][1]
        assert [(control.undo(), state()) for _ in edits] == [*zip(edits, states[:-1], strict=True)][::-1]
        assert [(control.redo(), state()) for _ in edits] == [*zip(edits, states[1:], strict=True)]
        for refused, cause in ((control.redo, "nothing to redo"), (lambda: control.erase(3, 1), "no object 1")):
            with pytest.raises(InputError, match=cause):
                refused()


def test_a_mended_curve_stays_a_curve(fake, video, control, endpoint, tmp_path):
    with viewing(video, fake, endpoint, tmp_path / "out"):
        (curve,) = control.annotate(frame := control.pin(), Mark(1, curve=((40, 60), (200, 80)))).objects
        (mended,) = control.correct(frame, Mark(1, mask=Rle.of(np.roll(curve.mask.decode(), 3, 0)))).objects
        (tmp_path / "mask.png").write_bytes(control.send(requests.Reference(frame)).mask_png)
    assert (
        mended.curve and mended.measures.area == 0 and read_drawings(tmp_path / "mask.png").registry.kind(1) == "curve"
    )


def test_a_project_opens_again_after_a_crash_and_finishes_what_was_left(fake, video, control, endpoint, tmp_path):
    with viewing(video, fake, endpoint, out := tmp_path / "out"):
        mark(control, 0, 1)
        track(control)
        crashed = shutil.copytree(out, tmp_path / "crashed")
        control.annotate(go_to(control, 10), Mark(1, mask=Rle.of(np.roll(TWO.frame(10)[1] == 1, 9, 0))))
        idle(control)
        with pytest.raises(InputError, match="another run is writing"), viewing(video, fake, "ipc://unused", out):
            pass
    shutil.copy(out / "drawings.json", crashed)
    with (crashed / "frames.jsonl").open("a") as journal:
        journal.write('{"mask": "0000')
    with viewing(video, fake, endpoint, crashed):
        idle(control)
    assert masks_of(crashed) == masks_of(out)


def test_a_folder_of_another_file_is_refused_and_a_renamed_file_is_known(fake, video, endpoint, tmp_path):
    with viewing(video, fake, endpoint, tmp_path / "out"):
        pass
    saved, renamed = SavedProject.read(tmp_path / "out"), video.rename(tmp_path / "b.mp4")
    saved.check_is_of(str(renamed), open_source(str(renamed)).fingerprint)
    with pytest.raises(InputError, match="another version of this file"):
        saved.check_is_of(str(video), open_source(str(write_video(video, [TWO.frame(3)[0]]))).fingerprint)


def test_takes_and_an_edited_png_are_there_after_reopening(fake, video, control, endpoint, tmp_path):
    with viewing(video, fake, endpoint, out := tmp_path / "out"):
        mark(control, 0, 1)
        track(control)
        control.take("first")
        mark(control, 0, 2)
        track(control)
    taken = masks_of(out)
    common.save(
        edited := np.where(np.roll(TWO.frame(5)[1] == 2, 70, 0), 2, taken[5].decode()).astype(np.uint8),
        out / "masks/000005.png",
    )
    with viewing(video, fake, endpoint, out):
        idle(control)
        (shown,) = on_screen(control, 5).objects
        assert control.status().take_names == ("first",) and (shown.id, shown.drawn, shown.mask) == (
            2,
            True,
            Rle.of(edited == 2),
        )
        control.take("second")
    assert masks_of(out) == taken and [row["take"] for row in rows_of(out / "takes.csv")] == ["first", "second"]


def test_batch_uses_the_approved_masks_and_redoes_a_mended_clip(fake, video, control, endpoint, tmp_path, monkeypatch):
    other = fakes.fake(track={"edges": False, "undamping": 0})
    monkeypatch.setattr(jobs, "models_for", lambda *_: other.models)

    def annotate(position):
        plan = annotating.Folder(read_folder(video.parent)).plan(fake.settings, Address(endpoint))
        with running(plan.source, fake, **{key: value for key, value in vars(plan).items() if key != "source"}):
            mark(control, position, 1)
            track(control)
        assert [
            error
            for _, error in batch.run_batch(read_folder(video.parent), jobs.Job(other.settings, tmp_path / "results"))
        ] == [None]
        assert masks_of(tmp_path / "results/clips/a") == masks_of(plan.out)
        return masks_of(plan.out)

    before, after = annotate(0), annotate(20)
    assert before != after and not other.models.model.requests
    assert masks_of(tmp_path / "results/replaced/a-1") == before
    assert export_set(str(video.parent), tmp_path / "results", tmp_path / "set") == {"drawn": 2, "tracked": 28}


@pytest.mark.parametrize("inner", [1, 2])
def test_a_cavity_inside_its_walls_outline_is_followed_and_both_are_measured_whole(phantom, inner):
    echo, cavity = Segmenter("echo", model={"every": 4}), phantom.frame(0)[1] == 1
    marks = {inner: cavity, 3 - inner: sdf_of(cavity) > -14}
    drawings = Drawings().drawn(0, marks, Drawings().registry.including(dict.fromkeys(marks)))
    *_, last = played(scripted(phantom, range(10)), echo, drawings=drawings)
    truth, found = phantom.frame(9)[1] == 1, {found.id: found.mask.decode() for found in last.objects}
    assert dice(last.labels == inner, truth) > 0.93 and dice(found[3 - inner], sdf_of(truth) > -14) > 0.9


@pytest.fixture(scope="module")
def heart():
    """One beat of a chamber whose ejection fraction is 54, from its largest to its smallest at 19 and back."""
    frames, truths = zip(*phantoms.chamber(112, 0.4, 1), strict=True)
    order = common.there_and_back(len(frames))
    return [frames[at] for at in order], [truths[at] for at in order]


def beat(live, heart, beats, marks={}):  # noqa: B006
    for index, rgb in enumerate(heart[0] * beats):
        result = live.step(rgb, marks.get(index), seconds=0.02)
    return result


def test_a_removed_tracing_gives_no_ejection_fraction(heart, endpoint, control, tmp_path):
    with Live("echo", fps=50, publish=endpoint, out=tmp_path) as live:
        beat(live, heart, 2, {0: Mark(1, mask=sdf_of(heart[1][0]) > -12)})
        control.remove(1)
        (shown,) = beat(live, heart, 3, {0: Mark(2, mask=heart[1][0])}).objects
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["ejection_fraction"] == shown.heart.ejection_fraction and [*summary["hearts"]] == ["2"]
    assert {row["id"] for row in rows_of(tmp_path / "beats.csv")} == {"2"}


def test_after_a_correction_the_rejected_tracing_does_not_return_and_its_beats_do_not_count(heart):
    echo, truth = Segmenter("echo"), heart[1][0]
    beat(echo, heart, 3, {0: Mark(1, mask=sdf_of(truth) > -8)})
    (corrected,) = beat(echo, heart, 3, {2: Mark(1, mask=heart[1][2])}).objects
    assert min(found.ed_frame for found in corrected.heart.beats) >= 3 * len(heart[0])
    assert corrected.measures.area == pytest.approx(truth.sum(), rel=0.08)


def test_a_second_tracing_rescales_the_beats_of_a_live_feed(heart, endpoint, control):
    with Live("echo", fps=50, publish=endpoint) as live:
        (before,) = (result := beat(live, heart, 3, {0: Mark(1, mask=heart[1][0])})).objects
        smallest = len(heart[0]) // 2
        traced = sdf_of(heart[1][smallest]) > 1.5
        control.annotate(result.frame - smallest + 1, Mark(1, mask=Rle.of(traced)))
        after = control.send(requests.Pin()).result.objects[0].heart
        control.undo()
        assert control.send(requests.Pin()).result.objects[0].heart == before.heart
    assert len(after.beats) == len(before.heart.beats) > 1
    assert after.ejection_fraction == pytest.approx(100 * (1 - (traced.sum() / heart[1][0].sum()) ** 1.5), abs=3)
    assert after.ejection_fraction > before.heart.ejection_fraction + 5


def test_a_tracing_of_the_other_phase_is_told_from_a_correction_on_real_hearts(shared):
    second, correction = [], []
    for clip in common.clips(shared / "data/echo"):
        frames, truths = common.load(clip)
        full, least = (Keyframe(Picture(frames[at]), truths[at] == 1) for at in (0, -1))
        second += [is_other_phase(full, least), is_other_phase(least, full)]
        for off_px in (-15, 10):
            correction.append(is_other_phase(Keyframe(Picture(frames[1]), sdf_of(full.mask) > off_px), full))
    assert np.mean(second) > 0.9 and not any(correction)


def test_the_timeline_shows_no_confidence_at_a_not_here(fake, video, control, endpoint):
    with viewing(video, fake, endpoint, video.parent / "out"):
        mark(control, 0, 1)
        control.absent(go_to(control, 9), 1)
        track(control)
        (lane,) = control.send(requests.Timeline()).lanes
    assert all(lane.confidence[:9]) and not any(lane.confidence[9:])
