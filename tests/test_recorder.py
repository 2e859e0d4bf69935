import errno
import json
import subprocess
import sys
import threading
import time
from contextlib import nullcontext

import av
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from segcast import Spacing, Subscriber
from segcast.formats import output_folder
from segcast.formats.annotations import read_drawings
from segcast.stream.sources import Frame, Source, open_source
from tests.helpers import command, drawn, first, overlap, played, rows_of, running, scripted, started, until


def test_a_run_is_recorded_whole_and_can_be_replayed(segmenter, phantom, tmp_path):
    frames = [phantom.frame(0)[0], phantom.frame(2)[0], 0 * phantom.frame(0)[0]]
    source = Source("phantom", lambda _: (Frame(rgb, index / 10) for index, rgb in enumerate(frames)))
    drawings = drawn(phantom.frame(0)[1], names={1: '=HYPERLINK("x"), é'})
    results = played(
        source,
        segmenter,
        drawings=drawings,
        out=tmp_path,
        filming={"overlay", "feed"},
        spacing=Spacing(0.5, 0.5),
    )

    rows = rows_of(tmp_path / "measurements.csv")
    assert rows[0]["name"] == '\'=HYPERLINK("x"), é'
    assert [(row["source_time"], row["state"], row["unit"]) for row in rows[1:]] == [
        ("0.1", "tracked", "mm"),
        ("0.2", "lost", "mm"),
    ]
    assert (float(rows[0]["area"]), rows[2]["area"], rows[2]["perimeter"]) == (drawings.image().sum() / 4, "", "")
    assert json.loads((tmp_path / "summary.json").read_text())["spacing"] == {
        "x_mm": 0.5,
        "y_mm": 0.5,
        "origin": "user",
    }
    coco = COCO(tmp_path / "masks.json")
    assert len(coco.imgs) == 3 and np.array_equal(coco.annToMask(coco.imgToAnns[1][0]), results[1].labels)

    feed, overlay = (list(open_source(str(tmp_path / name)).frames(0)) for name in ("feed.mkv", "overlay.mkv"))
    assert [(frame.time, frame.rgb.tobytes()) for frame in feed] == [
        (i / 10, rgb.tobytes()) for i, rgb in enumerate(frames)
    ]
    assert [np.ptp(frame.rgb, axis=2).max() > 50 for frame in overlay] == [True, True, False]
    again = played(
        open_source(str(tmp_path / "feed.mkv")), segmenter, drawings=read_drawings(tmp_path / "masks/000000.png")
    )
    assert overlap(again[1], results[1].labels) == 1


def test_after_a_kill_the_output_opens(clip, endpoint, tmp_path):
    run = command("run", clip / "video.mp4", "--annotation", clip / "mask.png", "--loop")
    with (
        Subscriber(endpoint) as subscriber,
        started([*run, "--publish", endpoint, "--out", tmp_path, "--record-feed"], stdout=subprocess.DEVNULL),
    ):
        first(subscriber, lambda result: (result.frame or 0) > 75)
    masks = [np.asarray(Image.open(file)) for file in tmp_path.glob("masks/[0-9]*")]
    with av.open(str(tmp_path / "feed.mkv")) as video:
        filmed = len(list(video.decode(video=0)))
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert not summary["complete"] and summary["recorded"] > 0
    assert len(masks) <= len(rows_of(tmp_path / "measurements.csv")) <= len(masks) + 1 <= filmed + 9


@pytest.mark.parametrize("fault", ["slow", "full"])
def test_a_bad_disk_is_reported_and_never_stalls_the_masks(fake, phantom, tmp_path, monkeypatch, caplog, fault):
    mended, write = threading.Event(), output_folder.write_whole

    def faulty(file, data):
        if fault == "full" and not mended.is_set():
            raise OSError(errno.ENOSPC, "No space left on device")
        mended.wait()
        write(file, data)

    monkeypatch.setattr(output_folder, "write_whole", faulty)
    ending = pytest.raises(OSError, match="No space left") if fault == "full" else nullcontext()
    with ending, running(scripted(phantom, range(5)), fake, loop=True, out=tmp_path) as loop:
        until(lambda: loop.sink.stats.published > 30)
        assert {"slow": "too slow", "full": "No space left"}[fault] in caplog.text
        mended.set()
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["unrecorded"] > 10 and summary["recorded"] + summary["unrecorded"] == summary["published"]


@pytest.mark.skipif(sys.platform != "linux", reason="It limits another process")
def test_a_disk_that_fills_leaves_true_counts_and_no_drafts_and_subscribers_hear_of_it(clip, endpoint, tmp_path):
    import resource

    run = command("run", clip / "video.mp4", "--annotation", clip / "mask.png", "--loop", "--duration", 5)
    with (
        Subscriber(endpoint) as subscriber,
        started(command("listen", endpoint), stdout=subprocess.DEVNULL) as listen,
        started([*run, "--publish", endpoint, "--out", tmp_path], stdout=subprocess.DEVNULL) as process,
    ):
        first(subscriber, lambda result: result.frame)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
        assert "too large" in first(subscriber, lambda result: result.feed == "ended").error
        assert (process.wait(30), listen.wait(30)) == (1, 1)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert not summary["complete"] and summary["unrecorded"] == summary["published"] - summary["recorded"] > 0
    assert summary["recorded"] == len(list(tmp_path.glob("masks/*"))) == len(rows_of(tmp_path / "measurements.csv"))
    assert summary["recorded"] == len(COCO(tmp_path / "masks.json").imgs) and not list(tmp_path.rglob(".*"))


def test_closing_waits_for_a_slow_disk(fake, phantom, tmp_path, monkeypatch):
    write = output_folder.coco.write
    monkeypatch.setattr(output_folder.coco, "write", lambda *given: (time.sleep(1.5), write(*given)))
    with running(scripted(phantom, range(5)), fake, out=tmp_path) as loop:
        until(loop.stop.is_set)
    assert len(COCO(tmp_path / "masks.json").imgs) == loop.sink.stats.published > 0
