"""Heartbeats, found in an object's volume as the frames come, and the ejection fraction that they agree on."""

from collections import deque
from collections.abc import Mapping
from itertools import compress, takewhile
from operator import is_
from statistics import median
from typing import Literal, NamedTuple

from segcast.wire import Beat, Heart, Spacing

LEAST_SWING = 0.1
"""A fall of the volume by a smaller share is no beat."""
SWING_SHARE, RECENT_S = 0.4, 2.5
"""Nor is one by less than this share of its range in the last seconds: the ventricle also pauses while it fills."""
FILLED_SHARE = 0.3
"""A beat is whole if the volume is seen to rise by this share of its stroke before it, and after it."""
WHOLE_S, ONSET_S, ONSET_SHARE = 0.21, 0.045, 0.15
"""With no rise before it, a systole must last this long, and lose no more than this share of its stroke this early."""
SYSTOLE_S = (0.08, 0.9)
"""A fall from the largest volume to the smallest that is quicker or slower than this is no heartbeat."""
AT_END_S = 0.15
"""A tracing this near the largest or the smallest volume is of that end of the beat."""
LONGEST_GAP_S = 0.13
"""A beat in which the feed skips more than this may lack its extremes."""
LEAST_CONFIDENCE = 0.3
"""A beat with a frame under this confidence is left out, since that frame's volume may be its extreme."""
NEIGHBOURS, OFF_VOLUME, OFF_POINTS = 4, 0.2, 15.0
"""A beat is doubtful if it is this far from the median of those to either side, in volume or in ejection fraction."""
SHOWN = 5
"""Each result carries this many of the last beats, which fit on the viewer's line."""
COLUMNS = ("beat", "id", *Beat.__struct_fields__, "serial")


class Sample(NamedTuple):
    frame: int
    clock_s: float
    volume: float
    drawn: bool
    doubts: int
    """How many frames so far had a low confidence, or a gap before them."""


class Curve:
    """One object's volume on an unbroken stretch of frames."""

    def __init__(self, first: Sample) -> None:
        self._recent, self._first, self._full = deque([first]), first, first
        self._before, self._least = first, first
        """The smallest volume before the fullest, and since it."""

    @property
    def last(self) -> Sample:
        return self._recent[-1]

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
            self._first.drawn
            and full.clock_s - self._first.clock_s < WHOLE_S <= least.clock_s - full.clock_s
            and gentle
        )


class Pulse:
    """One object's beats."""

    def __init__(self, found: Mapping[int, Beat] = {}) -> None:
        self.heart = Heart(None, "no whole beat has been seen", ())
        self.beats: list[Beat] = []
        """Those that are not doubtful."""
        self.found = dict(found)
        """All whole beats, by their first frame."""
        self._curve: Curve | None = None
        self._traced: list[Sample] = []
        self._gains = 1.0, 1.0
        """The traced volumes over the tracked ones, at the ends of diastole and systole of a beat that has both."""
        self._sifted: tuple[list[Beat], tuple[float, float]] = [], self._gains
        self._scaled: list[Beat] = []
        self._fitting: list[bool] = []

    def cut(self) -> None:
        self._curve, self._traced = None, []

    def add(
        self, frame: int, clock_s: float, size: float, drawn: bool, confidence: float, spacing: Spacing | None
    ) -> None:
        last = self._curve.last if self._curve else None
        doubt = confidence < LEAST_CONFIDENCE or (last is not None and clock_s - last.clock_s > LONGEST_GAP_S)
        now = Sample(frame, clock_s, size, drawn, (last.doubts if last else 0) + doubt)
        self._traced = [*self._traced[-1:], now] if drawn else self._traced
        if drawn and len(self._traced) == 2 and not self.found:  # They are a beat, though the clip may hold no more.
            least, full = sorted(self._traced, key=lambda sample: sample.volume)
            if least.volume < (1 - 2 * LEAST_SWING) * full.volume:
                self._judge(full, least._replace(doubts=full.doubts), spacing)
        if self._curve is None:
            self._curve = Curve(now)
        elif ends := self._curve.add(now):
            self._judge(*ends, spacing)

    def _judge(self, full: Sample, least: Sample, spacing: Spacing | None) -> None:
        if SYSTOLE_S[0] <= abs(least.clock_s - full.clock_s) <= SYSTOLE_S[1] and least.doubts == full.doubts:
            beat = _beat(full.frame, least.frame, full.volume, least.volume, "mL" if spacing else "px3")
            near = [[t for t in self._traced if abs(t.clock_s - end.clock_s) < AT_END_S] for end in (full, least)]
            if all(near) and (ed := near[0][0].volume) > (es := near[1][-1].volume):
                self._gains = ed / full.volume, es / least.volume
            apart = {at: old for at, old in self.found.items() if old.es_frame <= full.frame or at >= least.frame}
            self.found = dict(sorted((apart | {full.frame: beat}).items()))
        self._sift()
        if self.beats and 2 * len(self.beats) >= len(self.found):
            self.heart = Heart(
                round(median(beat.ejection_fraction for beat in self.beats), 1), None, tuple(self.beats[-SHOWN:])
            )
        else:
            self.beats = []
            reason = (
                "the beats disagree"
                if self.found
                else "no beat was followed with enough confidence, or at a heart's pace"
            )
            self.heart = Heart(None, reason, ())

    def _sift(self) -> None:
        """Only the beats near a change are judged again, since a live run has thousands."""
        found, (known, gains) = list(self.found.values()), self._sifted
        same = sum(1 for _ in takewhile(bool, map(is_, known, found))) if gains == self._gains else 0
        (ed_gain, es_gain), sure = self._gains, max(0, same - NEIGHBOURS)
        self._scaled[same:] = (
            _beat(b.ed_frame, b.es_frame, ed_gain * b.ed_volume, es_gain * b.es_volume, b.unit) for b in found[same:]
        )
        self._fitting[sure:] = (
            _fits(self._scaled[at], self._scaled[max(0, at - NEIGHBOURS) : at + NEIGHBOURS + 1])
            for at in range(sure, len(found))
        )
        self.beats, self._sifted = list(compress(self._scaled, self._fitting)), (found, self._gains)


def _beat(ed_frame: int, es_frame: int, full: float, least: float, unit: Literal["mL", "px3"]) -> Beat:
    return Beat(
        ed_frame, es_frame, float(f"{full:.5g}"), float(f"{least:.5g}"), round(100 * (1 - least / full), 1), unit
    )


def _fits(beat: Beat, near: list[Beat]) -> bool:
    usual = median(other.ed_volume for other in near if other.unit == beat.unit)
    off_points = abs(beat.ejection_fraction - median(other.ejection_fraction for other in near))
    return abs(beat.ed_volume / usual - 1) <= OFF_VOLUME and off_points <= OFF_POINTS
