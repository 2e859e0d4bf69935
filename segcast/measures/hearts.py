"""Each object's volume on each frame. Its beats are derived from that, so they follow any change of a mask."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import astuple, replace

from segcast.measures.discs import is_ventricular, volume
from segcast.measures.ejection import Pulse, Systole
from segcast.wire import Heart, Result, Spacing

LIVE_FRAMES = 4000
"""An endless feed keeps between this many volumes and twice as many. Beats before those can no longer change."""
NEAR_EXTREME = 0.6
"""A second tracing rescales the beats only if it lies this share of their swing from the first. Else its own error
would be magnified."""
UNTRACED = Heart(None, "it was found from a library, and could be far off; trace it on one frame", ())
"""From found masks, normal hearts read 8 points too low on average, and a third were outside their limits."""


class Volume(NamedTuple):
    clock_s: float
    size: float
    """0 for an object that is lost."""
    drawn: bool
    confidence: float
    spacing: Spacing | None
    settled: bool
    """Whether it is of a file's drawn or propagated mask, which is redone whenever the drawings call for that."""
    ventricular: bool


@dataclass
class VolumeCurve:
    label: int
    volumes: dict[int, Volume] = field(default_factory=dict)
    """By frame."""
    early_beats: dict[int, Systole] = field(default_factory=dict)
    """Those of the frames whose volumes have been let go of."""

    def __post_init__(self) -> None:
        self.find_beats()

    def find_beats(self) -> None:
        pulse = Pulse(self.early_beats)
        self._last = self.volumes.get(max(self.volumes, default=-1)), max(self.volumes, default=-1)
        before = None
        for frame, now in sorted(self.volumes.items()):
            _add(pulse, frame, now, before)
            before = now
        self.pulse, self.stale = pulse, False

    def put(self, frame: int, now: Volume | None) -> None:
        """A new last frame is taken in at once. Any other change waits for `find_beats`."""
        if self.volumes.get(frame) == now:
            return
        if now is None:
            del self.volumes[frame]
        else:
            self.volumes[frame] = now
        if now and frame > self._last[1] and not self.stale:
            _add(self.pulse, frame, now, self._last[0])
            self._last = now, frame
        else:
            self.stale = True

    def shorten(self) -> None:
        if self.stale:
            self.find_beats()
        self.volumes = dict(sorted(self.volumes.items())[-LIVE_FRAMES:])
        first = next(iter(self.volumes))
        self.early_beats = {frame: beat for frame, beat in self.pulse.found.items() if frame <= first}


def _add(pulse: Pulse, frame: int, now: Volume, before: Volume | None) -> None:
    if not now.size or (before and (now.clock_s <= before.clock_s or now.spacing != before.spacing)):
        pulse.cut()
    if now.size:
        pulse.add(frame, now.clock_s, now.size, now.drawn, now.confidence, now.spacing, now.ventricular)


class Hearts:
    def __init__(self, endless: bool = True) -> None:
        self._endless = endless
        self.curves: dict[int, VolumeCurve] = {}
        """By serial."""
        self.removed: Collection[int] = ()
        """The serials of the objects that no longer count."""
        self.untraced: Collection[int] = ()
        """The serials of those that were only found from a library."""

    def note(self, result: Result, frame: int, clock_s: float, settled: Collection[int] = ()) -> None:
        """Takes in a frame's result, in place of any earlier one."""
        for found in (found for found in result.objects if found.kind == "area"):
            curve = self.curves.get(found.serial) or self.curves.setdefault(found.serial, VolumeCurve(found.id))
            mask, spacing = found.mask.decode(), result.spacing
            size, shaped = (volume(mask, spacing), is_ventricular(mask, spacing)) if found.measures else (0, False)
            curve.put(
                frame, Volume(clock_s, size, found.drawn, found.confidence, spacing, found.serial in settled, shaped)
            )
            if self._endless and len(curve.volumes) > 2 * LIVE_FRAMES:
                curve.shorten()

    def retrace(self, serial: int, frame: int, traced: list[float]) -> None:
        """The user has drawn on this frame. `traced` holds that volume, and the first tracing's if that still stands.

        After a correction, what was followed from the rejected tracing no longer counts. After a second tracing, it is
        scaled about the first, so that it meets the second.
        """
        if not (curve := self.curves.get(serial)) or all(now.drawn for now in curve.volumes.values()):
            return
        volumes, tracked = curve.volumes, curve.volumes.get(frame)
        if len(traced) < 2:
            volumes = {at: now for at, now in volumes.items() if now.settled}
        elif tracked and tracked.size:
            second, first = traced
            swing = np.percentile([abs(now.size - first) for now in volumes.values() if now.size], 90)
            if (
                abs(tracked.size - first) > NEAR_EXTREME * swing
                and (gain := (second - first) / (tracked.size - first)) > 0
            ):
                volumes = {
                    at: now if now.settled or not now.size else now._replace(size=first + gain * (now.size - first))
                    for at, now in volumes.items()
                }
            volumes = volumes | {frame: tracked._replace(size=second, drawn=True)}
        self.curves[serial] = VolumeCurve(curve.label, dict(volumes))

    def restore(self, curves: dict[int, VolumeCurve]) -> None:
        """Undoes `retrace`, given `curves` as it was before."""
        for serial, old in curves.items():
            if (curve := self.curves[serial]) is not old:
                settled = {at: now for at, now in curve.volumes.items() if now.settled}
                self.curves[serial] = VolumeCurve(old.label, old.volumes | settled, old.early_beats)

    def refresh(self) -> bool:
        """Finds the beats again where volumes have changed, and says whether any had."""
        for curve in (stale := [curve for curve in self.curves.values() if curve.stale]):
            curve.find_beats()
        return bool(stale)

    def shown(self, result: Result) -> Result:
        """The result with each object's heart."""
        hearts = {serial: self._heart(serial) for serial in self.curves}
        shown = replace(
            result, objects=tuple(replace(found, heart=hearts.get(found.serial)) for found in result.objects)
        )
        shown.labels = result.labels
        return shown

    def summary(self) -> dict[str, Any]:
        """The clip's own figure is that of its first object."""
        hearts = {serial: self._heart(serial) for serial, _ in self._counted()}
        first = next(iter(hearts.values()), Heart(None, "nothing was marked", ()))
        keys = "ejection_fraction", "reason", "limits", "trace_at"
        return {
            "ejection_fraction": first.ejection_fraction,
            "ejection_fraction_reason": first.reason,
            "ejection_fraction_limits": first.limits,
            "hearts": {serial: {key: getattr(heart, key) for key in keys} for serial, heart in hearts.items()},
        }

    def rows(self) -> list[tuple]:
        """Under `ejection.COLUMNS`."""
        return [
            (number, curve.label, *astuple(beat), serial)
            for serial, curve in self._counted()
            for number, beat in enumerate(curve.pulse.beats, 1)
            if serial not in self.untraced
        ]

    def _heart(self, serial: int) -> Heart:
        return UNTRACED if serial in self.untraced else self.curves[serial].pulse.heart

    def _counted(self) -> list[tuple[int, VolumeCurve]]:
        return [(serial, curve) for serial, curve in sorted(self.curves.copy().items()) if serial not in self.removed]
