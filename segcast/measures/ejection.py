"""The ejection fraction that an object's beats agree on, with its limits, or the reason why there is none."""

import math
from collections.abc import Mapping
from itertools import compress, pairwise, takewhile
from operator import is_
from statistics import median, stdev
from typing import Literal, NamedTuple

from segcast.measures.beats import Curve, Sample
from segcast.wire import Beat, Heart, Spacing

SYSTOLE_S, CYCLE_S = (0.08, 0.9), (0.25, 2.0)
"""A fall from the largest volume to the smallest that is quicker or slower than the first is no heartbeat. Nor are
falls that follow each other at another pace than the second."""
ALIKE = 1.6
"""Of two beats in a row, neither falls this many times as long as the other."""
LONGEST_GAP_S = 0.13
"""A beat in which the feed skips more than this may lack its extremes."""
LEAST_CONFIDENCE = 0.3
"""A beat with a frame under this confidence is left out, since that frame's volume may be its extreme."""
NEIGHBOURS, OFF_VOLUME, OFF_POINTS = 4, 0.2, 15.0
"""A beat is doubtful if it is this far from the median of those to either side, in volume or in ejection fraction."""
TRACKED_POINTS, JITTER_POINTS, SPREAD_SHARE = 9.5, 150.0, 0.6
"""A tracked figure's limits add three errors as squares: this many points, this many times the volume's jitter, and
this share of the beats' standard deviation. `benchmarks.readings ejection` shows how often they hold."""
TRACED_POINTS, WIDEST_POINTS = 5.0, 12.0
"""The limits lie this far to either side if both ends of a beat are traced, and at most this far for any figure."""
AT_END_S, AT_END_SHARE = 0.25, 0.1
"""A tracing this near in time belongs to that end of a beat. Within this share of the stroke, it is that end."""
LEAST_TRACED = 0.05
"""Two tracings whose volumes differ by a smaller share are of one phase."""
SHOWN = 5
"""Each result carries this many of the last beats, which fit on the viewer's line."""
COLUMNS = ("beat", "id", *Beat.__struct_fields__, "serial")

Unit = Literal["mL", "px3"]


class Systole(NamedTuple):
    full: Sample
    least: Sample
    jitter: float
    unit: Unit

    @property
    def seconds(self) -> float:
        return abs(self.least.clock_s - self.full.clock_s)

    @property
    def points(self) -> float:
        return 100 * (1 - self.least.volume / self.full.volume)


class Tracings(NamedTuple):
    """What a second tracing settles."""

    gains: tuple[float, float]
    """The true volumes over the tracked ones, at the ends of diastole and of systole."""
    untraced: float
    """The share of the stroke that lies beyond the tracings, and so is still tracked."""


