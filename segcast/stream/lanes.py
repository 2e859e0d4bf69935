"""The slow lanes: the model on one thread and fitting on another, both driven from the fast lane."""

import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any

import cv2
import torch

from segcast.configs import Settings
from segcast.modes.loading import Models, cores
from segcast.project.session import TrackingSession
from segcast.tracking.track import Answer, Job, Learnt, Track

ANSWERS_BEFORE_FITTING = 4
"""Live, a fit waits for a few real frames to learn from."""
FIT_SHARE = 0.2
"""Of the model lane's time, while that has answers to give."""
POLL_S = 0.05
HELD_BACK_S = 1.0
"""The longest that users' requests, or a decoder that lags, keep the model from its next answer."""
NICENESS = 5
"""Against a program that wants the same core, a slow lane keeps a quarter of it."""
BUSY_FPS = 12
"""From this rate on, the fast lane needs most of a core."""
SWITCH_S = 0.0005
"""The longest that the fast lane waits for another thread to let go of the interpreter."""
TURN = threading.Lock()
"""The slow lanes of all feeds take turns. Side by side, they would crowd the fast lanes off a small machine."""


def background(name: str) -> ThreadPoolExecutor:
    """One thread that gives way to the fast lane. Only Linux sets priority by thread."""

    def give_way() -> None:
        if sys.platform == "linux":
            os.nice(NICENESS)

    return ThreadPoolExecutor(1, name, give_way)


def load_models(settings: Settings, fps: float | None, reserved: int | None = None) -> Models:
    """Shares out the cores for a live feed of this rate, or with None for a run on every frame.

    A busy fast lane gets a core to itself: a worker beside it would hold up the others. The workers inherit their
    priority from the thread that loads the engines. A cluster's worker keeps to the cores that it `reserved`.
    """
    count = min(cores(), reserved or cores())
    threads = max(1, count - (fps is not None and fps > BUSY_FPS))
    with background("loading") as loading:
        loaded = loading.submit(Models.load, settings, threads)
        while not wait([loaded], POLL_S).done:  # On Windows, Ctrl-C does not end a wait that has no time limit.
            pass
    cv2.setNumThreads(1)
    torch.set_num_threads(max(1, count - (fps is not None)))
    sys.setswitchinterval(SWITCH_S)
    return loaded.result()


class Lanes:
    """Only the fast lane calls these methods. An error on a slow lane is raised there, and so ends the run."""

    def __init__(self, follower: TrackingSession, stop: threading.Event) -> None:
        self._tracker, self._models, self._stop = follower.tracker, follower.models, stop
        self._model, self._fitting = background("model"), background("fitting")
        self._asked = ThreadPoolExecutor(1, "user")
        self._urgent: Future | None = None
        self._answered_at = self._asked_at = 0.0
        self._answer: Future[Answer] | None = None
        self._fit: Future[Learnt] | None = None
        self.answers = 0
        self.infer_s = float("inf")
        """How long the last answer took."""
        self.fitted: float | None = None
        """The share of the running fit that is done."""

    def collect(self) -> bool:
        """Takes in whatever has finished, and says whether the masks changed."""
        tracker, changed = self._tracker, False
        if self._fit and self._fit.done():
            fit, self._fit, self.fitted = self._fit, None, None
            if not isinstance(fit.exception(), CancelledError):
                tracker.adopt(fit.result())
        if self._answer and self._answer.done():
            answer, self._answer, self._answered_at = self._answer, None, time.monotonic()
            changed = tracker.merge(answer.result())
            self.answers += changed
        return changed

    def dispatch(self, crowded: bool = False) -> None:
        """Gives each free lane its next piece of work. On a `crowded` machine, the model first leaves it to others."""
        self._start_job(crowded)
        if self.answers >= ANSWERS_BEFORE_FITTING:
            self._start_fit()

    def settle(self, tick: Callable[[], None]) -> None:
        """Runs the model on the present frame, then any fit, and waits for both. Stopping the run cuts a fit short."""
        if self._tracker.wants_look:
            self._tracker.look()
        while self._tracker.answer_due(self._models.settings.model.every):
            self._await(self._urgent, tick)
            self._start_job()
            self._await(self._answer, tick)
        self._start_fit()
        self._await(self._fit, tick)

    def await_answer(self, timeout_s: float) -> None:
        if self._answer:
            wait([self._answer], timeout_s)
            self.collect()

    def urgently(self, work: Callable[[], Any]) -> Future:
        """Work that a user is waiting for. It starts at once, and the other lanes hold back for it."""
        self._urgent = self._asked.submit(work)
        return self._urgent

    @property
    def user_waits(self) -> bool:
        return self._urgent is not None and not self._urgent.done()

    def close(self, wait: bool = False) -> None:
        for lane in (self._model, self._fitting, self._asked):
            lane.shutdown(wait, cancel_futures=True)

    @property
    def waiting_s(self) -> float:
        """How long the answer that is out has been waited for."""
        return time.monotonic() - self._asked_at if self._answer else 0.0

    def _await(self, future: Future | None, tick: Callable[[], None]) -> None:
        while future and not wait([future], POLL_S).done:
            tick()
        self.collect()

    def _start_job(self, crowded: bool = False) -> None:
        held_back = (crowded or self.user_waits) and time.monotonic() - self._answered_at < HELD_BACK_S
        if self._answer is None and self._tracker.wants_answer and not held_back:
            self._answer, self._asked_at = self._model.submit(self._infer, self._tracker.job()), time.monotonic()

    def _start_fit(self) -> None:
        if self._fit is None and (tracks := self._tracker.unfitted()):
            self._fit = self._fitting.submit(self._fit_in_turns, tracks)

    def _infer(self, job: Job) -> Answer:
        with TURN:
            started = time.perf_counter()
            answer = self._models.lane.infer(job)
            self.infer_s = time.perf_counter() - started
            return answer

    def _fit_in_turns(self, tracks: dict[int, Track]) -> Learnt:
        turn_at = 0.0

        def report(share: float) -> None:
            nonlocal turn_at
            if self._stop.is_set():
                raise CancelledError
            self.fitted, worked_s = share, time.monotonic() - turn_at
            TURN.release()
            self._stop.wait(worked_s * (1 / FIT_SHARE - 1) if self._answer else 0)
            while self.user_waits:
                time.sleep(0.01)
            TURN.acquire()
            turn_at = time.monotonic()

        with TURN:
            turn_at = time.monotonic()
            return self._models.lane.fit(tracks, report)
