import subprocess
import sys
import time

import msgpack
import msgspec
import numpy as np
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco

from segcast import InputError, Result, Subscriber
from segcast.stream.publisher import Publisher
from segcast.wire import Object, Rle, rle
from segcast.wire.address import Address
from tests.helpers import until

seeded = settings(derandomize=True, deadline=None)
label_images = arrays(np.uint8, st.tuples(st.integers(1, 40), st.integers(1, 40)), elements=st.integers(0, 3))


def result(frame, captured_at=0.0, **fields):
    return Result(run="r", frame=frame, size=(4, 4), captured_at=captured_at, **fields)


@pytest.fixture
def publisher(endpoint):
    context = zmq.Context()
    yield Publisher(context, Address(endpoint))
    context.destroy(0)


def joined(publisher, count):
    until(lambda: publisher.send_latest() or publisher._masks.subscribers == count)


@seeded
@given(label_images)
def test_masks_are_exactly_cocos(labels):
    for label, mask in rle.encode(labels, [1, 2, 3, 4]).items():
        assert mask.counts.encode() == coco.encode(np.asfortranarray(labels == label))["counts"]
        assert np.array_equal(mask.decode(), labels == label)


@seeded
@given(label_images, st.text(), st.none() | st.integers(0, 2**40))
def test_any_messagepack_reader_gets_the_contracts_keys(labels, name, frame):
    objects = tuple(Object(label, name, "tracked", 0.5, mask) for label, mask in rle.encode(labels, [1, 2, 3]).items())
    sent = Result(run="r", frame=frame, size=labels.shape, captured_at=1.5, objects=objects)
    plain = msgpack.unpackb(data := msgspec.msgpack.encode(sent))
    assert {"version", "run", "frame", "size", "source_time", "captured_at", "feed", "model_frame"} < plain.keys()
    assert {"id", "name", "state", "confidence", "mask"} <= plain["objects"][0].keys()
    assert (received := msgspec.msgpack.decode(data, type=Result)) == sent
    assert np.array_equal(received.labels, labels)


@pytest.mark.parametrize("counts", ["", "9", "oooooooooooooooooooooo1", "é"])
def test_runs_that_do_not_fill_the_mask_are_refused(counts):
    with pytest.raises(InputError, match="run lengths"):
        Rle((4, 4), counts).decode()


def test_a_slow_subscriber_gets_recent_masks_and_the_others_lose_none(publisher, endpoint):
    with Subscriber(endpoint) as quick, Subscriber(endpoint) as slow, Subscriber(endpoint):
        joined(publisher, 3)
        for frame in range(3000):
            publisher.publish(result(frame, frame / 30), None)
            assert quick.receive(10).frame == frame
            if frame % 500 == 499:
                time.sleep(0.1)
                assert frame - slow.receive(10).frame <= 8


def test_a_late_subscriber_gets_the_last_message_at_once(publisher, endpoint):
    publisher.publish(result(7, feed="frozen"), None)
    with Subscriber(endpoint) as subscriber:
        assert until(lambda: publisher.send_latest() or subscriber.receive(0.05)).frame == 7


def test_a_stream_name_is_matched_whole(publisher, endpoint):
    with Subscriber(endpoint, "mai") as other, Subscriber(endpoint) as main:
        joined(publisher, 1)
        publisher.publish(result(0, feed="ended"), None)
        assert [message.frame for message in main] == [0]
        assert other.receive(0.1) is None


def test_subscribing_and_help_never_import_torch():
    code = """
import sys, segcast.cli
segcast.Subscriber(sys.argv[1])
segcast.cli.app(["run", "--help"], standalone_mode=False)
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code, "ipc://unused"], capture_output=True).returncode == 0
