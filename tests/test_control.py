"""The control channel, keys and the example subscribers, on a running loop."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import msgpack
import numpy as np
import pytest
import zmq

from benchmarks import twin
from segcast import Control, InputError, Mark, Rle, Subscriber
from segcast.phantom import Phantom
from segcast.project.drawings import PlacedCaliper
from segcast.prompters.geometry import dice
from segcast.stream.sources import Frame, Source
from segcast.tracking.picture import Picture
from segcast.tracking.tracker import NewFrame
from segcast.wire import keys, requests
from segcast.wire.address import Address
from tests.helpers import drawn, first, free_port, overlap, played, rows_of, running, scripted, segcast, started, until

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def stream(segmenter, phantom, endpoint, tmp_path):
    """A run that has no annotation yet."""
    plan = {"address": Address(endpoint), "loop": True, "out": tmp_path / "out"}
    with Subscriber(endpoint) as subscriber, running(scripted(phantom, range(60)), segmenter, **plan):
        assert first(subscriber, lambda result: result.frame).objects == ()
        yield subscriber, Control(endpoint)


def with_caliper(mask, start, end):
    return replace(drawn(mask), calipers={1: PlacedCaliper(0, start, end)})


def truth(phantom, frame):
    return phantom.frame(frame % 60)[1]


def test_a_mark_on_an_old_frame_takes_effect_on_the_present_one(stream, phantom):
    subscriber, control = stream
    frame = control.pin()
    first(subscriber, lambda result: result.frame > frame + 75)
    with pytest.raises(InputError, match="not held"):
        control.pin(frame + 1)
    mark = Mark(4, "cyst", inside=(tuple(np.argwhere(truth(phantom, frame)).mean(0)[::-1]),))
    assert dice(control.preview(frame, mark), truth(phantom, frame) > 0) > 0.9
    assert control.annotate(frame, mark).frame == frame
    result = first(subscriber, lambda result: result.objects)
    assert dice(result.labels == 4, truth(phantom, result.frame) > 0) > 0.88

    control.rename(4, "other")
    control.correct(frame, Mark(4, mask=Rle.of(np.roll(truth(phantom, frame), 80, 0))))
    result = first(subscriber, lambda result: overlap(result, 4 * truth(phantom, result.frame), 4) < 0.1)
    assert (result.objects[0].name, result.objects[0].state) == ("other", "tracked")
    control.remove(4)
    first(subscriber, lambda result: not result.objects)
    with pytest.raises(InputError, match="no object 4"):
        control.correct(frame, mark)


def test_a_take_keeps_the_frame_that_was_seen_and_clears_tracking(stream, phantom, tmp_path):
    subscriber, control = stream
    control.send(requests.Calibrate((10, 10), (10, 110), 20))
    control.record()
    first(subscriber, lambda result: result.spacing)
    frame = control.pin()
    control.annotate(frame, Mark(1, "gum", Rle.of(mask := truth(phantom, frame))))
    column = int(np.argwhere(mask).mean(0)[1])
    control.caliper(frame, (column, 70), (column, 170))
    assert (
        first(subscriber, lambda result: result.objects and result.objects[0].caliper).spacing.origin == "calibration"
    )
    control.take("=tooth 11", frame)
    first(subscriber, lambda result: not result.objects)
    (row,) = rows_of(tmp_path / "out/takes.csv")
    assert (row["take"], row["frame"], row["name"], row["unit"]) == ("'=tooth 11", str(frame), "gum", "mm")
    assert (float(row["area"]), float(row["caliper"])) == pytest.approx(
        (0.04 * mask.sum(), 0.2 * mask[:, column].sum()), rel=0.02
    )
    with pytest.raises(InputError, match="no tracked object"):
        control.take("tooth 12", frame)
    assert (tmp_path / "out/feed.mkv").exists()


def test_a_file_pauses_and_scrubs(stream):
    subscriber, control = stream
    control.send(requests.Pause(True))
    control.send(requests.Seek(41))
    until(lambda: control.status().position == 41)
    held = first(subscriber, lambda result: result.source_time == 41 / 30 and result.feed == "frozen")
    assert subscriber.receive(5).frame == held.frame
    control.send(requests.Pause(False))
    assert first(subscriber, lambda result: result.frame > held.frame).source_time > 41 / 30


def test_a_bad_request_gets_an_error_and_the_stream_goes_on(stream, endpoint):
    subscriber, control = stream
    frame = control.pin()
    short = {"id": 1, "mask": {"size": [240, 320], "counts": "9"}}
    odd = [{"op": "dance"}, [1], {"op": "seek", "position": -1}, {"op": "annotate", "frame": frame, "marks": [short]}]
    with zmq.Context.instance().socket(zmq.REQ) as socket:
        socket.connect(Address(endpoint).control)
        for data in (b"", b"\xc1", bytes(2**21), *map(msgpack.packb, odd)):
            socket.send(data)
            assert msgpack.unpackb(socket.recv()).keys() == {"error"}
    assert first(subscriber, lambda result: result.frame > control.pin() - 5).feed == "live"


def test_publishing_beyond_loopback_needs_keys(clip):
    """It is refused before anything is bound."""
    process = segcast("run", clip / "video.mp4", "--publish", f"tcp://0.0.0.0:{free_port()}")
    assert process.returncode == 2 and "segcast keys" in process.stderr


def test_with_keys_only_their_holders_get_anything(fake, phantom, endpoint, tmp_path):
    right, other = tmp_path / "right", tmp_path / "other"
    for folder in (right, other):
        keys.create(folder)
    shutil.copy(right / "server.key", other)
    assert sys.platform == "win32" or (right / "server.key_secret").stat().st_mode & 0o077 == 0
    with (
        Subscriber(endpoint, keys=right) as holder,
        Subscriber(endpoint, keys=other) as stranger,
        Subscriber(endpoint) as keyless,
        running(scripted(phantom, range(9)), fake, address=Address(endpoint, keys=right), loop=True),
    ):
        first(holder, lambda result: result.frame)
        assert Control(endpoint, keys=right).status().source == "phantom"
        for folder in (other, None):
            with pytest.raises(TimeoutError):
                Control(endpoint, keys=folder, timeout_s=0.5).send(requests.Pause(True))
        assert not Control(endpoint, keys=right).status().paused
        assert (stranger.receive(0), keyless.receive(0)) == (None, None)


@pytest.mark.parametrize("live", [True, False])
def test_the_caliper_follows_a_band_of_one_millimetre(segmenter, live):
    """At 0.03 mm a pixel. The band slides, tilts and thickens to its right, so a caliper that slipped would misread."""
    tissue, (rows, columns) = Phantom().tissue, np.mgrid[:480, :640]
    thickness = (1 + 0.002 * (columns - 320)) / 0.03
    band = (abs(rows - 240) < thickness / 2) & (abs(columns - 320) < 170)
    scene = (tissue * np.where(band, 1.5, 0.5)).clip(0, 255).astype(np.uint8)
    frames = []
    for index in range(40):
        matrix = cv2.getRotationMatrix2D((320, 240), 8 * np.sin(index / 9), 1) + np.array(
            [[0, 0, 2.5 * index], [0, 0, 25 * np.sin(index / 5)]]
        )
        frames.append(np.dstack([cv2.warpAffine(scene, matrix, (640, 480), borderMode=cv2.BORDER_REFLECT)] * 3))
    drawings = with_caliper(band, (320, 210), (320, 270))
    if live:
        results = twin.play(segmenter, frames, drawings, 30, 0.16)
    else:
        results = played(
            Source("band", lambda start: (Frame(rgb, None) for rgb in frames[start:])), segmenter, drawings=drawings
        )
    readings = [result.objects[0].caliper for result in results]
    errors = [abs(0.03 * reading.thickness - 1) for reading in readings]
    print(f"largest error: {max(errors):.3f} mm")
    assert max(errors) < 0.1
    assert np.mean([readings[-1].start, readings[-1].end], 0) == pytest.approx(matrix @ (320, 240, 1), abs=6)


def test_a_caliper_keeps_its_place_through_interpolated_frames(segmenter, phantom):
    (rgb, labels), session = phantom.frame(0), segmenter.session
    session.lay_calipers(with_caliper(labels, (170, 70), (170, 170)), 0, first := segmenter.step(rgb, labels))
    session.step(NewFrame(Picture(np.roll(rgb, 12, 1), 1), 4))
    found = [session.result(first, segmenter.registry, frame / 4).objects[0] for frame in (1, 2, 3, 4)]
    assert [one.caliper.start[0] for one in found] == pytest.approx([173, 176, 179, 182], abs=1)
    assert [one.origin for one in found] == ["interpolated"] * 3 + ["tracked"]


@pytest.mark.parametrize("name", ["subscriber.py", "plain.py", "subscriber.cpp"])
def test_the_examples_print_each_objects_area(fake, phantom, endpoint, tmp_path, name):
    program = [sys.executable, EXAMPLES / name]
    if name.endswith("cpp"):
        if not (shutil.which("g++") and Path("/usr/include/zmq.hpp").exists()):
            pytest.skip("g++, cppzmq and msgpack-cxx are not installed")
        program = [tmp_path / "subscriber"]
        subprocess.run(
            ["g++", "-std=c++17", "-DMSGPACK_NO_BOOST", EXAMPLES / name, "-lzmq", "-o", *program], check=True
        )
    labels = phantom.frame(0)[1]
    with started([*program, endpoint], stdout=subprocess.PIPE) as process:
        with running(scripted(phantom, [0]), fake, drawings=drawn(labels), address=Address(endpoint), loop=True):
            assert process.stdout.readline().split()[1:] == [b"1", b"%d" % labels.sum()]
        assert process.wait(30) == 0
