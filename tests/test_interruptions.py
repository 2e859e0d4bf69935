"""Disks that fill, folders that go, and signals. Unfinished work never looks whole."""

import json
import shutil
import signal
import subprocess
import sys

import pytest
from pycocotools.coco import COCO

from benchmarks import common
from segcast import Control, Mark, Rle, Subscriber
from segcast.formats.saved_project import SavedProject
from segcast.phantom import Phantom
from segcast.stream.sources import Frame, Source
from segcast.wire import requests
from tests.helpers import (
    command,
    drawn,
    first,
    go_to,
    idle,
    played,
    rows_of,
    running,
    scripted,
    segcast,
    started,
    until,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="They limit and signal other processes")
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@pytest.fixture(scope="module")
def long_clips(tmp_path_factory):
    folder, phantom = tmp_path_factory.mktemp("long"), Phantom((480, 640))
    frames = [phantom.frame(at)[0] for at in range(30)]
    for name, count in (("a", 2), ("b", 600)):
        common.write_video(folder / f"{name}.mp4", (frames[at % 30] for at in range(count)))
        common.save(phantom.frame(0)[1], folder / f"{name}.png")
    return folder


def test_what_a_full_disk_refused_is_written_once_it_has_room(clip, phantom, endpoint, tmp_path, monkeypatch):
    import resource

    monkeypatch.setenv("BROWSER", "true")
    out, control, most = tmp_path / "out", Control(endpoint), resource.RLIM_INFINITY
    run = command("run", clip / "video.mp4", "--view", "--publish", endpoint, "--out", out)
    with Subscriber(endpoint) as subscriber, started(run, **QUIET) as process:
        first(subscriber, lambda result: result.frame is not None)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, most))
        control.send(requests.Annotate(go_to(control, 0), (Mark(mask=Rle.of(phantom.frame(0)[1])),)))
        control.send(requests.Track(0))
        idle(control)
        assert "too large" in control.status().disk_error
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (most, most))
        until(lambda: not control.status().disk_error)
        process.terminate()
        assert process.wait(60) == 0
    saved = SavedProject.read(out)
    assert (saved.summary["complete"], saved.summary["unrecorded"], [*saved.drawings.frames]) == (True, 0, [0])
    assert [row["state"] for row in rows_of(out / "measurements.csv")] == ["tracked"] * 12


def test_a_run_whose_folder_was_deleted_stays_out_of_the_next_runs(fake, phantom, tmp_path):
    def frames(_):
        while True:
            yield Frame(phantom.frame(0)[0], None)

    out = tmp_path / "out"
    with (
        pytest.raises(OSError, match="cannot write"),
        running(Source("feed", frames, live=True), fake, out=out) as loop,
    ):
        until(lambda: loop.sink.stats.published > 3)
        out.rename(tmp_path / "bin")
        until(lambda: loop.sink.recorder.failure)
        shutil.rmtree(tmp_path / "bin")
        played(scripted(phantom, range(5)), fake, drawings=drawn(phantom.frame(0)[1]), out=out)
        published = loop.sink.stats.published
        until(lambda: loop.sink.stats.published > published + 5)
    assert len([*out.glob("masks/*")]) == 5 and json.loads((out / "summary.json").read_text())["source"] == "phantom"


def stopped(arguments, once):
    with started(command(*arguments), stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        until(once)
        process.terminate()
        assert process.stderr.read().splitlines()[-1] == "segcast: it was stopped before the end"
        assert process.wait() == 128 + signal.SIGTERM


@pytest.mark.parametrize("how", [[], ["--training-set"]])
def test_a_stopped_export_leaves_nothing(long_clips, tmp_path, how):
    out = tmp_path / "out"
    arguments = "export", long_clips / "b.mp4", "--masks", long_clips / "b.png", "--out", out, *how
    stopped(arguments, lambda: out.exists())
    assert not out.exists()


def test_a_stopped_batch_says_which_clips_are_done(long_clips, tmp_path):
    stopped(
        ("batch", long_clips, "--out", tmp_path),
        lambda: (tmp_path / "clips/a").exists() and [*tmp_path.glob(".unfinished/*/masks/*")],
    )
    assert [row["status"] for row in rows_of(tmp_path / "summary.csv")] == ["done", "unfinished"]


def test_tracking_back_writes_as_it_goes_and_a_stopped_run_is_not_complete(long_clips, tmp_path):
    shutil.copy(long_clips / "b.png", mask := tmp_path / "frame_570.png")
    arguments = "run", long_clips / "b.mp4", "--annotation", mask, "--every-frame", "--out", (out := tmp_path / "out")
    stopped(arguments, (out / "masks/000567.png").exists)
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["complete"], summary["error"]) == (False, "it was stopped before the end")
    assert not (out / "masks/000000.png").exists() and "567" in {
        row["frame"] for row in rows_of(out / "measurements.csv")
    }


def test_a_killed_live_run_gets_its_coco_file(clip, endpoint, tmp_path):
    feed, out = "lavfi:testsrc2=size=320x240,realtime", tmp_path / "out"
    marked = "--reference", clip / "first.png", "--annotation", clip / "mask.png"
    with started(command("run", feed, *marked, "--publish", endpoint, "--out", out), **QUIET):
        until(lambda: len([*out.glob("masks/[0-9]*")]) > 10)
    for number, arguments in enumerate(([out], [feed, "--masks", out])):
        assert segcast("export", *arguments, "--out", tmp_path / str(number)).returncode == 0
        assert len(COCO(tmp_path / f"{number}/masks.json").imgs) == len([*out.glob("masks/[0-9]*")])
