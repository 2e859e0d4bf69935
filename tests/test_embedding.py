"""segcast inside another program: `Live`, frames sent over ZeroMQ, and the client package."""

import io
import json
import shutil
import subprocess
import sys
import threading
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq
from PIL import Image

from segcast import Control, InputError, Live, Mark, Remove, Rle, Sender, Spacing, Subscriber
from segcast.formats.annotations import read_drawings
from segcast.labels import LabelledPicture
from segcast.phantom import Phantom
from segcast.project.drawings import Drawings
from segcast.stream.sources import open_source
from segcast.wire import keys
from segcast.wire.address import Address
from tests.helpers import drawn, first, free_port, overlap, rows_of, running, scripted, segcast, started, until

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def kept():
    """An open Live, whose engines the others share."""
    with Live() as live:
        yield live


def follow(live, phantom, frames):
    scores = []
    for index in frames:
        rgb, labels = phantom.frame(index)
        scores.append(overlap(live.step(rgb, None if index else labels), labels))
        time.sleep(0.03)
    return scores


def test_live_follows_publishes_records_and_leaves_no_thread(kept, phantom, endpoint, tmp_path):
    before = set(threading.enumerate())
    with Subscriber(endpoint, max_lag_s=60) as subscriber:
        with Live(publish=endpoint, out=tmp_path) as live:
            assert subscriber.receive(60).frame is None
            live.spacing = Spacing(0.5, 0.5)
            assert min(follow(live, phantom, range(30))) > 0.9
            Control(endpoint).rename(1, "cyst")
            last = live.step(phantom.frame(30)[0])
        heard = {result.frame: result for result in subscriber}
    assert set(threading.enumerate()) <= before
    assert (last.frame, last.objects[0].name, last.objects[0].measures.unit) == (30, "cyst", "mm") and last.model_frame
    assert heard[0].objects[0].drawn and np.array_equal(heard[30].labels, last.labels)
    assert len(rows_of(tmp_path / "measurements.csv")) == 31
    assert read_drawings(tmp_path / "drawings.json").positions(1) == [0]
    with pytest.raises(InputError, match="closed"):
        live.step(phantom.frame(0)[0])


def test_a_step_does_not_wait_for_the_model_and_raises_its_failure(kept, phantom):
    let_go = threading.Event()
    with pytest.raises(ZeroDivisionError), Live() as live:
        live.step(*phantom.frame(0))
        live.models.model.measure = lambda _: let_go.wait() / 0
        try:
            scores = follow(live, phantom, range(1, 10))
        finally:
            let_go.set()
        follow(live, phantom, range(10, 200))
    assert min(scores) > 0.9


def test_live_takes_the_segmenters_annotations_and_bad_ones_change_nothing(kept, phantom):
    rgb, labels = phantom.frame(0)
    with Live() as live:
        for bad in ({"rgb": rgb[..., :2]}, {"rgb": rgb, "annotation": Remove(3)}, {"rgb": rgb, "seconds": 0}):
            with pytest.raises(InputError):
                live.step(**bad)
        result = live.step(phantom.frame(3)[0], labels, reference=rgb)
        assert result.frame == 0 and overlap(result, phantom.frame(3)[1]) > 0.9
        result = live.step(rgb, [Remove(1), Mark(2, "clicked", inside=((160, 120),))])
        assert [found.name for found in result.objects] == ["clicked"] and overlap(result, 2 * labels, 2) > 0.9
        live.reset()
        assert not live.step(rgb).objects


def test_numpys_values_reach_every_output_and_impossible_ones_are_refused(kept, phantom, endpoint, tmp_path):
    rgb, labels = phantom.frame(0)
    with pytest.raises(KeyError), Live(publish=endpoint, out=tmp_path) as live:
        for name, bad in (("spacing", Spacing(0, -1)), ("crop", (0, 0, 900, 900)), ("crop", (0.5, 0, 99, 99))):
            setattr(live, name, bad)
            with pytest.raises(InputError, match=name):
                live.step(rgb)
            setattr(live, name, None)
        with pytest.raises(InputError, match="mark"):
            live.step(rgb, Mark(inside=(90, 90)))
        live.spacing, live.crop = Spacing(np.float32(0.5), np.float64(0.5)), np.array([0, 0, 300, 220])
        live.step(rgb, Mark(np.uint8(1), mask=labels == 1), seconds=np.float64(0.05))
        live.spacing = Spacing(0.5, 0.5)
        live.step(rgb[:230])
        live.step(rgb)
        raise KeyError
    assert [row["unit"] for row in rows_of(tmp_path / "measurements.csv")] == ["mm", "mm", "px"]
    assert json.loads((tmp_path / "summary.json").read_text())["error"] == "KeyError"


