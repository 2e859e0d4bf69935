"""Trials: a labelled clip as it was recorded, from other frames, and backwards."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import common
from segcast.labels import ids

AS_RECORDED = "as recorded"
STARTS = AS_RECORDED, "backwards", "from the middle", "back from the middle"


@dataclass(frozen=True)
class Trial:
    clip: Path
    kind: str
    fps: float
    frames: list[np.ndarray]
    truths: dict[int, np.ndarray]
    """Label images, by frame. The tracker is given that of frame 0 and no other."""

    @classmethod
    def of(cls, clip: Path) -> "Trial":
        frames, truths = common.load(clip)
        return cls(clip, AS_RECORDED, common.fps(clip), frames, dict(zip(common.labelled(clip), truths, strict=True)))

    @property
    def preset(self) -> str:
        return common.PRESETS[self.clip.parent.name]

    def played(self, order: list[int] | range, kind: str) -> "Trial":
        """With these of its frames, in this order."""
        truths = {at: self.truths[frame] for at, frame in enumerate(order) if frame in self.truths}
        return replace(self, kind=kind, frames=[self.frames[frame] for frame in order], truths=truths)

    def looped(self, count: int) -> "Trial":
        """Object 1 alone, played forward and back for this many frames."""
        order = common.there_and_back(len(self.frames))
        alone = replace(self, truths={at: np.uint8(truth == 1) for at, truth in self.truths.items()})
        return alone.played([order[at % len(order)] for at in range(count)], self.kind)


def started(trial: Trial, kind: str) -> Trial:
    """One of `STARTS`. The first and the last frame are those that show an object."""
    shown = [at for at, truth in trial.truths.items() if ids(truth)]
    middle, end = shown[len(shown) // 2], max(trial.truths) + 1
    orders = range(end), range(shown[-1], -1, -1), range(middle, end), range(middle, -1, -1)
    return trial.played(orders[STARTS.index(kind)], kind)
