"""Live sources, against servers on loopback that the tests start."""

import itertools
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import av
import cv2
import numpy as np
import pytest

from segcast import InputError, Subscriber
from segcast.errors import without_secrets
from segcast.project.drawings import Drawings
from segcast.prompters.geometry import dice
from segcast.stream.sources import open_source
from segcast.wire.address import Address
from tests.helpers import drawn, first, free_port, overlap, running, segcast, started, until

MEDIAMTX = """
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
rtmp: no
hls: no
webrtc: no
srt: no
paths:
  probe:
"""


def send(target, format, frames, done, **options):
    """H.264 at about 30 fps, until it is done or cut off."""
    with suppress(av.FFmpegError, OSError), av.open(target, "w", format, options=options) as container:
        stream = container.add_stream("libx264", 30, options={"tune": "zerolatency", "g": "10", "preset": "ultrafast"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for rgb in itertools.takewhile(lambda _: not done.wait(1 / 32), itertools.cycle(frames)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))


@contextmanager
def camera(url, frames):
    """Serves an HTTP address, or pushes to any other and starts over whenever it is cut off."""
    done = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            send(self.wfile, "mpegts", frames, done)

    def push():
        while not done.wait(0.1):
            send(url, "rtsp" if url.startswith("rtsp") else "mpegts", frames, done, rtsp_transport="tcp")

    with ExitStack() as stack:
        if url.startswith("http"):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", urlsplit(url).port), Handler))
            stack.callback(server.shutdown)
        threading.Thread(target=server.serve_forever if url.startswith("http") else push, daemon=True).start()
        stack.callback(done.set)
        yield


@pytest.fixture(scope="module")
def frames(phantom):
    return [phantom.frame(index)[0] for index in range(60)]


def marked(phantom, endpoint):
    rgb, labels = phantom.frame(0)
    return {"drawings": Drawings(drawn(labels).registry), "references": [(rgb, labels)], "address": Address(endpoint)}


def tracked(result):
    return result.feed == "live" and result.objects and result.objects[0].state == "tracked"


def opens(url):
    with suppress(InputError):
        return next(open_source(url).frames(0), None)


@pytest.mark.skipif(not shutil.which("mediamtx"), reason="mediamtx is not installed")
def test_masks_resume_after_an_rtsp_server_stalls_or_is_killed(segmenter, phantom, frames, endpoint, tmp_path):
    (config := tmp_path / "mediamtx.yml").write_text(MEDIAMTX.format(port=(port := free_port())))
    url, truths = f"rtsp://127.0.0.1:{port}/probe", [phantom.frame(index)[1] for index in range(60)]

    def server():
        return started(["mediamtx", config], stdout=subprocess.DEVNULL)

    def fits(result):
        return max(overlap(result, truth) for truth in truths) > 0.93

    def resumes(what):
        since = time.time()
        back = first(subscriber, tracked)
        first(subscriber, lambda result: tracked(result) and result.frame >= back.frame + 30 and fits(result))
        print(f"{what}: masks after {back.captured_at - since:.2f} s; then latency {loop.sink.stats.latency_ms()}")
        assert back.run == before.run and back.frame > gone.frame

    with camera(url, frames), Subscriber(endpoint) as subscriber, server() as process:
        until(lambda: opens(url))
        with running(open_source(url), segmenter, **marked(phantom, endpoint)) as loop:
            before = first(subscriber, lambda result: tracked(result) and result.frame > 30)
            print("before:", loop.sink.stats.latency_ms())
            process.send_signal(signal.SIGSTOP)
            gone = first(subscriber, lambda result: result.feed == "disconnected")
            process.send_signal(signal.SIGCONT)
            resumes("stalled")
            process.kill()
            gone = first(subscriber, lambda result: result.feed == "disconnected")
            with server():
                resumes("restarted")


@pytest.mark.parametrize("scheme", ["udp", "http"])
def test_a_sender_that_stops_and_returns(segmenter, phantom, frames, endpoint, scheme):
    url = f"{scheme}://127.0.0.1:{free_port()}"
    query = "?localaddr=127.0.0.1" if scheme == "udp" else ""
    with Subscriber(endpoint) as subscriber, ExitStack() as stack:
        with camera(url, frames):
            stack.enter_context(running(open_source(url + query), segmenter, **marked(phantom, endpoint)))
            first(subscriber, tracked)
        gone = first(subscriber, lambda result: result.feed == "disconnected")
        with camera(url, frames):
            assert first(subscriber, tracked).frame > gone.frame


def test_a_1080p_stream_opens_wherever_it_is_joined():
    url, random = f"udp://127.0.0.1:{free_port()}", np.random.default_rng(0)
    with camera(url, [cv2.resize(rgb, (1920, 1080)) for rgb in random.integers(0, 255, (4, 54, 96, 3), np.uint8)]):
        for wait_s in random.uniform(0, 0.2, 12):
            time.sleep(wait_s)
            assert next(open_source(f"{url}?localaddr=127.0.0.1").frames(0)).rgb.shape == (1080, 1920, 3)


def test_a_password_is_never_printed():
    process = segcast("run", f"rtsp://ann:hun@ter2@127.0.0.1:{(port := free_port())}/a?key=hunter2")
    assert (process.returncode, process.stdout) == (2, "")
    assert process.stderr == f"segcast: cannot open rtsp://127.0.0.1:{port}: Connection refused\n"


@pytest.fixture
def pyigtl():
    return pytest.importorskip("pyigtl")


MATRIX = np.array([[0, -0.3, 0, 5], [0.2, 0, 0, -7], [0, 0, 1, 2], [0, 0, 0, 1]])


@contextmanager
def plus(pyigtl, port, frames, names=("Image_Image",), matrix=MATRIX, **metadata):
    """pyigtl's own server, sending images. It takes over the signal handlers, which are put back."""
    handlers = {stop: signal.getsignal(stop) for stop in (signal.SIGINT, signal.SIGTERM)}
    server, done = pyigtl.OpenIGTLinkServer(port), threading.Event()
    for stop, handler in handlers.items():
        signal.signal(stop, handler)

    def send():
        for rgb in itertools.takewhile(lambda _: not done.wait(1 / 30), itertools.cycle(frames)):
            if server.is_connected():
                for name in names:
                    message = pyigtl.ImageMessage(rgb[None, ..., 0], matrix, "ras", device_name=name)
                    message.header_version, message.metadata = 2, metadata
                    server.send_message(message, wait=False)

    threading.Thread(target=send, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        server.stop()


def test_openigtlink_both_ways_with_a_reconnection(pyigtl, segmenter, phantom, frames, endpoint):
    port = free_port()
    plan = marked(phantom, endpoint) | {"igtl": ("127.0.0.1", port + 1)}
    with Subscriber(endpoint) as subscriber, ExitStack() as stack:
        with plus(pyigtl, port, frames):
            stack.enter_context(running(open_source(f"igtl://127.0.0.1:{port}"), segmenter, **plan))
            with socket.create_connection(("127.0.0.1", port + 1)):  # A client that never reads.
                alone = first(subscriber, lambda result: tracked(result) and result.frame > 20)
        assert (alone.spacing.x_mm, alone.spacing.y_mm) == (0.2, 0.3)
        first(subscriber, lambda result: result.feed == "disconnected")
        with plus(pyigtl, port, frames):
            first(subscriber, tracked)
            stack.callback((client := pyigtl.OpenIGTLinkClient("127.0.0.1", port + 1)).stop)
            message = client.wait_for_message("Prediction", 60)
    assert message.world_coordinate_system == "ras"
    np.testing.assert_allclose(message.ijk_to_world_matrix, MATRIX, atol=1e-4)
    assert max(dice(message.image[0] == 1, phantom.frame(index)[1] == 1) for index in range(60)) > 0.9


@pytest.mark.parametrize(("metadata", "x_mm"), [({}, None), ({"micronsPerPixel": "62.5"}, 0.0625)])
def test_the_only_image_is_taken_and_a_placeholder_is_no_scale(pyigtl, frames, metadata, x_mm):
    with plus(pyigtl, port := free_port(), frames, ["Image_Reference"], np.diag([0.2, 0.2, 0.2, 1]), **metadata):
        spacing = next(open_source(f"igtl://127.0.0.1:{port}").frames(0)).spacing
    assert (spacing and spacing.x_mm) == x_mm


def test_a_server_that_waits_for_version_2_gives_its_scale_from_the_first_frame(pyigtl, frames):
    """PLUS answers in the newest version that it has heard from the client."""

    def serve(server):
        client, version = server.accept()[0], 1
        with client, suppress(OSError):
            for count in itertools.count():
                if count == 2:
                    version = pyigtl.MessageBase.parse_header(client.recv(58, socket.MSG_WAITALL))["header_version"]
                message = pyigtl.ImageMessage(frames[0][None, ..., 0], device_name="Image_Image")
                message.header_version, message.metadata = version, {"micronsPerPixel": "62.5"} if version > 1 else {}
                client.sendall(message.pack())

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, args=[server], daemon=True).start()
        assert next(open_source(f"igtl://127.0.0.1:{server.getsockname()[1]}").frames(0)).spacing.x_mm == 0.0625


def test_of_several_images_one_must_be_named(pyigtl, frames):
    with plus(pyigtl, port := free_port(), frames, ["A", "B"]), pytest.raises(InputError, match="the images A, B"):
        next(open_source(f"igtl://127.0.0.1:{port}").frames(0))


def test_the_checksum_is_openigtlinks(pyigtl):
    open_source("igtl://127.0.0.1")
    assert pyigtl.messages.CRC64(b"123456789") == 0x6C40DF5F0B497347


def test_a_wrong_device_name_lists_those_seen(pyigtl, frames):
    with (
        plus(pyigtl, port := free_port(), frames, ["Image_Probe"]),
        pytest.raises(InputError, match="seen are: Image_Probe"),
    ):
        next(open_source(f"igtl://127.0.0.1:{port}/Nothing").frames(0))


@pytest.mark.parametrize(
    "url", ["rtsp://ann:se/cret@cam", "http://cam/a?key=se@cret", "http://cam/secret", "rtsp://a:cret@cam"]
)
def test_no_part_of_a_password_is_in_a_label(url):
    assert without_secrets(url).partition("://")[2] in ("cam", "...")
