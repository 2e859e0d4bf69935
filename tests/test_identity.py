"""A drawing stays on its frame and with its object, and a number stays the one that was shown."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import Image

from benchmarks.common import write_video
from segcast import Control, InputError, Mark, Rle, Spacing, Subscriber
from segcast.configs import Settings
from segcast.formats import coco
from segcast.formats.annotations import read_drawings
from segcast.measures.calipers import Calipers
from segcast.phantom import Phantom
from segcast.project.drawings import Drawings
from segcast.project.registry import Registry
from segcast.stream.plan import Plan
from segcast.stream.sources import Frame, Source, open_source
from segcast.stream.startup import open_run
from segcast.study import annotating
from segcast.study.manifest import Clip, read_folder
from segcast.tracking.picture import Picture
from segcast.wire import requests
from segcast.wire.address import Address
from tests.helpers import command, drawn, first, go_to, overlap, played, rows_of, running, scripted, started, until

TWO = Phantom((240, 320), 2)


def truth(position, label):
    return TWO.frame(position)[1] == label


def test_annotate_keeps_each_drawing_on_disk_whatever_becomes_of_it(tmp_path, endpoint):
    write_video(tmp_path / "a.mp4", (TWO.frame(index)[0] for index in range(12)))
    run, control = command("annotate", tmp_path, "--publish", endpoint), Control(endpoint, timeout_s=120)
    with started(run, env=os.environ | {"BROWSER": "true"}, stdout=subprocess.DEVNULL):
        control.send(requests.Calibrate((0, 0), (100, 0), 25))
        assert annotating.Folder(read_folder(tmp_path)).entries[0].frames == 0
        for position, label in ((0, 1), (11, 1), (0, 2)):
            control.annotate(go_to(control, position), Mark(label, "AB"[label - 1], Rle.of(truth(position, label))))
    drawings = read_drawings(tmp_path / "a.mp4.json")
    masks = {(at, label): drawing.mask for at in drawings.frames for label, drawing in drawings.on(at).items()}
    assert masks == {key: Rle.of(truth(*key)) for key in ((0, 1), (11, 1), (0, 2))}
    assert (drawings.registry.names, drawings.spacing((240, 320), None).x_mm) == ({1: "A", 2: "B"}, 0.25)


def test_a_drawing_that_cannot_be_saved_is_refused_and_can_be_sent_again(fake, tmp_path, endpoint):
    (folder := tmp_path / "clips").mkdir()
    video = write_video(folder / "a.mp4", (TWO.frame(index)[0] for index in range(12)))
    plan, control = (
        annotating.Folder([Clip("a", video, None)]).plan(Settings(), Address(endpoint)),
        Control(endpoint),
    )
    with running(plan.source, fake, address=plan.address, loop=True, save=plan.save):
        frame, mark = go_to(control, 3), Mark(mask=Rle.of(truth(3, 1)))
        folder.rename(tmp_path / "away")
        with pytest.raises(InputError, match="cannot save annotations"):
            annotating.check_writable(folder)
        with pytest.raises(InputError, match="cannot save"):
            control.annotate(frame, mark)
        (tmp_path / "away").rename(folder)
        assert [found.id for found in control.annotate(frame, mark).objects] == [1]
    assert read_drawings(folder / "a.mp4.json").positions(1) == [3]


def test_a_key_frame_fixes_only_its_objects_and_absence_is_said(segmenter, tmp_path):
    drawings = Drawings.of([(0, np.uint8(truth(0, 1))), (4, 2 * np.uint8(truth(4, 2)))])
    coco.write_drawings(tmp_path / "a.json", drawings.drawn(6, {1: np.zeros((240, 320))}, drawings.registry))
    results = played(scripted(TWO, range(7)), segmenter, drawings=read_drawings(tmp_path / "a.json"))
    assert min(overlap(results[at], TWO.frame(at)[1], label) for at in range(6) for label in (1, 2)) > 0.9
    assert [[found.drawn for found in results[at].objects] for at in (0, 4)] == [[True, False], [False, True]]
    assert [(found.state, found.drawn) for found in results[6].objects] == [("lost", True), ("tracked", False)]


def test_a_key_frame_is_met_after_a_seek_and_on_every_loop(segmenter, phantom, endpoint, tmp_path):
    key = np.roll(phantom.frame(40)[1], 5, 0)
    plan = {"drawings": drawn(key, 40), "address": Address(endpoint), "loop": True, "out": tmp_path}
    with Subscriber(endpoint) as subscriber, running(scripted(phantom, range(50)), segmenter, **plan):
        control = Control(endpoint)
        go_to(control, 42)
        assert overlap(first(subscriber, lambda result: result.position == 42), phantom.frame(42)[1]) > 0.8
        go_to(control, 35)
        control.send(requests.Pause(False))
        first(subscriber, lambda result: result.position == 5)
        first(subscriber, lambda result: (result.position or 0) > 40)
    assert [row["frame"] for row in rows_of(tmp_path / "measurements.csv") if row["drawn"] == "1"] == ["40", "90"]
    assert all(np.array_equal(Image.open(tmp_path / f"masks/{number:06d}.png"), key) for number in (40, 90))


def test_flow_does_not_bridge_a_seek(fake, phantom, endpoint):
    plan = {"drawings": drawn(phantom.frame(0)[1]), "address": Address(endpoint), "loop": True}
    with running(scripted(phantom, range(60)), fake, **plan) as loop:
        control, bridged = Control(endpoint), []
        for position in (20, 21, 20, 50):
            go_to(control, position)
            bridged.append(loop.session.tracker.warp is not None)
    assert bridged[1:] == [True, True, False]


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
def test_damaged_frames_keep_their_numbers(fake, phantom, tmp_path, caplog, codec):
    file, pictures = tmp_path / "a.mp4", [phantom.frame(2 * index)[0] for index in range(18)]
    with av.open(str(file), "w") as container:
        stream = container.add_stream(codec, 30, width=320, height=240, options={"g": "4", "bf": "0", "qmax": "4"})
        for rgb in (*pictures, None):
            container.mux(stream.encode(rgb if rgb is None else av.VideoFrame.from_ndarray(rgb, format="rgb24")))
    data = bytearray(file.read_bytes())
    with av.open(str(file)) as container:
        for packet in list(container.demux())[8:12]:
            data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    file.write_bytes(data)
    source, good = open_source(str(file)), [*range(8), *range(12, 18)]
    for start in (0, 9, 13):
        found = {
            at: np.argmin([np.abs(frame.rgb - 1.0 * rgb).mean() for rgb in pictures])
            for at, frame in source.numbered(start)
        }
        assert found == {at: at for at in good if at >= start}
    played(source, fake, drawings=drawn(phantom.frame(26)[1], 13), out=tmp_path / "out")
    assert sorted(int(png.stem) for png in tmp_path.glob("out/masks/*")) == good
    assert json.loads((tmp_path / "out/summary.json").read_text())["damaged"] == 4 and "8 to 11" in caplog.text
    with pytest.raises(InputError, match=r"frame 9 is annotated.*damaged"):
        played(source, fake, drawings=drawn(phantom.frame(18)[1], 9))


def test_drawings_that_overlap_are_both_measured_whole(fake, phantom):
    mask, drawings = phantom.frame(0)[1] == 1, drawn(phantom.frame(0)[1])
    drawings = drawings.drawn(0, {2: np.roll(mask, 9)}, drawings.registry.including({2: None}))
    (result,) = played(scripted(phantom, [0]), fake, drawings=drawings)
    assert [found.measures.area for found in result.objects] == [mask.sum()] * 2


def test_a_caliper_starts_each_loop_as_it_was_laid():
    mask, grey, calipers = (
        np.pad(np.ones((40, 50), np.uint8), ((30, 30), (50, 50))),
        np.zeros((100, 150), np.uint8),
        Calipers(),
    )
    calipers.lay(1, mask > 0, np.array([[70.0, 20], [70, 80]]), Picture.of(mask))
    calipers.read(mask, np.zeros(2), None, None)
    calipers.follow(np.float32(np.dstack([np.mgrid[-50:50, :150][0] / 2, grey])), mask.shape)
    assert calipers.read(mask, np.zeros(2), None, None)[1].thickness > 43
    calipers.follow(None, mask.shape)
    assert calipers.read(mask, np.zeros(2), None, None)[1].thickness == pytest.approx(40, abs=0.3)


def test_an_id_is_given_again_only_when_all_are_used_and_a_serial_never():
    registry = Registry()
    for _ in range(300):
        registry = registry.without(registry.serials)
        registry = registry.including({registry.free_id(): f"tooth {len(registry.names)}"})
    assert list(registry.names) == [*range(1, 255), *range(256, 302)] and len(set(registry.names.values())) == 300


def test_two_clients_new_marks_are_two_objects_and_a_reference_keeps_their_names(fake, endpoint, tmp_path):
    with running(scripted(TWO, range(9)), fake, address=Address(endpoint), loop=True):
        frame = go_to(control := Control(endpoint), 2)
        marks = [Mark(None, name, Rle.of(truth(2, label))) for label, name in ((1, "gum"), (2, "Zähne"))]
        tabs = [threading.Thread(target=control.annotate, args=(frame, mark)) for mark in marks]
        for step in (threading.Thread.start, threading.Thread.join):
            [step(tab) for tab in tabs]
        (tmp_path / "mask.png").write_bytes(control.send(requests.Reference(frame)).mask_png)
    drawings = read_drawings(tmp_path / "mask.png")
    assert {drawings.registry.name(label): drawing.mask for label, drawing in drawings.on(0).items()} == {
        m.name: m.mask for m in marks
    }


def test_a_take_holds_the_numbers_that_were_shown(segmenter, phantom, endpoint, tmp_path):
    plan = {"drawings": drawn(phantom.frame(0)[1]), "address": Address(endpoint), "loop": True, "out": tmp_path}
    with Subscriber(endpoint) as subscriber, running(scripted(phantom, range(60)), segmenter, **plan):
        go_to(control := Control(endpoint), 9)
        stale = first(subscriber, lambda result: result.position == 9)
        control.send(requests.Calibrate((0, 0), (100, 0), 25))
        with pytest.raises(InputError, match="changed since they were shown"):
            control.send(requests.Take("a", stale.frame, stale.revision))
        go_to(control, 3)
        shown = first(subscriber, lambda result: result.position == 3 and result.spacing)
        first(subscriber, lambda result: result.frame == shown.frame and result.objects != shown.objects)
        control.send(requests.Take("a", shown.frame, shown.revision))
    (row,) = rows_of(tmp_path / "takes.csv")
    assert (row["frame"], float(row["area"])) == ("3", shown.objects[0].measures.area)
    assert np.array_equal(Image.open(tmp_path / "masks/000003.png"), shown.labels)


def test_a_take_is_not_ended_on_a_feed_that_has_gone(fake, phantom, endpoint, tmp_path):
    plugged, (rgb, labels) = threading.Event(), phantom.frame(0)

    def frames(_):
        while plugged.is_set():
            yield Frame(rgb, time.sleep(0.03))

    plugged.set()
    plan = {"drawings": Drawings(drawn(labels).registry), "references": [(rgb, labels)], "address": Address(endpoint)}
    with (
        Subscriber(endpoint) as subscriber,
        running(Source("probe", frames, live=True), fake, **plan, out=tmp_path),
    ):
        assert first(subscriber, lambda result: result.frame).position is None
        plugged.clear()
        last = first(subscriber, lambda result: result.feed == "disconnected")
        for frame in (None, last.frame):
            with pytest.raises(InputError, match=r"disconnected|not held"):
                Control(endpoint).take("a", frame)


def test_a_request_that_timed_out_or_is_for_another_run_is_not_carried_out(fake, phantom, endpoint):
    with open_run(Plan(scripted(phantom, range(9)), address=Address(endpoint)), fake.models) as loop:
        with pytest.raises(TimeoutError):
            Control(endpoint, timeout_s=0.3).send(requests.Calibrate((0, 0), (100, 0), 25))
        time.sleep(0.2)
        loop.run()
    assert loop.drawings.calibration is None
    with running(scripted(phantom, range(9)), fake, address=Address(endpoint), loop=True):
        with pytest.raises(InputError, match="earlier run"):
            Control(endpoint).send(requests.Pause(True, run=loop.sink.last.run))
        assert not Control(endpoint).status().paused


def test_a_users_scale_ends_with_a_zoom_that_the_source_announces(fake, phantom):
    rgb, labels = phantom.frame(0)
    frames = [Frame(rgb, None, spacing=Spacing(mm, mm, "source")) for mm in (0.2, 0.1, 0.2)]
    source = Source("probe", lambda start: iter(frames[start:]))
    results = played(source, fake, drawings=drawn(labels), spacing=Spacing(0.3, 0.3))
    assert [result.objects[0].measures.area / labels.sum() for result in results] == pytest.approx([0.09, 0.01, 0.09])


def test_pins_and_previews_do_not_starve_the_model(segmenter, phantom, endpoint):
    plan = {"drawings": drawn(phantom.frame(0)[1]), "address": Address(endpoint), "loop": True}
    with running(scripted(phantom, range(600)), segmenter, **plan) as loop:
        control = Control(endpoint)
        until(lambda: loop.sink.current)
        until(lambda: control.preview(control.pin(), Mark(inside=((160, 120),)), quick=True).size and loop.answers > 3)


def test_tracking_back_holds_few_frames_at_a_time(segmenter, phantom, monkeypatch):
    source, starts = scripted(phantom, range(8)), []
    watched = replace(source, frames=lambda start: starts.append(start) or source.frames(start))
    whole = played(source, segmenter, drawings=drawn(phantom.frame(7)[1], 7))
    monkeypatch.setattr("segcast.stream.sources.source.HELD_BYTES", 3 * phantom.frame(0)[0].nbytes)
    parts = played(watched, segmenter, drawings=drawn(phantom.frame(7)[1], 7))
    assert starts[-3:] == [5, 2, 0] and [result.objects for result in parts] == [result.objects for result in whole]


def test_a_long_coco_file_is_not_decoded(tmp_path, monkeypatch, phantom):
    one = drawn(phantom.frame(0)[1])
    coco.write_drawings(tmp_path / "a.json", replace(one, frames=dict.fromkeys(range(1800), one.frames[0])))
    monkeypatch.setattr(Rle, "decode", None)
    assert len(read_drawings(tmp_path / "a.json").positions(1)) == 1800


def test_a_mask_outside_the_crop_leaves_the_frame_where_it_was(segmenter, phantom):
    segmenter.crop, (rgb, labels) = (0, 0, 40, 40), phantom.frame(0)
    with pytest.raises(InputError, match="outside the crop"):
        segmenter.step(rgb, labels)
    assert (segmenter.step(rgb).frame, segmenter.registry) == (0, Registry())


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_a_terminal_that_closes_leaves_complete_output(clip, endpoint, tmp_path):
    run = command("run", clip / "video.mp4", "--loop", "--publish", endpoint, "--out", tmp_path)
    heard = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL), "stdout": subprocess.DEVNULL}
    with Subscriber(endpoint) as subscriber, started(run, **heard) as process:
        first(subscriber, lambda result: result.frame)
        process.send_signal(signal.SIGHUP)
        assert first(subscriber, lambda result: result.feed == "ended").error is None
        assert json.loads((tmp_path / "summary.json").read_text())["complete"]
