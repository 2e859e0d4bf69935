"""Heartbeats, found in an object's volume as the frames come."""

from collections import deque
from typing import NamedTuple

import numpy as np

LEAST_SWING = 0.1
"""A fall of the volume by a smaller share is no beat."""
SWING_SHARE, RECENT_S = 0.4, 2.5
"""Nor is one by less than this share of its range in the last seconds: the ventricle also pauses while it fills."""
FILLED_SHARE = 0.3
"""A beat is whole if the volume is seen to rise by this share of its stroke before it, and after it."""
WHOLE_S, ONSET_S, ONSET_SHARE = 0.21, 0.045, 0.15
"""With no rise before it, a systole must last this long, and lose no more than this share of its stroke this early."""
JITTER_S = 0.035
"""Jitter is a volume's distance from the mean of those this long before and after it. A heart moves more slowly."""
TREND_S = 0.07
"""The volume goes on as it has for this long. The last two frames alone would double their jitter."""


class Sample(NamedTuple):
    frame: int
    clock_s: float
    volume: float
    """As it was tracked, even on a frame that was traced."""
    traced: float | None
    doubts: int
    """How many frames so far had a low confidence, or a gap before them."""
    ventricular: bool
    """Whether the mask is shaped like a ventricle."""


class Curve:
    """One object's volume on an unbroken stretch of frames."""

    def __init__(self, first: Sample) -> None:
        self._recent, self._first, self._full = deque([first]), first, first
        self._before, self._least = first, first
        """The smallest volume before the fullest, and since it."""

    @property
    def last(self) -> Sample:
        return self._recent[-1]

    def expected(self) -> float:
        """The next volume, if the last ones go on as they have."""
        count = max(2, sum(self.last.clock_s - sample.clock_s < TREND_S for sample in self._recent))
        volumes = [sample.volume for sample in self._recent][-count:]
        return float(np.polyval(np.polyfit(range(len(volumes)), volumes, min(1, len(volumes) - 1)), len(volumes)))

    def jitter(self) -> float:
        """Of the last seconds, as a share of their range. It is large where flow follows clutter and not a wall."""
        times, volumes = np.array([(sample.clock_s, sample.volume) for sample in self._recent]).T
        steps = max(1, round(JITTER_S / np.median(np.diff(times))))
        off = abs(volumes[steps:-steps] - (volumes[: -2 * steps] + volumes[2 * steps :]) / 2)
        return float(np.median(off) / (np.ptp(np.percentile(volumes, (5, 95))) + 1e-9)) if len(off) else 1.0

    def add(self, now: Sample) -> tuple[Sample, Sample] | None:
        """The end of diastole and of systole, if this sample shows that a whole beat is over."""
        self._recent.append(now)
        while now.clock_s - self._recent[0].clock_s > RECENT_S:
            self._recent.popleft()
        volumes = [sample.volume for sample in self._recent]
        full, least, stroke = self._full, self._least, self._full.volume - self._least.volume
        beats = stroke > max(LEAST_SWING * full.volume, SWING_SHARE * (max(volumes) - min(volumes)))
        if beats and now.volume - least.volume > FILLED_SHARE * stroke:
            filled = full.volume - self._before.volume > FILLED_SHARE * stroke or self._starts_full(full, least)
            self._before, self._full, self._least = least, now, now
            return (full, least) if filled else None
        if now.volume > full.volume or now.clock_s - full.clock_s > RECENT_S:
            self._before = min(self._before, least, key=lambda sample: sample.volume)
            self._full = self._least = now
        elif now.volume < least.volume:
            self._least = now
        return None

    def _starts_full(self, full: Sample, least: Sample) -> bool:
        """Whether the first tracing is at the end of diastole: a whole systole follows, and starts gently."""
        early = [sample.volume for sample in self._recent if 0 <= sample.clock_s - full.clock_s <= ONSET_S]
        gentle = full.volume - min(early, default=0) < ONSET_SHARE * (full.volume - least.volume)
        return (
            self._first.traced is not None
            and full.clock_s - self._first.clock_s < WHOLE_S <= least.clock_s - full.clock_s
            and gentle
        )
