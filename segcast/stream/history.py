"""The frames that a client can still name: the last moments, and those that it has pinned."""

from collections import OrderedDict
from dataclasses import dataclass

from msgspec.structs import replace

from segcast.errors import InputError
from segcast.modes.clicks import Canvas
from segcast.stream.feed import Captured
from segcast.wire import Result

RECENT_FRAMES, RECENT_BYTES = 60, 80_000_000
PINS = 8


@dataclass
class Moment:
    captured: Captured
    result: Result
    canvas: Canvas | None = None


class History:
    def __init__(self) -> None:
        self._recent: OrderedDict[int, Moment] = OrderedDict()
        self._pinned: OrderedDict[int, Moment] = OrderedDict()

    def note(self, captured: Captured, result: Result) -> None:
        """A copy, which leaves the decoded label image behind."""
        moment = self._recent.setdefault(captured.index, Moment(captured, result))
        moment.result = replace(result)
        while len(self._recent) > min(RECENT_FRAMES, max(2, RECENT_BYTES // captured.frame.rgb.nbytes)):
            self._recent.popitem(last=False)

    def pin(self, frame: int | None) -> Moment:
        frame = next(reversed(self._recent), None) if frame is None else frame
        moment = None if frame is None else self._pinned.pop(frame, None) or self._recent.get(frame)
        if frame is None or moment is None:
            raise InputError("no frame has come yet" if frame is None else f"frame {frame} is not held; pin it sooner")
        self._pinned[frame] = moment
        if len(self._pinned) > PINS:
            self._pinned.popitem(last=False)
        return moment

    def moments(self) -> list[Moment]:
        return list((self._recent | self._pinned).values())
