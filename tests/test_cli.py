"""The commands, each in a process of its own."""

import csv
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from benchmarks.common import save
from segcast import Subscriber
from segcast.cli import app
from segcast.prompters.geometry import dice
from tests.helpers import command, first, free_port, segcast, started


def marked(clip):
    return [clip / "video.mp4", "--annotation", clip / "mask.png"]


def refused(process, cause):
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1), process.stderr
    assert cause in process.stderr


def test_every_frame_writes_the_contracts_folder(clip, phantom, tmp_path):
    script = Path(__file__).parent.parent / "run_stream.py"
    subprocess.run([sys.executable, script, *marked(clip), "--every-frame", "--out", tmp_path], check=True)
    files = sorted((tmp_path / "masks").iterdir())
    assert [file.name for file in files] == [f"{index:06d}.png" for index in range(12)]
    assert Image.open(files[-1]).mode == "P"
    assert dice(np.asarray(Image.open(files[-1])) == 1, phantom.frame(11)[1] == 1) > 0.95
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert [summary[key] for key in ("captured", "published", "dropped", "model_frames")] == [12, 12, 0, 12]
    assert {"format_version", "latency_ms", "settings", "backend", "weights"} < summary.keys()
    rows = list(csv.DictReader((tmp_path / "measurements.csv").read_text().splitlines()))
    assert [row["frame"] for row in rows] == [str(index) for index in range(12)]
    assert float(rows[0]["area"]) == phantom.frame(0)[1].sum()


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize(("stop", "how"), [(signal.SIGINT, []), (signal.SIGTERM, ["--every-frame", "--loop"])])
def test_the_demo_stops_on_a_signal_with_complete_output(endpoint, tmp_path, stop, how):
    demo = command("demo", "--no-view", "--publish", endpoint, "--out", "out", *how)
    with (
        Subscriber(endpoint) as subscriber,
        started(command("listen", endpoint), stdout=(tmp_path / "lines").open("w")) as listen,
        started(demo, cwd=tmp_path) as process,
    ):
        assert first(subscriber, lambda result: (result.model_frame or 0) > 3).objects[0].state == "tracked"
        process.send_signal(stop)
        assert (process.wait(30), listen.wait(30)) == (0, 0)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["complete"] and summary["published"] == len(list(tmp_path.glob("out/masks/*"))) > 3
    assert json.loads((tmp_path / "lines").read_text().splitlines()[-1])["feed"] == "ended"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("gone.mp4", None, "No such file"), ("empty.mp4", "", "is empty"), ("notes.txt", "words\n" * 999, "not a video")],
)
def test_a_bad_source_is_one_line(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_text(content)
    refused(segcast("run", tmp_path / name), cause)


@pytest.mark.parametrize(("mask", "cause"), [(np.ones((50, 60)), "60x50"), (np.zeros((240, 320)), "no object")])
def test_a_bad_mask_is_one_line_and_leaves_no_folder(clip, tmp_path, mask, cause):
    save(mask.astype(np.uint8), tmp_path / "mask.png")
    refused(segcast("run", clip / "video.mp4", "--annotation", tmp_path / "mask.png", "--out", tmp_path / "out"), cause)
    assert not (tmp_path / "out").exists()


def test_a_port_in_use_is_one_line(clip):
    with socket.create_server(("127.0.0.1", port := free_port())):
        refused(segcast("run", *marked(clip), "--publish", f"tcp://127.0.0.1:{port}"), "in use")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--preset", "xray"], "unknown preset"),
        (["--backend", "abacus"], "backend"),
        (["--colour"], "--colour"),
        (["--publish", "5555"], "should look like"),
        (["--out", "."], "not empty"),
    ],
)
def test_a_bad_option_is_one_line(clip, options, cause):
    refused(segcast("run", *marked(clip), *options, cwd=clip), cause)


def test_a_live_source_needs_a_reference_and_refuses_every_frame(clip):
    live = ["run", "lavfi:testsrc2,realtime", "--annotation", clip / "mask.png"]
    refused(segcast(*live), "--reference")
    refused(segcast(*live, "--reference", clip / "first.png", "--every-frame"), "--every-frame")


def test_weights_that_cannot_be_had_are_one_line(tmp_path):
    unreachable = {
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
        "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}",
    }
    refused(segcast("download", env=os.environ | unreachable), "cannot get the weights")


def test_a_bad_profile_is_refused_before_any_weights_are_needed(clip, tmp_path):
    no_weights = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    run = ["run", clip / "video.mp4", "--preset", "surgery", "--profile", clip / "mask.png"]
    refused(segcast(*run, env=os.environ | no_weights), "not a segcast profile")


def test_downloaded_weights_need_no_network(loaded):
    process = segcast("download", env=os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"})
    assert (process.returncode, process.stderr) == (0, "")
    assert "facebook/sam2.1-hiera-tiny@de431c4" in process.stdout


def test_help_explains_every_option_and_shows_no_python_type():
    group = typer.main.get_command(app)
    for name, described in group.commands.items():
        assert all(parameter.help for parameter in described.params), name
        shown = CliRunner().invoke(app, [name, "--help"]).output
        assert "--help" in shown and not re.search(r"--[\w-]+ +<\w+", shown), name


def test_a_run_that_has_had_no_frame_says_so(endpoint):
    waited = segcast("run", f"zmq://127.0.0.1:{free_port()}", "--duration", 11, "--publish", endpoint)
    assert waited.returncode == 0 and "no frame yet" in waited.stdout and "None" not in waited.stdout
