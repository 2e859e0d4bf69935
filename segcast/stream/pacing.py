"""What a live frame has time for."""

import time

from segcast.tracking.tracker import Tracker

KEEPS_UP = 0.7
"""A model that takes less than this share of a frame's period runs on every frame before it is published."""
BEFORE_PUBLISHING, AFTER_PUBLISHING = 0.75, 1.0
"""The share of a frame's period by which the student's look must be over."""
OVERDUE_S = 0.25
"""Without a look for this long, the student looks even if that costs a frame. Nothing else notices an object fade."""


class Looks:
    """Lets the student look when that makes no frame late."""

    def __init__(self, fps: float) -> None:
        self._period_s, self._cost_s = 1 / fps, 0.0

    def before_publishing(self, tracker: Tracker, captured_at: float) -> None:
        if tracker.needs_look and self._fits(captured_at, BEFORE_PUBLISHING):
            self._look(tracker)

    def after_publishing(self, tracker: Tracker, captured_at: float) -> None:
        """A look that the frame could not wait for still corrects the frames after it."""
        if tracker.wants_look and (self._fits(captured_at, AFTER_PUBLISHING) or tracker.unseen_s >= OVERDUE_S):
            self._look(tracker)

    def _fits(self, captured_at: float, share: float) -> bool:
        return time.time() + self._cost_s < captured_at + share * self._period_s

    def _look(self, tracker: Tracker) -> None:
        started = time.perf_counter()
        tracker.look()
        # Quick to fall and slow to rise, so that one interrupted look does not put off the next ones.
        cost_s = time.perf_counter() - started
        self._cost_s = min(cost_s, (3 * self._cost_s + cost_s) / 4) if self._cost_s else cost_s
