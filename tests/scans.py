"""Made-up scans with enough structure to tell a flip or a zoom."""

import cv2
import numpy as np

from segcast.stream.sources import Frame, Source


def tissue(size=(240, 320), seed=0):
    """Speckle over blotches."""
    random = np.random.default_rng(seed)
    blotches = cv2.resize(random.random((12, 16)), size[::-1], interpolation=cv2.INTER_CUBIC)
    grey = 30 + 130 * blotches + 40 * cv2.blur(random.random(size), (3, 3))
    return np.dstack([np.uint8(grey.clip(20, 230))] * 3)


def sliding(count, step_px=1, centre=(110, 100)):
    """Frames and masks of a dark disc in tissue that slides to the right."""
    wide, truth = tissue((240, 640)), np.zeros((240, 640), np.uint8)
    wide[cv2.circle(truth, (320 + centre[0], centre[1]), 30, 1, -1) > 0] //= 3
    parts = [np.s_[:, 320 - step_px * at : 640 - step_px * at] for at in range(count)]
    return [wide[part].copy() for part in parts], [truth[part].copy() for part in parts]


def deeper(image, factor=0.8):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((160, 0), 0, factor), (320, 240), flags=cv2.INTER_LINEAR)


def source_of(frames, spacings=None):
    made = [Frame(rgb, at / 30, spacing=spacings and spacings[at]) for at, rgb in enumerate(frames)]
    return Source("scan", lambda start: iter(made[start:]), count=len(made))
