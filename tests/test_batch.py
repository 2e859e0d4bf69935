import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import suppress

import msgspec
import pytest

from benchmarks.common import save, write_video
from segcast import Control, InputError, Mark, Rle, configs
from segcast.cli import app
from segcast.configs import Settings
from segcast.formats.annotations import read_drawings
from segcast.study import batch, jobs
from segcast.study.manifest import read_folder, read_manifest
from segcast.wire import requests
from tests.helpers import command, rows_of, started, until

CLEAN = 'source,annotation,frame,crop,spacing,Site\na.mp4,a.png,0,"0,0,300,200",0.25,Malmö\nb.mp4,b.png,1,,,=1+1\n'
SAVED = (
    "\ufeffSource; ANNOTATION ;Frame;Crop;Spacing;Site;\r\n;;;;;;\r\n"
    ".\\a.mp4;a.png ;0,0;0 0 300 200;0,25;Malmö;\r\n\r\nb.mp4;b.png;1;;;=1+1\r\n"
)
IN_TURN = """
import runpy
from segcast.study import batch
batch.MOST_AT_ONCE = 1
runpy.run_module("segcast", run_name="__main__")
"""
"""The command, with one clip at a time, so that the first is done while the second is not."""


@pytest.fixture
def archive(tmp_path, phantom):
    (folder := tmp_path / "archive").mkdir()
    for start, name in enumerate("abcd"):
        write_video(folder / f"{name}.mp4", (phantom.frame(start + index)[0] for index in range(4)))
        save(phantom.frame(start)[1], folder / f"{name}.png")
    return folder


@pytest.fixture
def locally(segmenter, monkeypatch):
    monkeypatch.setattr(jobs, "models_for", lambda *_: segmenter.models)
    return lambda clips, out: {clip.name: error for clip, error in batch.run_batch(clips, jobs.Job(Settings(), out))}


def masks_of(out):
    return {file.relative_to(out): file.read_bytes() for file in out.glob("clips/*/masks/*")}


