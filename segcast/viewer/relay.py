"""Subscribes to a stream, and keeps the newest picture together with its own masks."""

import threading
import time
from collections import OrderedDict, deque

import msgspec
import zmq

from segcast.wire import Jpeg, Result
from segcast.wire.address import Address
from segcast.wire.sockets import connected

WATCHED_S = 3.0
"""Pictures are asked for only while a page has looked this recently, since they cost the publisher time."""
KEPT_RESULTS = 64
"""The number of recent results that are kept. A picture that lags further behind its result is not shown."""
HICCUP_S = 0.4
"""A shorter stall is not shown, since its banner would only flicker."""
RATE_WINDOW_S = 3.0
"""The rates shown are averaged over this long. A longer time steadies them, but shows a change later."""


class Pace(msgspec.Struct):
    frames_per_s: float
    answers_per_s: float
    latency_ms: float


class Update(msgspec.Struct):
    number: int
    result: Result | None
    jpeg: bytes | None
    """None if the page has this frame's picture already."""
    silent_s: float
    pace: Pace


class Relay:
    def __init__(self, address: Address) -> None:
        self._address, self._changed = address, threading.Condition()
        self._masks, self._pictures = (connected(zmq.SUB, at, address.keys) for at in (address.masks, address.pictures))
        self._results: OrderedDict[tuple[str, int | None], Result] = OrderedDict()
        self._early: Jpeg | None = None
        self._shown: tuple[Result, Jpeg] | None = None
        self._number = self._picture_number = 0
        self._heard_at = self._watched_at = time.monotonic() - WATCHED_S
        self._latency_ms, self.closed = 0.0, False
        self._arrivals: deque[tuple[float, int | None]] = deque(maxlen=1000)
        """When each frame came, and its `model_frame`."""
        self._thread = threading.Thread(target=self._run, name="relay", daemon=True)
        self._thread.start()

    def after(self, number: int, timeout_s: float) -> Update:
        """The newest update, once it is newer than `number` or the time is up."""
        with self._changed:
            self._watched_at = time.monotonic()
            self._changed.wait_for(lambda: self._number != number, timeout_s)
            result, picture = self._shown or (None, None)
            jpeg = picture.jpeg if picture and number < self._picture_number else None
            return Update(self._number, result, jpeg, time.monotonic() - self._heard_at, self._pace())

    def close(self) -> None:
        self.closed = True
        self._thread.join()

    def _pace(self) -> Pace:
        since = time.monotonic() - RATE_WINDOW_S
        recent = [arrival for arrival in self._arrivals if arrival[0] > since]
        if not recent or not (span_s := recent[-1][0] - recent[0][0]):
            return Pace(0, 0, self._latency_ms)
        return Pace((len(recent) - 1) / span_s, (len({answer for _, answer in recent}) - 1) / span_s, self._latency_ms)

    def _run(self) -> None:
        masks_topic, pictures_topic, subscribed = self._address.topic("masks"), self._address.topic("frames"), False
        self._masks.subscribe(masks_topic)
        with self._masks, self._pictures:
            while not self.closed:
                if subscribed != (subscribed := time.monotonic() - self._watched_at < WATCHED_S):
                    (self._pictures.subscribe if subscribed else self._pictures.unsubscribe)(pictures_topic)
                for socket in zmq.select([self._masks, self._pictures], [], [], 0.1)[0]:
                    data = socket.recv()
                    with self._changed:
                        if socket is self._masks:
                            self._on_result(msgspec.msgpack.decode(data[len(masks_topic) :], type=Result))
                        else:
                            self._on_picture(msgspec.msgpack.decode(data[len(pictures_topic) :], type=Jpeg))

    def _on_result(self, result: Result) -> None:
        if result.feed == "frozen" and result.health and result.health.stalled and result.health.frame_age_s < HICCUP_S:
            return
        key = result.run, result.frame
        if key not in self._results and result.feed in ("live", "frozen"):
            self._arrivals.append((time.monotonic(), result.model_frame))
            self._latency_ms = 1000 * (time.time() - result.captured_at)
        self._results[key] = result
        if len(self._results) > KEPT_RESULTS:
            self._results.popitem(last=False)
        if self._early:
            self._on_picture(self._early)
        if self._shown and (self._shown[1].run, self._shown[1].frame) == key:
            self._show(result, self._shown[1])

    def _on_picture(self, picture: Jpeg) -> None:
        """The two sockets race, so a picture may come before its masks."""
        result = self._results.get((picture.run, picture.frame))
        self._early = None if result else picture
        if result:
            self._picture_number = self._number + 1
            self._show(result, picture)

    def _show(self, result: Result, picture: Jpeg) -> None:
        """Only news of the frame on screen counts as heard. A new run's heartbeats say nothing of an old mask."""
        self._shown, self._number, self._heard_at = (result, picture), self._number + 1, time.monotonic()
        self._changed.notify_all()
