"""Whether a live frame has time for the model, and for the student before it is published or after."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from segcast.tracking.tracker import Need

BEFORE_PUBLISHING = 0.75
"""A frame waits for the student if that will be done within this share of its period. The rest is for measuring."""
FOR_MODEL = 0.85
"""A frame waits for the model for at most this share of its period."""


class Pacing:
    def __init__(self, fps: float, pushed: bool = False, clock: Callable[[], float] = time.time) -> None:
        """Whoever pushes frames may wait for each result. A delay then falls on them, and is never made up."""
        self._period_s, self._may_delay, self._clock = 1 / fps, not pushed, clock
        self._cost_s = 0.0
        self.longest_wait_s = FOR_MODEL * self._period_s

    def patience_s(self, captured_at: float) -> float:
        """How long a frame can still wait for the model. It never holds up the next."""
        return min(self.longest_wait_s, captured_at + self._period_s - self._clock())

    @contextmanager
    def student(self, captured_at: float, published: bool) -> Iterator[Callable[[Need, bool], bool]]:
        """The student's part of the budget for one step of the tracker. It times the student, if that runs.

        A run that the frame could not wait for still corrects the frames after it. One that would redraw a mask takes
        any time that is left, if it may delay the next frame. A mere check must fit, until it is overdue.
        """
        started: list[float] = []

        def allows(need: Need, overdue: bool) -> bool:
            spare_s = captured_at + self._period_s * (1 if published else BEFORE_PUBLISHING) - (now := self._clock())
            if published:
                allowed = overdue or spare_s > (0 if need == Need.REDRAW and self._may_delay else self._cost_s)
            else:
                allowed = need == Need.REDRAW and spare_s > self._cost_s
            started.extend([now] * allowed)
            return allowed

        yield allows
        if started:  # The estimate falls quickly and rises slowly, so that one interrupted run puts off no others.
            cost_s = self._clock() - started[0]
            self._cost_s = min(cost_s, (3 * self._cost_s + cost_s) / 4) if self._cost_s else cost_s
