"""The steps in depth or zoom that have been seen in a source. After one, an earlier scale no longer holds."""

import math
from collections.abc import Iterable

from segcast.wire import Spacing

SAME_ZOOM = 0.03
"""Zooms within this share of each other are one. A step is measured to about a hundredth."""
ANNOUNCED_FRAMES = 15
"""A step that is seen this soon after the source has announced a new spacing is the one that it announced."""


def is_same_zoom(first: float, second: float) -> bool:
    return abs(math.log(first / second)) < SAME_ZOOM


class Zooms:
    def __init__(self) -> None:
        self.steps: dict[range, float] = {}
        """Each step's factor, by the positions of which one is the first to show it."""
        self._announced: dict[Spacing | None, int] = {}
        """The first position of each spacing that the source has announced."""

    def add(self, positions: range, factor: float) -> bool:
        """Says whether the step is news. One that is seen again keeps its first factor."""
        known = [at for at in self.steps if at.start < positions.stop and positions.start < at.stop]
        if any(len(at) <= len(positions) for at in known):
            return False
        self.steps = {at: earlier for at, earlier in self.steps.items() if at not in known} | {positions: factor}
        return True

    def at(self, position: int, announced: Spacing | None) -> float:
        """How many times larger things look there than at the start, or than when that spacing was announced."""
        since = self._announced[announced] = min(position, self._announced.get(announced, position))
        return self._between(since + ANNOUNCED_FRAMES if since > min(self._announced.values()) else -1, position)

    def since_start(self, positions: Iterable[int]) -> dict[int, float]:
        """The zoom of those that have another than the source had at its start."""
        return {at: zoom for at in positions if (zoom := self._between(-1, at)) != 1}

    def clear(self) -> None:
        self.steps, self._announced = {}, {}

    def _between(self, since: int, position: int) -> float:
        zoom = 1.0
        for _, factor in sorted((at.start, by) for at, by in self.steps.items() if since < at.start <= position):
            zoom = 1.0 if is_same_zoom(zoom * factor, 1) else zoom * factor  # So that errors do not add up.
        return round(zoom, 3)
