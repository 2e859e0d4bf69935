"""How fast each object's centroid moves, for programs that steer by it."""

import numpy as np
from msgspec.structs import replace

from segcast.wire import Object, Result

WINDOW_S = 0.1
"""A line is fitted to the centroids of this long, or to the last two. A longer one is steadier, and lags more."""


class Velocities:
    def __init__(self) -> None:
        self._paths: dict[tuple[int, str], dict[float, tuple[float, float]]] = {}
        """By serial and unit, and then by time."""

    def added(self, result: Result, clock_s: float, cut: bool = False) -> Result:
        """The newest frame's result, with velocities. A path starts anew after a `cut`, an edit or a loss."""
        before, self._paths = {} if cut else self._paths, {}

        def moving(found: Object) -> Object:
            if not (measures := found.measures):
                return found
            key = found.serial, f"{measures.unit} {result.zoom} {result.spacing}"
            earlier, now = before.get(key, {}), (measures.centroid_x, measures.centroid_y)
            edited = found.drawn or earlier.get(clock_s, now) != now
            points = [*(({} if edited else earlier) | {clock_s: now}).items()]
            count = max(2, sum(clock_s - at <= WINDOW_S + 1e-6 for at, _ in points))
            path = self._paths[key] = dict(points[-count:])
            if len(path) < 2:
                return found
            times = np.array([*path]) - sum(path) / len(path)
            x, y = (times @ np.array([*path.values()]) / (times @ times)).round(3).tolist()
            return replace(found, velocity=(x, y))

        moved = replace(result, objects=tuple(map(moving, result.objects)))
        vars(moved).update(vars(result))  # Its label image, if that has been made.
        return moved
