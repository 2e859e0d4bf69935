"""What a program that depends on a run needs of it, and the tools that show one."""

import re
import shutil
import subprocess
import sys
import threading
import time
import urllib.request
from pathlib import Path

import av
import numpy as np
import pytest

from segcast import Control, InputError, Mark, Rle, Segmenter, Spacing, Subscriber
from segcast.stream.sources import Frame, Source
from segcast.wire import requests
from segcast.wire.address import Address
from tests.helpers import command, drawn, first, running, scripted, started, until
from tests.scans import sliding

UNIT = Path(__file__).parent.parent / "examples/segcast.service"


@pytest.fixture
def playing(fake, phantom, endpoint):
    plan = {"address": Address(endpoint), "loop": True, "drawings": drawn(phantom.frame(0)[1], names={1: "gum"})}
    with running(scripted(phantom, range(60)), fake, **plan) as loop:
        yield loop


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_unit_is_valid_and_its_command_can_be_stopped_and_started_again(clip, endpoint, tmp_path):
    unit = UNIT.read_text().replace("/opt/segcast/bin", str(Path(sys.executable).parent))
    (tmp_path / UNIT.name).write_text(unit := unit.replace("/dev/video0", "lavfi:testsrc2=size=320x240,realtime"))
    checked = subprocess.run(["systemd-analyze", "verify", tmp_path / UNIT.name], capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    shutil.copytree(clip, tmp_path, dirs_exist_ok=True)
    for _ in range(2):
        run = [*re.search("ExecStart=(.*)", unit)[1].split(), "--publish", endpoint]
        with Subscriber(endpoint) as subscriber, started(run, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
            first(subscriber, lambda result: result.frame)
            process.terminate()
            assert process.wait(60) == 0
    assert len([*tmp_path.glob("runs/20??-??-??_*/masks.json")]) == 2


def test_a_stall_is_heard_before_the_fourth_frame_is_due_whatever_rate_the_source_claims(fake, phantom, endpoint):
    resumed, period_s = threading.Event(), 0.2

    def frames(_):
        for index in range(1000):
            resumed.wait() if index == 12 else time.sleep(period_s)
            yield Frame(phantom.frame(index)[0], None)

    with (
        Subscriber(endpoint) as subscriber,
        running(Source("feed", frames, live=True), fake, address=Address(endpoint)),
    ):
        health = first(subscriber, lambda result: result.frame == 10).health
        assert (health.fps, health.dropped, health.stalled) == (pytest.approx(5, rel=0.3), 0, False)
        stalled = first(subscriber, lambda result: result.feed != "live")
        assert (stalled.feed, stalled.health.stalled, stalled.health.fps) == ("frozen", True, 0)
        assert stalled.health.frame_age_s < 3 / health.fps
        resumed.set()
        first(subscriber, lambda result: result.feed == "live" and result.frame > stalled.frame)


def test_an_objects_velocity_is_in_its_own_unit_and_starts_anew_with_a_drawing():
    segmenter, (frames, truths) = Segmenter(track={"method": "flow"}), sliding(8)
    segmenter.spacing, step = Spacing(0.1, 0.1), np.argwhere(truths[1]).mean(0) - np.argwhere(truths[0]).mean(0)
    found = [
        segmenter.step(rgb, None if at % 7 else truths[at], seconds=0.02).objects[0] for at, rgb in enumerate(frames)
    ]
    assert found[0].velocity is found[7].velocity is None
    assert found[6].velocity == pytest.approx(0.1 * step[::-1] / 0.02, abs=1) and step.any()


def test_an_undo_is_no_motion_and_a_late_reader_gets_no_old_mask_as_live(playing, endpoint):
    control = Control(endpoint)
    with Subscriber(endpoint) as subscriber:
        result = first(subscriber, lambda result: result.frame and result.objects[0].velocity)
        control.send(requests.Pause(True))
        time.sleep(1.5)
        assert subscriber.receive(1).feed == "frozen"
        control.correct(control.pin(), Mark(1, mask=Rle.of(np.roll(result.labels, 60, 1))))
        control.undo()
        first(subscriber, lambda result: result.objects[0].drawn)
        assert first(subscriber, lambda result: not result.objects[0].drawn).objects[0].velocity is None


def test_a_frame_that_was_pinned_before_a_restart_is_refused(fake, phantom, endpoint):
    control, plan = Control(endpoint), {"address": Address(endpoint), "attended": True}
    with running(scripted(phantom, range(9)), fake, **plan) as loop:
        until(lambda: loop.sink.current)
        frame = control.pin()
    with running(scripted(phantom, range(9)), fake, **plan), pytest.raises(InputError, match="an earlier run"):
        control.annotate(frame, Mark(point=(9, 9)))


def test_each_result_comes_with_its_own_picture_even_to_a_slow_reader(playing, phantom, endpoint):
    with Subscriber(endpoint, pictures=True) as subscriber:
        for wait_s in (0, 0, 0, 0.6, 0, 0):
            time.sleep(wait_s)
            result = first(subscriber, lambda result: result.frame)
            errors = [
                abs(result.picture - np.int16(phantom.frame(result.position + by)[0])).mean() for by in (-1, 0, 1)
            ]
            assert np.argmin(errors) == 1
    assert result.health.answer_age_s < 5 and result.health.latency_ms > 0


def test_ffmpeg_plays_the_overlay_only_with_the_token_and_old_masks_go(playing, viewer):
    def coloured(frame):
        return frame.height == 240 and (np.diff(np.int16(frame.to_ndarray(format="rgb24")[60:]))[..., 0] > 60).sum()

    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(viewer.url.replace(viewer.token, "guess") + "overlay.mjpeg")
    with av.open(f"{viewer.url}overlay.mjpeg", timeout=30) as stream:
        frames = stream.decode(video=0)
        until(lambda: coloured(next(frames)) > 100)
        playing.stop.set()
        playing.sink.publisher = None
        until(lambda: not coloured(next(frames)))


def test_reruns_file_has_pictures_masks_and_measures(playing, endpoint, tmp_path):
    chunks = pytest.importorskip("rerun.chunk")
    with started(command("listen", endpoint, "--rerun", "--save", file := tmp_path / "a.rrd")) as process:
        until(lambda: file.exists() and file.stat().st_size > 300_000)
        process.terminate()
        assert process.wait(60) == 0
    columns = {}
    for chunk in chunks.RrdReader(file).stream():
        for name, values in zip((batch := chunk.to_record_batch()).column_names, batch.columns, strict=True):
            if name not in ("captured", "log_time"):
                columns.setdefault((chunk.entity_path, name.rpartition(":")[2]), []).extend(values.to_pylist())
    assert bytes(columns["/feed/picture", "blob"][0][0]).startswith(b"\xff\xd8")
    masks = dict(zip(columns["/feed/masks", "frame"], columns["/feed/masks", "buffer"], strict=True))
    frame, (area,) = columns["/area_px/1", "frame"][2], columns["/area_px/1", "scalars"][2]
    assert sum(masks[frame][0]) == pytest.approx(area, rel=0.02) and "gum" in str(columns["/feed", "context"][0])