def test_a_manifest_as_spreadsheets_save_it_gives_the_same_result(archive, locally, tmp_path):
    for name, text in (("clean", CLEAN), ("saved", SAVED)):
        (archive / f"{name}.csv").write_bytes(text.encode())
        assert locally(read_manifest(archive / f"{name}.csv"), tmp_path / name) == {"a": None, "b": None}
    assert masks_of(tmp_path / "clean") == masks_of(tmp_path / "saved") != {}
    rows = rows_of(tmp_path / "saved/summary.csv")
    assert rows == rows_of(tmp_path / "clean/summary.csv")
    assert [(row["clip"], row["tracked"], row["unit"], row["Site"]) for row in rows] == [
        ("a", "4", "mm", "Malmö"),
        ("b", "4", "px", "'=1+1"),
    ]
    assert (tmp_path / "saved/clips/a/area.png").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"file,mask\na,b", "no column named source"),
        (b"source,spacing\na,0,3", "more cells"),
        (b"source\nMalm\xf6", "CSV UTF-8"),
    ],
)
def test_an_ambiguous_manifest_names_the_cause(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_manifest(tmp_path / "a.csv")


def test_a_killed_batch_resumes_and_bad_clips_are_skipped(archive, locally, tmp_path):
    (archive / "c.png").unlink()
    (archive / "d.mp4").write_text("not a video")
    with started([sys.executable, "-c", IN_TURN, "batch", archive, "--out", out := tmp_path / "out"]):
        until(lambda: (out / "clips/a").exists() and list(out.glob(".unfinished/*/masks/*.png")))
    run = (out / "clips/a/measurements.csv").read_bytes()
    errors = locally(read_folder(archive), out)
    assert sorted(name for name, error in errors.items() if error) == ["c", "d"]
    assert (out / "clips/a/measurements.csv").read_bytes() == run
    assert json.loads((out / "clips/b/summary.json").read_text())["recorded"] == 4
    assert [row["status"] for row in rows_of(out / "summary.csv")] == ["done", "done", "skipped", "skipped"]
    shutil.copy(archive / "d.png", archive / "a.png")
    assert locally(read_folder(archive), out)["a"] is None
    assert (
        (out / "replaced/a-1/measurements.csv").read_bytes() == run != (out / "clips/a/measurements.csv").read_bytes()
    )
    assert "other inputs" in next(batch.run_batch(read_folder(archive), jobs.Job(Settings(beats=True), out)))[1]


def test_a_ray_cluster_that_loses_a_node_gives_the_local_masks(archive, locally, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Which keeps every node on loopback.
    small = {"num_cpus": 2, "object_store_memory": 100_000_000, "node_ip_address": "127.0.0.1"}
    cluster = pytest.importorskip("ray.cluster_utils").Cluster(
        True, head_node_args=small | {"include_dashboard": False, "num_cpus": 0}
    )
    try:
        doomed, out = cluster.add_node(**small), tmp_path / "ray"
        run = command("batch", archive, "--out", out, "--ray", cluster.address)
        with started(run) as process:
            until(lambda: list(out.glob(".unfinished/*/masks/*.png")) or process.poll() is not None)
            cluster.remove_node(doomed, allow_graceful=False)
            assert process.poll() is None and len(list(out.glob("clips/*"))) < 4
            cluster.add_node(**small)
            assert process.wait(300) == 0
    finally:
        cluster.shutdown()
    locally(read_folder(archive), tmp_path / "local")
    assert masks_of(out) == masks_of(tmp_path / "local") and len(masks_of(out)) == 16


def test_annotate_steps_through_clips_and_saves_what_batch_reads(archive, endpoint, phantom):
    for name in "bc":
        (archive / f"{name}.png").unlink()
    control, labels = Control(endpoint, timeout_s=1), phantom.frame(3)[1]

    def showing(name, position):
        with suppress(TimeoutError):
            return (
                (state := control.status()).source.endswith(name) and state.position == position and control.pin() + 1
            )

    run = command("annotate", archive, "--publish", endpoint)
    with started(run, env=os.environ | {"BROWSER": "true"}, stdout=subprocess.DEVNULL) as process:
        until(lambda: showing("b.mp4", 0))
        control = Control(endpoint)
        control.send(requests.Seek(2))
        control.annotate(until(lambda: showing("b.mp4", 2)) - 1, Mark(5, "gum", Rle.of(labels)))
        control.send(requests.Next())
        control = Control(endpoint, timeout_s=1)
        until(lambda: showing("c.mp4", 0))
        process.terminate()
        assert process.wait(30) == 0
    _, marked, unmarked, _ = read_folder(archive)
    drawings = read_drawings(marked.annotation)
    assert (list(drawings.frames), drawings.registry.names, unmarked.annotation) == ([2], {5: "gum"}, None)
    assert (drawings.image() == 5 * labels).all()


def test_a_batch_goes_on_with_the_settings_that_the_clips_were_marked_with(archive, monkeypatch, tmp_path):
    def marked(name, preset):
        (folder := archive / f"{name}.mp4.segcast").mkdir()
        (folder / "summary.json").write_bytes(msgspec.json.encode({"settings": configs.load(preset)}))

    def settings_used(*options):
        used = []
        monkeypatch.setattr(
            batch, "run_batch", lambda clips, job, *_: used.append(job.settings) or (outcome for outcome in ())
        )
        app(["batch", str(archive), "--out", str(tmp_path / "out"), *options], standalone_mode=False)
        return used[0]

    assert settings_used() == Settings()
    marked("a", "endoscope")
    assert settings_used() == configs.load("endoscope")
    marked("b", "echo")
    assert settings_used("--preset", "ultrasound") == Settings()
    with pytest.raises(InputError, match="different settings"):
        settings_used()
    (archive / "b.mp4.segcast/summary.json").write_text('{"sett')
    with pytest.raises(InputError, match=r"summary\.json is damaged"):
        settings_used()
