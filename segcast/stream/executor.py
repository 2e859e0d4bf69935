"""Runs the model beside the real-time loop: on threads, or with a simulated delay for repeatable experiments."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any

import cv2

from segcast.configs import Settings
from segcast.modes.loading import Models, cores
from segcast.tracking.track import Adapters, Measurement, Request, Track
from segcast.tracking.tracker import Tracker

FIT_SHARE = 0.2
"""A fit takes this share of the model's time while there are frames to measure, so that masks still get corrected."""
POLL_S = 0.05
"""A wait is broken off this often, to see whether the run has been stopped."""
HELD_BACK_S = 1.0
"""The longest that users' requests, or a decoder that lags, keep the model from its next measurement."""
NICENESS = 5
"""At this priority a background thread keeps a quarter of a core that another program wants."""
BUSY_FPS = 12
"""From this rate on, the loop needs most of a core."""
SWITCH_S = 0.0005
"""The longest that the loop waits for another thread to let go of the interpreter. Python's own is ten times this."""
TURN = threading.Lock()
"""The models of all feeds take turns. Side by side, they would crowd the loops off a small machine."""

Measurements = dict[int, Measurement]


def background(name: str) -> ThreadPoolExecutor:
    """One thread that gives way to the loop. Only Linux sets priority by thread."""
    return ThreadPoolExecutor(1, name, (lambda: os.nice(NICENESS)) if sys.platform == "linux" else None)


def load_models(settings: Settings, fps: float | None, reserved: int | None = None) -> Models:
    """Shares out the cores for a live feed of this rate, or with None for a file that is tracked or reviewed.

    A busy loop gets a core to itself: a worker beside it would hold up the others. The workers inherit their
    priority from the thread that loads the engines. A cluster's worker keeps to the cores that it `reserved`.
    """
    count = min(cores(), reserved or cores())
    threads = max(1, count - (fps is not None and fps > BUSY_FPS))
    loaded = (loading := background("loading")).submit(Models.load, settings, threads)
    loading.shutdown(wait=False)
    while not wait([loaded], POLL_S).done:  # On Windows, Ctrl-C does not end a wait that has no time limit.
        pass
    cv2.setNumThreads(1)
    sys.setswitchinterval(SWITCH_S)
    return loaded.result()


class Executor:
    """Only the loop calls these methods. An error of the model is raised there, and so ends the run."""

    def __init__(self, models: Models, stop: threading.Event) -> None:
        self._models, self._stop = models, stop
        self._model, self._fitting, self._user = (
            background("model"),
            background("fitting"),
            ThreadPoolExecutor(1, "user"),
        )
        self._measuring: Future[Measurements] | None = None
        self._fit: Future[Adapters] | None = None
        self._urgent: Future | None = None
        self._collected_at = self._submitted_at = 0.0
        self.delay_s = math.inf
        """How long the last measurement took."""
        self.fitted: float | None = None
        """The share of the running fit that is done."""

    def is_free(self, crowded: bool = False) -> bool:
        """Whether it takes a request now. On a `crowded` machine, or while a user waits, it first rests a while."""
        resting = (crowded or self.user_waits) and time.monotonic() - self._collected_at < HELD_BACK_S
        return self._measuring is None and not resting

    def is_due(self, clock_s: float, within_s: float) -> bool:
        """Whether the measurements that are on their way should come this soon, if they take as long as the last."""
        return self._measuring is not None and self.delay_s - self.waiting_s < within_s

    def submit(self, request: Request) -> None:
        self._measuring, self._submitted_at = self._model.submit(self._measure, request), time.monotonic()

    def collect(self, clock_s: float, patience_s: float = 0) -> Measurements | None:
        """The measurements for the last request, if they are ready within this time. `clock_s` is the feed's."""
        if not (self._measuring and wait([self._measuring], patience_s).done):
            return None
        done, self._measuring, self._collected_at = self._measuring, None, time.monotonic()
        return done.result()

    def fit(self, tracker: Tracker) -> None:
        """Hands the tracker a fit that has finished, and starts the next."""
        if self._fit and self._fit.done():
            fit, self._fit, self.fitted = self._fit, None, None
            tracker.adapters = tracker.adapters | ({} if isinstance(fit.exception(), CancelledError) else fit.result())
        if self._fit is None and (tracks := tracker.unfitted()):
            self._fit = self._fitting.submit(self._fit_in_turns, tracks)

    def urgently(self, work: Callable[[], Any]) -> Future:
        """Work that a user is waiting for. It starts at once, and the other threads hold back for it."""
        self._urgent = self._user.submit(work)
        return self._urgent

    @property
    def user_waits(self) -> bool:
        return self._urgent is not None and not self._urgent.done()

    @property
    def waiting_s(self) -> float:
        """How long the request that is out has been waited for."""
        return time.monotonic() - self._submitted_at if self._measuring else 0.0

    def close(self, wait: bool = False) -> None:
        for thread in (self._model, self._fitting, self._user):
            thread.shutdown(wait, cancel_futures=True)

    def _measure(self, request: Request) -> Measurements:
        with TURN:
            started = time.perf_counter()
            measurements = self._models.model.measure(request)
            self.delay_s = time.perf_counter() - started
            return measurements

    def _fit_in_turns(self, tracks: dict[int, Track]) -> Adapters:
        turn_at = 0.0

        def report(share: float) -> None:
            nonlocal turn_at
            if self._stop.is_set():
                raise CancelledError
            self.fitted, worked_s = share, time.monotonic() - turn_at
            TURN.release()
            self._stop.wait(worked_s * (1 / FIT_SHARE - 1) if self._measuring else 0)
            while self.user_waits:
                time.sleep(0.01)
            TURN.acquire()
            turn_at = time.monotonic()

        with TURN:
            turn_at = time.monotonic()
            return self._models.model.fit(tracks, report)


class SimulatedExecutor(Executor):
    """Measures at once, and holds the measurements back until the feed's own clock has moved on by the delay."""

    def __init__(self, models: Models, stop: threading.Event, delay_s: Callable[[int], float]) -> None:
        super().__init__(models, stop)
        self._delay_of, self.delay_s, self._due_s = delay_s, delay_s(1), 0.0

    def is_free(self, crowded: bool = False) -> bool:
        return self._measuring is None

    def is_due(self, clock_s: float, within_s: float) -> bool:
        return self._measuring is not None and clock_s + within_s >= self._due_s - 1e-6

    def submit(self, request: Request) -> None:
        self.delay_s = self._delay_of(len(request.tracks))
        self._measuring, self._due_s = Future(), max(request.picture.clock_s, self._due_s) + self.delay_s
        self._measuring.set_result(self._models.model.measure(request))

    def collect(self, clock_s: float, patience_s: float = 0) -> Measurements | None:
        return super().collect(clock_s) if self.is_due(clock_s, patience_s) else None

    def fit(self, tracker: Tracker) -> None:
        if tracks := tracker.unfitted():
            tracker.adapters = tracker.adapters | self._models.model.fit(tracks, lambda _: None)
