"""The frames that a client can still name: the last moments, and those that it has pinned."""

from collections import OrderedDict, deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from segcast.errors import InputError
from segcast.project.marking import Canvas
from segcast.stream.feed import Captured
from segcast.wire import Result

RECENT_FRAMES, RECENT_BYTES = 60, 80_000_000
PINS = 8
REVISIONS = 16


@dataclass
class CachedFrame:
    captured: Captured
    revisions: deque[Result] = field(default_factory=lambda: deque(maxlen=REVISIONS))
    """Its results, as a screen may still show them."""
    canvas: Canvas | None = None

    @property
    def result(self) -> Result:
        return self.revisions[-1]

    def revise(self, result: Result) -> bool:
        """Numbers a result and keeps a copy, which leaves the decoded label image behind. Says whether it is news."""
        news = not self.revisions or (result.objects, result.spacing) != (self.result.objects, self.result.spacing)
        result.revision = self.result.revision + news if self.revisions else 0
        if news:
            self.revisions.append(replace(result))
        return news


class History:
    def __init__(self) -> None:
        self._recent: OrderedDict[int, CachedFrame] = OrderedDict()
        self._pinned: OrderedDict[int, CachedFrame] = OrderedDict()

    def add(self, captured: Captured, result: Result) -> CachedFrame:
        self._recent[captured.index] = moment = CachedFrame(captured)
        moment.revise(result)
        while len(self._recent) > min(RECENT_FRAMES, max(2, RECENT_BYTES // captured.frame.rgb.nbytes)):
            self._recent.popitem(last=False)
        return moment

    def pin(self, frame: int) -> CachedFrame:
        if not (moment := self._pinned.pop(frame, None) or self._recent.get(frame)):
            raise InputError(f"frame {frame} is not held any more; freeze or pin a frame soon after it is shown")
        self._pinned[frame] = moment
        if len(self._pinned) > PINS:
            self._pinned.popitem(last=False)
        return moment

    def forget_unpinned(self) -> None:
        self._recent.clear()
