"""A pass goes through a file in one direction, a frame at a time, from a drawing or from a caliper."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np

from segcast.measures.calipers import Calipers
from segcast.project.drawings import PlacedCaliper
from segcast.project.results import ScoredMask
from segcast.project.session import Changes, TrackingSession
from segcast.project.stretches import Seed
from segcast.prompters import flow
from segcast.prompters.geometry import dice, sdf_of
from segcast.tracking.edits import keyframes_of
from segcast.tracking.framing import Crop
from segcast.tracking.picture import Picture
from segcast.tracking.screen import Screen
from segcast.tracking.track import Progress
from segcast.tracking.tracker import NewFrame
from segcast.wire import Kind, Reading, Rle

SAME_THING = 0.3
"""Under this Dice two masks show different things, and a shape between them would show neither."""


class Pass(ABC):
    def __init__(self, origin: int, direction: int) -> None:
        self.origin, self.direction, self.next = origin, direction, origin
        """`next` is the first position that it has not seen."""
        self._time: float | None = None

    def seconds_to(self, time: float | None, fps: float) -> float:
        """The step to the next frame, in whole periods, so that a container's rounding of times changes no mask."""
        before, self._time = self._time, time
        return (1 if before is None or time is None else max(1, round(abs(time - before) * fps))) / fps

    def has_passed(self, position: int) -> bool:
        return self.direction * (self.next - position) > 0

    @abstractmethod
    def advance(self, position: int, rgb: np.ndarray, seconds: float, progress: Progress) -> Any:
        """Takes in the next frame. It changes nothing that another thread may read, so it can run on its own."""


class MaskPass(Pass):
    def __init__(
        self, seed: Seed, session: TrackingSession, rgb_at: Callable[[int], np.ndarray], first: Changes, stills: bool
    ) -> None:
        """`first` holds the edits for a seed of references. With `stills`, no frame follows from the one before."""
        super().__init__(seed.position, seed.direction)
        self.session: TrackingSession | None = session
        """None once it has been let go of, to free its memory."""
        self.masks: dict[int, dict[int, ScoredMask]] = {}
        """By position, and then by id."""
        self.measured = False
        """Whether the model ran on its last frame."""
        self.zoom: tuple[range, float] | None = None
        """Where a step in scale on the way to that frame lies, and its factor forwards."""
        self.seed, self._rgb_at, self._first, self._stills, self._clock_s = seed, rgb_at, first, stills, 0.0

    def advance(self, position: int, rgb: np.ndarray, seconds: float, progress: Progress) -> dict[int, ScoredMask]:
        session = self.session
        assert session is not None
        starting, self._clock_s = not self._clock_s, self._clock_s + seconds
        picture = Picture(rgb, self._clock_s)
        frame = NewFrame(picture, abs(position - self.origin), self._stills)
        session.segment(frame, self._starting_edits(picture) if starting else ())
        session.fit(progress)
        self.zoom = None
        if factor := session.view.zoom:
            first, last = sorted((position, position - self.direction * session.view.frames))
            self.zoom = range(first + 1, last + 1), factor**self.direction
        self.measured = session.present.model_frame == frame.number
        return session.masks(session.present)[1]

    def _starting_edits(self, picture: Picture) -> Changes:
        changes = [*self._first] if self.seed.references else []
        for position, group in groupby(self.seed.drawn, lambda drawn: drawn.position):
            drawn, drawn_on = [*group], picture if position == self.origin else Picture(self._rgb_at(position))
            masks = {one.label: one.mask.decode() for one in drawn}
            kinds, scores = {one.label: one.kind for one in drawn}, {one.label: one.score for one in drawn}
            changes += keyframes_of(drawn_on, masks, kinds, scores).items()
        return changes


class CaliperPass(Pass):
    """Flow carries the line with the tissue, and it is read on the object's stored mask."""

    def __init__(
        self, placed: PlacedCaliper, direction: int, mask_at: Callable[[int], Rle | None], crop: Crop | None
    ) -> None:
        super().__init__(placed.position, direction)
        self._ends, self._mask_at, self._crop = np.array([placed.start, placed.end]), mask_at, crop
        self._line, self._screen, self._clock_s = Calipers(), Screen(overlays=True), 0.0
        self._before: tuple[Picture, np.ndarray] | None = None

    def advance(self, position: int, rgb: np.ndarray, seconds: float, progress: Progress) -> tuple[Reading | None, Rle]:
        self._clock_s += seconds
        self._screen.frame(whole := Picture(rgb, self._clock_s), self._crop, (), first=False)
        framing, stored = self._screen.framing, self._mask_at(position) or Rle.empty(rgb.shape[:2])
        picture, jump, _ = self._screen.see(whole, position, cut=False)
        mask = np.ascontiguousarray(stored.decode()[framing.window.slices])
        repeated = self._before is not None and picture.shows_same(self._before[0])
        if self._before is None:
            self._line.lay(1, mask, self._ends - framing.corner, picture)
        elif (before := self._before[0]).size != picture.size:
            self._line = Calipers()
        elif not repeated:
            before, guide = (before, self._before[1]) if jump is None else (before.transformed(jump), mask)
            self._line.follow(flow.estimate(before.grey, picture.grey, guide.view(np.uint8)).warp, mask.shape, jump)
        if not repeated:
            self._before = picture, mask
        return self._line.read(mask.view(np.uint8), framing.corner, None, None if repeated else picture).get(1), stored


def blend(forward: ScoredMask, backward: ScoredMask, nearness: float, kind: Kind) -> ScoredMask:
    """One mask from the passes of two drawings. `nearness` is 0 on the earlier drawing, and 1 on the later."""
    if not (forward.confidence and backward.confidence):
        return max(forward, backward, key=lambda side: side.confidence)
    weights = (1 - nearness) * forward.confidence**2, nearness * backward.confidence**2
    share = weights[1] / sum(weights)
    likelier = backward if share > 0.5 else forward
    if kind != "area":  # Thin bands and dots have no mean.
        return likelier
    first, second = forward.mask.decode(), backward.mask.decode()
    overlap = dice(first, second)
    mask = Rle.of(_mean_shape(first, second, share)) if overlap >= SAME_THING else likelier.mask
    confidence = round(likelier.confidence * (1 - (1 - overlap) * min(share, 1 - share)), 3)
    return ScoredMask(mask, confidence, flags=likelier.flags)


def _mean_shape(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """The mean of two distance fields loses the corners that they do not share, so it is cut at their mean area."""
    sdf = (1 - share) * sdf_of(first) + share * sdf_of(second)
    area, either = round((1 - share) * first.sum() + share * second.sum()), np.flatnonzero(first | second)
    mask = np.zeros(first.shape, bool)
    mask.flat[either[np.argsort(sdf.flat[either], kind="stable")[-area:]]] = True
    return mask
