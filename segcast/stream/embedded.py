"""A loop on a thread of its own, for a caller in the same process who hands it frames and work."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

from segcast.errors import InputError
from segcast.stream.executor import POLL_S
from segcast.stream.loop import Loop
from segcast.stream.sources import Frame, Source
from segcast.wire import Result


class Embedded:
    """One caller at a time. If the loop fails, each call raises its error."""

    def __init__(self, fps: float) -> None:
        self._frames: SimpleQueue[Frame | None] = SimpleQueue()
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future]] = SimpleQueue()
        self._awaited: tuple[Frame, Future[Result]] | None = None
        self._run: Future[None] = Future()
        self.source = Source(
            "Python", lambda _: iter(self._frames.get, None), live=True, fps=fps, close=partial(self._frames.put, None)
        )

    @contextmanager
    def running(self, loop: Loop) -> Iterator[None]:
        loop.on_tick.append(self._serve)
        loop.sink.on_result.append(self._hear)
        with ThreadPoolExecutor(1, "loop") as thread:
            self._run = thread.submit(loop.run)
            try:
                yield
            finally:
                loop.stop.set()
                wait([self._run])
                loop.executor.close(wait=True)
        self._run.result()

    def check(self) -> None:
        if self._run.done():
            self._run.result()
            raise InputError("this Live is closed")

    def hand_in(self, frame: Frame) -> Result:
        """Waits for the frame's first result."""
        self._awaited = frame, (result := Future[Result]())
        self._frames.put(frame)
        return self._outcome(result)

    def call[T](self, work: Callable[[], T]) -> T:
        """Does it on the loop's thread."""
        self._calls.put((work, outcome := Future[T]()))
        return self._outcome(outcome)

    def carry_out[T](self, handling: Generator[Future, Any, T]) -> T:
        """As the control socket does with a request."""
        resume: Callable[[], Future] = partial(next, handling)
        while True:
            try:
                slow = self.call(resume)
            except StopIteration as finished:
                return finished.value
            wait([slow])
            failure = slow.exception()
            resume = partial(handling.throw, failure) if failure else partial(handling.send, slow.result())

    def _outcome[T](self, future: Future[T]) -> T:
        either: list[Future] = [future, self._run]
        while not future.done():
            self.check()
            wait(either, POLL_S, FIRST_COMPLETED)
        return future.result()

    def _serve(self) -> None:
        while not self._calls.empty():
            work, outcome = self._calls.get()
            try:
                outcome.set_result(work())
            except Exception as error:  # It is the caller's.
                outcome.set_exception(error)

    def _hear(self, result: Result, frame: Frame) -> None:
        if (awaited := self._awaited) and awaited[0].pixels is frame.pixels and not awaited[1].done():
            awaited[1].set_result(result)