def test_a_program_that_forgets_to_close_ends_with_complete_output(tmp_path):
    script = (
        f"import numpy, segcast; live = segcast.Live(out={str(tmp_path)!r}); live.step(numpy.zeros((64, 64), 'u1'))"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert (ended.returncode, ended.stderr) == (0, "") and json.loads((tmp_path / "summary.json").read_text())[
        "complete"
    ]


def test_two_feeds_share_their_engines_and_nothing_else(kept):
    phantoms = Phantom((240, 320)), Phantom((200, 200), 2, seed=3)
    with Live() as one, Live() as other, ThreadPoolExecutor() as pool:
        assert one.models.sam is other.models.sam is kept.models.sam
        assert min(map(min, pool.map(follow, (one, other), phantoms, [range(20)] * 2))) > 0.88


def test_live_scene_mode_learns_its_classes(phantom):
    with Live("surgery", scene={"width": 224, "height": 168, "views": 4}) as live:
        live.teach([phantom.frame(0)], {1: "cyst"})
        result = live.step(phantom.frame(9)[0])
    assert result.objects[0].name == "cyst" and overlap(result, phantom.frame(9)[1]) > 0.8


def jpeg_of(rgb):
    Image.fromarray(rgb).save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()


def test_sent_frames_come_back_with_their_ids_and_bad_ones_stop_nothing(segmenter, phantom, endpoint, caplog):
    name, (rgb, labels) = f"zmq://127.0.0.1:{free_port()}", phantom.frame(0)
    plan = {"references": [LabelledPicture(rgb, labels)], "drawings": Drawings(drawn(labels).registry)}
    with (
        Subscriber(endpoint) as subscriber,
        Sender(name) as sender,
        running(open_source(name), segmenter, address=Address(endpoint), spacing=Spacing(0.2, 0.2), **plan),
        zmq.Context.instance().socket(zmq.PUSH) as plain,
    ):
        first(subscriber, lambda result: result.frame is None)
        kinds = (lambda rgb: rgb), jpeg_of, (lambda rgb: rgb[..., 0])
        for index in range(1, 10):
            sender.send(kinds[index % 3](phantom.frame(index)[0]), np.int64(100 + index), index / 25)
            result = first(subscriber, lambda result, index=index: result.source_id == 100 + index)
            assert (result.frame, result.source_time, result.spacing.x_mm) == (index - 1, index / 25, 0.2)
            assert overlap(result, phantom.frame(index)[1]) > 0.88
        plain.connect(name.replace("zmq", "tcp"))
        vast = jpeg_of(np.zeros((16, 5000), np.uint8))
        for bad in ({"size": [240, 320], "pixels": b"few"}, {"jpeg": b"none"}, {"jpeg": vast}, {}, [1]):
            plain.send(msgpack.packb(bad))
        plain.send(msgpack.packb({"id": "good", "size": [240, 320], "pixels": rgb.tobytes()}))
        assert first(subscriber, lambda result: result.source_id == "good").frame == 9
    assert [record.message for record in caplog.records if "left out" in record.message] == [
        f"{name}: frames are left out until a good one comes: 3 bytes are not 320x240 pixels of RGB or grey"
    ]


def test_frames_are_taken_only_from_holders_of_the_keys(segmenter, phantom, tmp_path):
    name, rgb = f"zmq://127.0.0.1:{free_port()}", phantom.frame(0)[0]
    for folder in ("ours", "theirs"):
        keys.create(tmp_path / folder)
    shutil.copy(tmp_path / "ours/server.key", tmp_path / "theirs")
    refused = segcast("run", name.replace("127.0.0.1", "0.0.0.0"))
    assert refused.returncode == 2 and "--keys" in refused.stderr
    assert "publishing takes" in segcast("run", name, "--publish", name.replace("zmq", "tcp")).stderr
    with running(open_source(name, keys=tmp_path / "ours"), segmenter) as loop:
        for folder in (None, tmp_path / "theirs"):
            with Sender(name, keys=folder, timeout_s=1) as stranger, pytest.raises(TimeoutError):
                stranger.send(rgb, "stranger")
        with Sender(name, keys=tmp_path / "ours") as sender:
            sender.send(rgb, "ours")
            until(lambda: loop.sink.last.source_id == "ours")
        assert loop.feed.captured == 1


def test_a_sender_refuses_what_segcast_would(phantom):
    rgb = phantom.frame(0)[0]
    with Sender(f"zmq://127.0.0.1:{free_port()}", timeout_s=0) as sender:
        for bad in ((rgb / 255,), (b"PNG",), (rgb[:8],), (rgb, 1.5), (rgb, 1, float("nan")), (rgb, 1, 0, 0.3)):
            with pytest.raises(InputError):
                sender.send(*bad)


def test_the_client_installs_small_and_runs_the_subscriber_example(segmenter, phantom, endpoint, tmp_path):
    venv.create(home := tmp_path / "client")
    python = home / "bin/python"
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", ROOT / "client"], check=True)
    assert sum(file.stat().st_size for file in home.glob("lib/**/*")) < 100e6
    script = "import segcast; segcast.Sender, segcast.Control; segcast.Segmenter"
    assert "only segcast-client" in subprocess.run([python, "-I", "-c", script], capture_output=True, text=True).stderr
    plan = {"drawings": drawn(phantom.frame(0)[1]), "address": Address(endpoint), "loop": True}
    with (
        running(scripted(phantom, [0] * 9), segmenter, **plan),
        started([python, "-I", ROOT / "examples/subscriber.py", endpoint], stdout=subprocess.PIPE) as example,
    ):
        assert int(example.stdout.readline().split()[2]) == pytest.approx(Rle.of(phantom.frame(0)[1]).area(), rel=0.02)


def test_track_mode_imports_nothing_of_scene_mode(clip, tmp_path, endpoint):
    arguments = ["run", str(clip / "video.mp4"), "--annotation", str(clip / "mask.png"), "--publish", endpoint]
    script = f"""
import json, sys, segcast.cli, segcast.live
segcast.cli.app({arguments}, standalone_mode=False)
print(json.dumps(list(sys.modules)))"""
    modules = json.loads(subprocess.check_output([sys.executable, "-c", script]).splitlines()[-1])
    unwanted = (
        "modes.scene",
        "engine.backbones",
        "engine.profile",
        "engine.cycle",
        "modeling_dinov2",
        "segment_anything",
    )
    assert "segcast.modes.track.model" in modules and not [name for name in modules if any(map(name.count, unwanted))]