class Pulse:
    """One object's beats."""

    def __init__(self, found: Mapping[int, Systole] = {}) -> None:
        self.heart = Heart(None, "no whole beat has been seen", ())
        self.found = dict(found)
        """All whole beats, by their first frame."""
        self._curve: Curve | None = None
        self._traced: list[Sample] = []
        self._gains = 1.0, 1.0
        self._sifted: list[Systole] = []
        self._fitting: list[bool] = []

    @property
    def beats(self) -> list[Beat]:
        """Those behind the figure."""
        return [] if self.heart.reason else [*map(self._beat, compress(self._sifted, self._fitting))]

    def cut(self) -> None:
        self._curve, self._traced = None, []

    def add(
        self,
        frame: int,
        clock_s: float,
        size: float,
        drawn: bool,
        confidence: float,
        spacing: Spacing | None,
        ventricular: bool = True,
    ) -> None:
        curve = self._curve
        unit: Unit = "mL" if spacing else "px3"
        doubt = confidence < LEAST_CONFIDENCE or (curve is not None and clock_s - curve.last.clock_s > LONGEST_GAP_S)
        # A tracing that differs from its neighbours would else split the beat.
        tracked = curve.expected() if drawn and curve and not doubt else size
        doubts = (curve.last.doubts if curve else 0) + doubt
        now = Sample(frame, clock_s, tracked, size if drawn else None, doubts, ventricular)
        self._traced = [*self._traced[-3:], now] if drawn else self._traced
        if drawn and len(self._traced) > 1:  # They are a beat, until the tracked one that holds them is whole.
            traced = (sample._replace(volume=sample.traced or 0, doubts=0) for sample in self._traced[-2:])
            least, full = sorted(traced, key=lambda sample: sample.volume)
            if least.volume < (1 - LEAST_TRACED) * full.volume:
                self._take(Systole(full, least, 0, unit))
        if curve is None:
            self._curve = Curve(now)
        elif ends := curve.add(now):
            self._take(Systole(*ends, curve.jitter(), unit))

    def _take(self, new: Systole) -> None:
        if SYSTOLE_S[0] <= new.seconds <= SYSTOLE_S[1] and new.least.doubts == new.full.doubts:
            first, last = sorted((new.full.frame, new.least.frame))
            apart = {at: old for at, old in self.found.items() if old.least.frame <= first or at >= last}
            self.found = dict(sorted((apart | {new.full.frame: new}).items()))
        self._sift()
        self.heart = self._heart([*compress(self._sifted, self._fitting)], self._sifted[-2 * NEIGHBOURS - 1 :])

    def _sift(self) -> None:
        """Only the beats near a change are judged again, since a live run has thousands."""
        found = [*self.found.values()]
        sure = max(0, sum(1 for _ in takewhile(bool, map(is_, self._sifted, found))) - NEIGHBOURS)
        self._fitting[sure:] = (
            _fits(found[at], found[max(0, at - NEIGHBOURS) : at + NEIGHBOURS + 1]) for at in range(sure, len(found))
        )
        self._sifted = found

    def _heart(self, fitting: list[Systole], recent: list[Systole]) -> Heart:
        if not recent:
            return Heart(None, "no beat was followed with enough confidence, or at a heart's pace", ())
        shapes = [sample.ventricular for sample in self._traced or [beat.full for beat in recent]]
        if 2 * sum(shapes) < len(shapes):
            return Heart(None, "it is not shaped like a ventricle in an apical view", ())
        fitting, spread = fitting or recent, stdev(beat.points for beat in recent) if len(recent) > 1 else 0
        half = math.hypot(TRACKED_POINTS, JITTER_POINTS * median(b.jitter for b in recent), SPREAD_SHARE * spread)
        self._gains, asked = (1.0, 1.0), recent[-1].least.frame
        if tracings := _tracings(self._sifted, self._traced, fitting):
            self._gains, half = tracings.gains, math.hypot(TRACED_POINTS, tracings.untraced * half)
        elif not any(map(_follow, pairwise(recent))):
            return Heart(None, "no periodic beat has been seen", (), trace_at=asked)
        elif 2 * sum(self._fitting) < len(self._fitting):
            return Heart(None, "the beats disagree", (), trace_at=asked)
        if half > WIDEST_POINTS:
            return Heart(None, f"it could be over {WIDEST_POINTS:g} points off", (), trace_at=asked)
        figure = round(100 - (100 - median(beat.points for beat in fitting)) * self._gains[1] / self._gains[0], 1)
        limits = round(max(0, figure - half), 1), round(min(100, figure + half), 1)
        return Heart(figure, None, tuple(map(self._beat, fitting[-SHOWN:])), limits, None if tracings else asked)

    def _beat(self, found: Systole) -> Beat:
        full, least = (end.traced or end.volume * gain for end, gain in zip(found[:2], self._gains, strict=True))
        volumes = float(f"{full:.5g}"), float(f"{least:.5g}")
        return Beat(found.full.frame, found.least.frame, *volumes, round(100 * (1 - least / full), 1), found.unit)


def _follow(pair: tuple[Systole, Systole]) -> bool:
    first, second = pair
    cycle_s = second.least.clock_s - first.least.clock_s
    return CYCLE_S[0] <= cycle_s <= CYCLE_S[1] and 1 / ALIKE < second.seconds / first.seconds < ALIKE


def _fits(beat: Systole, near: list[Systole]) -> bool:
    usual = median(other.full.volume for other in near if other.unit == beat.unit)
    off_points = abs(beat.points - median(other.points for other in near))
    return abs(beat.full.volume / usual - 1) <= OFF_VOLUME and off_points <= OFF_POINTS


def _tracings(found: list[Systole], traced: list[Sample], fitting: list[Systole]) -> Tracings | None:
    """None unless one of several tracings is near the end of systole."""
    (full, untraced_full), (least, untraced_least) = (_traced_end(found, traced, end) for end in (0, 1))
    if len(traced) < 2 or not least:
        return None
    near = sorted(fitting, key=lambda beat: abs(beat.least.clock_s - least.clock_s))[: 2 * NEIGHBOURS + 1]
    usual_full, usual_share = median(b.full.volume for b in near), 1 - median(b.points for b in near) / 100
    full_volume = full.volume if full else usual_full
    gains = full_volume / usual_full, least.volume / usual_full / usual_share
    return Tracings(gains, untraced_full + untraced_least) if least.volume < full_volume else None


def _traced_end(found: list[Systole], traced: list[Sample], end: int) -> tuple[Sample | None, float]:
    """The end of diastole (0) or of systole (1) that a tracing is nearest to, and the share of the stroke between them.

    Its volume is corrected as the tracing corrects the tracked volume on its own frame.
    """
    best: tuple[Sample | None, float] = None, 0.5
    for beat in found:
        extreme, other = (beat.full, beat.least)[end], (beat.least, beat.full)[end]
        for sample in (sample for sample in traced if abs(sample.clock_s - extreme.clock_s) < AT_END_S):
            short = (sample.volume - extreme.volume) / (other.volume - extreme.volume)
            if (share := max(0, short) * (sample.frame != extreme.frame)) <= best[1] and sample.traced:
                volume = sample.traced * (1 if share < AT_END_SHARE else extreme.volume / sample.volume)
                best = extreme._replace(volume=volume), share
    return best
