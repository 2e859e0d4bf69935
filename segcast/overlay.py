"""Draws a result on its picture."""

import cv2
import numpy as np

from segcast.labels import PALETTE
from segcast.wire import Result


def overlay(rgb: np.ndarray, result: Result, line_px: float | None = None) -> np.ndarray:
    """The picture with the objects' outlines drawn on it. They are not filled, since a tint would hide the tissue."""
    drawn, width = rgb.copy(), max(1, round(line_px or max(result.size) / 400))
    for found in result.objects:
        outlines, _ = cv2.findContours(np.uint8(result.labels == found.id), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(drawn, outlines, -1, PALETTE[found.id].tolist(), width, cv2.LINE_AA)
        for x, y in found.points if found.landmark else ():
            cv2.drawMarker(drawn, (round(x), round(y)), PALETTE[found.id].tolist(), cv2.MARKER_CROSS, 12 * width, width)
        for reading in filter(None, (section.reading for section in found.thickness_at)):
            ends = np.round([reading.start, reading.end]).astype(np.int32)
            cv2.polylines(drawn, [ends], False, (255, 255, 255), width, cv2.LINE_AA)
    return drawn
