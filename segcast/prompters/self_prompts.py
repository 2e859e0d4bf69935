"""SAM's crop and point prompts, chosen from where flow expects the objects."""

import cv2
import numpy as np

from segcast.prompters.geometry import Size, Window

MIN_CROP_SHARE = 0.3
"""As a share of the frame's longer side. A tighter crop loses a small object at its first jump."""
PADDING, OUTSIDE, INSIDE, TOP_LEFT, BOTTOM_RIGHT = range(-1, 4)
"""SAM's point labels. A prompt is rows of x and y in 0..1, and a label."""
NO_POINTS = np.array([[0, 0, PADDING]] * 2, np.float32)


def crop_around(box: Window, size: Size, factor: float) -> Window:
    """A square of `factor` times the box's longer side, centred on it as far as the frame allows."""
    side = max(factor * max(box.width, box.height), MIN_CROP_SHARE * max(size))
    width, height = int(min(side, size[1])), int(min(side, size[0]))
    x = np.clip(box.x + (box.width - width) / 2, 0, size[1] - width)
    y = np.clip(box.y + (box.height - height) / 2, 0, size[0] - height)
    return Window(int(x), int(y), width, height)


def point_at(row: float, column: float, size: tuple[int, ...]) -> np.ndarray:
    return np.array([[(column + 0.5) / size[1], (row + 0.5) / size[0], INSIDE], [0, 0, PADDING]], np.float32)


def deepest_point(sdf: np.ndarray) -> np.ndarray:
    """A prompt at the point farthest inside the object, which is the likeliest to be inside it if flow has erred."""
    column, row = cv2.minMaxLoc(cv2.distanceTransform(np.pad(np.uint8(sdf > 0), 1), cv2.DIST_L1, 3)[1:-1, 1:-1])[3]
    return point_at(row, column, sdf.shape)
