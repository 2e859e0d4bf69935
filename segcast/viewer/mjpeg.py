"""The picture with its outlines as a Motion JPEG stream, which OBS, VLC and browsers play."""

from collections.abc import Iterator

import cv2
import numpy as np

from segcast.overlay import overlay
from segcast.viewer.relay import Relay
from segcast.wire import Result

CONTENT_TYPE = "multipart/x-mixed-replace; boundary=frame"
REPEAT_S = 0.2
"""With no news, the picture is sent again this often, since a player gives up on a silent stream."""
STALE_S = 1.5
"""As on the page."""


def parts(relay: Relay) -> Iterator[bytes]:
    """A reader that is slow gets the newest picture each time. Masks that are out of date are left off."""
    number, rgb = 0, np.zeros((240, 320, 3), np.uint8)
    while True:
        update = relay.after(number, REPEAT_S)
        number, result = update.number, update.result
        if update.jpeg:
            rgb = cv2.imdecode(np.frombuffer(update.jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
        fresh = result and update.silent_s <= STALE_S and result.feed in ("live", "frozen")
        jpeg = cv2.imencode(".jpg", cv2.cvtColor(_shown(rgb, result if fresh else None), cv2.COLOR_RGB2BGR))[1]
        yield b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (jpeg.size, jpeg.data)


def _shown(rgb: np.ndarray, result: Result | None) -> np.ndarray:
    if result:
        return overlay(rgb, result)
    scale = rgb.shape[1] / 640
    return cv2.putText(rgb // 2, "No feed", (round(20 * scale), round(40 * scale)), 0, scale, (255, 194, 71), 2)
