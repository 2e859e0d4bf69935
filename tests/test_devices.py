"""Capture drivers and other systems' ways, as far as they can be had without them."""

import itertools
from pathlib import Path
from unittest.mock import Mock

import av
import numpy as np
import pytest

from segcast import InputError
from segcast.formats.files import write_whole
from segcast.stream import executor
from segcast.stream.sources import CaptureMode, capture, decoding, open_source

MOVING_BAR = "lavfi:color=black:320x240:60[a];color=white:60x200:60[b];[a][b]overlay=6*n:20"


def row_changes(name):
    *_, frame = itertools.islice(open_source(name).frames(0), 12)
    return np.count_nonzero(abs(np.diff(frame.rgb[30:210, :, 0].astype(int), axis=0)) > 50)


def test_a_feed_that_is_interlaced_and_does_not_say_so_loses_its_comb():
    assert (
        row_changes(
            f"{MOVING_BAR},format=gray,split[c][d];[d]scroll=hpos=0.02[e];[c][e]blend=all_expr=if(mod(Y\\,2)\\,A\\,B)"
        )
        == 0
    )


def test_a_progressive_feed_keeps_every_row(phantom, caplog):
    frames = [Mock(rgb=phantom.frame(index)[0]) for index in range(5)]
    assert list(capture._decombed("probe", iter(frames))) == frames


def test_each_driver_is_asked_in_its_own_words():
    mode = CaptureMode(pixel_format="mjpeg")
    assert capture.options_for("v4l2", mode) == {"input_format": "mjpeg"}
    assert capture.options_for("avfoundation", mode) == {"framerate": "30"}
    assert capture.options_for("dshow", CaptureMode(60, (1080, 1920), "nv12")) == {
        "video_size": "1920x1080",
        "framerate": "60",
        "pixel_format": "nv12",
    }


def test_a_device_that_is_never_ready_has_gone(monkeypatch):
    monkeypatch.setattr(decoding, "TIMEOUTS_S", (1, 0.05))
    device = Mock(demux=Mock(side_effect=av.BlockingIOError(11, "not ready")), streams=Mock(video=[None]))
    assert list(decoding._packets(device)) == []


def test_a_device_that_will_not_open_gives_ffmpegs_reason():
    with pytest.raises(InputError, match="No such filter: 'camera'"):
        next(open_source("lavfi:camera").frames(0))


def test_a_file_that_another_program_holds_open_does_not_end_the_run(tmp_path, monkeypatch, caplog):
    def refusing(draft, target, replace=Path.replace):
        if target.name == "summary.csv":
            raise PermissionError
        return replace(draft, target)

    write_whole(file := tmp_path / "summary.csv", b"old")
    with monkeypatch.context() as windows:
        windows.setattr(Path, "replace", refusing)
        write_whole(file, b"new")
    assert (tmp_path / "summary.new.csv").read_bytes() == b"new" and "open in another program" in caplog.text
    write_whole(file, b"newer")
    assert [(found.name, found.read_bytes()) for found in tmp_path.iterdir()] == [("summary.csv", b"newer")]


def test_a_clusters_worker_keeps_to_the_cores_that_it_reserved(monkeypatch):
    for name in ("Models", "cv2", "sys"):
        monkeypatch.setattr(executor, name, Mock())
    monkeypatch.setattr(executor, "cores", lambda: 64)
    executor.load_models(None, None, reserved=2)
    assert executor.Models.load.call_args.args[1] == 2
