"""The frames that a client can still name: the latest ones, and those that it has pinned."""

import math
from collections import OrderedDict, deque

from msgspec.structs import replace

from segcast.errors import InputError
from segcast.project.marking import Canvas
from segcast.project.results import FIXED, rescaled
from segcast.stream.feed import Captured
from segcast.wire import Object, Result

RECENT_FRAMES, RECENT_BYTES = 60, 80_000_000
"""Two seconds of video is time enough for a viewer to pin what it shows. The bytes bound that for large frames."""
PINS, REVISIONS = 8, 16
"""The frames that can be pinned at once, and the results that each keeps. Both only bound the memory."""


class CachedFrame:
    def __init__(self, captured: Captured, result: Result) -> None:
        self.captured, self.spacing, self.recorded = captured, result.spacing, (result.objects, result.spacing)
        self.revisions = deque([replace(result)], REVISIONS)
        """Its results, as a screen may still show them. They are copies, which leave the label image behind."""
        self.tracked: tuple[Object, ...] = ()
        """Its objects as they were before anyone drew on it, measured with `spacing`. An undo goes back to them."""
        self.canvas: Canvas | None = None
        self.keep_tracked(result)

    @property
    def result(self) -> Result:
        return self.revisions[-1]

    def keep_tracked(self, result: Result) -> None:
        known = rescaled(replace(result, objects=self.tracked, spacing=self.spacing), result.spacing).objects
        objects = {found.serial: found for found in (*known, *result.objects) if found.origin not in FIXED}
        self.tracked, self.spacing = tuple(objects.values()), result.spacing

    def revise(self, result: Result) -> None:
        """Numbers a result, and keeps it if it differs from the last."""
        news = (result.objects, result.spacing) != (self.result.objects, self.result.spacing)
        result.revision = self.result.revision + news
        if news:
            self.revisions.append(replace(result))


class History:
    def __init__(self) -> None:
        self._recent: OrderedDict[int, CachedFrame] = OrderedDict()
        self._pinned: OrderedDict[int, CachedFrame] = OrderedDict()

    def add(self, captured: Captured, result: Result) -> CachedFrame:
        self._recent[captured.index] = cached = CachedFrame(captured, result)
        while len(self._recent) > min(RECENT_FRAMES, max(2, RECENT_BYTES // math.prod(captured.frame.pixels.shape))):
            self._recent.popitem(last=False)
        return cached

    def get(self, frame: int) -> CachedFrame | None:
        return self._pinned.get(frame) or self._recent.get(frame)

    def pin(self, frame: int) -> CachedFrame:
        if not (cached := self.get(frame)):
            raise InputError(f"frame {frame} is not held any more; freeze or pin a frame soon after it is shown")
        self._pinned[frame] = cached
        self._pinned.move_to_end(frame)
        if len(self._pinned) > PINS:
            self._pinned.popitem(last=False)
        return cached

    def forget_unpinned(self) -> None:
        self._recent.clear()
