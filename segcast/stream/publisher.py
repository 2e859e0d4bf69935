"""Sends results, and pictures to those who ask for them. It never waits for a subscriber."""

import cv2
import msgspec
import zmq

from segcast.pixels import Pixels, whole
from segcast.wire import Jpeg, Result
from segcast.wire.address import Address
from segcast.wire.sockets import listening

QUEUED_MESSAGES = 64
"""The queue's length for each subscriber. One that falls further behind loses messages, and costs no more memory."""
JPEG_QUALITY = 85
"""On OpenCV's scale of 0 to 100. A higher one makes each picture larger, and changes no mask."""
MAX_SUBSCRIPTION_BYTES = 4096


class Channel:
    """One topic on one socket, which knows whether anyone is subscribed to it."""

    def __init__(self, socket: zmq.Socket, topic: bytes) -> None:
        self._socket, self._topic = socket, topic
        self.subscribers = 0

    def joined(self) -> bool:
        """Whether someone has subscribed since the last call."""
        joined = False
        while self._socket.poll(0):
            event = self._socket.recv()
            if event[:1] in (b"\0", b"\1") and self._topic.startswith(event[1:]):
                joined |= event[0] == 1
                self.subscribers += 1 if event[0] else -1
        return joined

    def send(self, message: msgspec.Struct) -> None:
        self._socket.send(self._topic + msgspec.msgpack.encode(message))


class Publisher:
    def __init__(self, context: zmq.Context, address: Address) -> None:
        options = {"sndhwm": QUEUED_MESSAGES, "xpub_verboser": 1, "maxmsgsize": MAX_SUBSCRIPTION_BYTES}
        masks = listening(context, zmq.XPUB, address.masks, address.keys, **options)
        self._masks = Channel(masks, address.topic("masks"))
        pictures = listening(context, zmq.XPUB, address.pictures, address.keys, **options)
        self._pictures = Channel(pictures, address.topic("frames"))
        self._last: tuple[Result, Pixels | None] | None = None

    def publish(self, result: Result, rgb: Pixels | None) -> None:
        """Sends a result, and then its picture unless that has been sent already."""
        self._masks.joined()
        self._masks.send(result)
        new = self._last is None or self._last[1] is not rgb
        self._last = result, rgb
        if self._pictures.joined() or new:
            self._send_picture()

    def send_latest(self) -> None:
        """Gives the last messages to whoever has just subscribed."""
        if self._masks.joined() and self._last:
            self._masks.send(self._last[0])
        if self._pictures.joined():
            self._send_picture()

    def _send_picture(self) -> None:
        result, rgb = self._last or (None, None)
        if self._pictures.subscribers > 0 and result and result.frame is not None and rgb is not None:
            bgr = cv2.cvtColor(whole(rgb), cv2.COLOR_RGB2BGR)
            _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
            self._pictures.send(Jpeg(result.run, result.frame, jpeg.tobytes()))
