"""What a live frame has time for."""

import time

from segcast.tracking.tracker import Tracker

KEEPS_UP = 0.7
"""A model that takes less than this share of a frame's period runs on every frame before it is published."""
BEFORE_PUBLISHING = 0.75
"""The share of a frame's period by which the student's look must be over, for the frame to wait for it."""
OVERDUE_S = 0.25
"""Without a look for this long, the student looks even if that costs a frame. Nothing else notices an object fade."""


class Looks:
    """Lets the student look as often as the fast lane can afford."""

    def __init__(self, fps: float, pushed: bool = False) -> None:
        """Whoever pushes frames may wait for each result. A delay then falls on them, and is never made up."""
        self._period_s, self._cost_s, self._may_delay = 1 / fps, 0.0, not pushed

    def before_publishing(self, tracker: Tracker, captured_at: float) -> None:
        if tracker.needs_look and time.time() + self._cost_s < captured_at + BEFORE_PUBLISHING * self._period_s:
            self._look(tracker)

    def after_publishing(self, tracker: Tracker, captured_at: float) -> None:
        """A look that the frame could not wait for still corrects the frames after it.

        One that is needed takes any time that is left, if it may delay the next frame. Any other must fit.
        """
        spare_s = captured_at + self._period_s - time.time()
        affordable = spare_s > (0 if tracker.needs_look and self._may_delay else self._cost_s)
        if tracker.wants_look and (affordable or tracker.unseen_s >= OVERDUE_S):
            self._look(tracker)

    def _look(self, tracker: Tracker) -> None:
        started = time.perf_counter()
        tracker.look()
        # Quick to fall and slow to rise, so that one interrupted look does not put off the next ones.
        cost_s = time.perf_counter() - started
        self._cost_s = min(cost_s, (3 * self._cost_s + cost_s) / 4) if self._cost_s else cost_s
