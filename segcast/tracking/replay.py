"""A measurement comes some frames late. Replaying the flow and the student since its frame brings it to the present."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from segcast.tracking import appearance
from segcast.tracking.motion import AccumulatedFlow, predict
from segcast.tracking.student import FeaturePyramid
from segcast.tracking.track import Track

MOST_REDRAWN = 8
"""The outlines that the student redraws in one replay. It bounds that frame's time, and the memory."""
SMEAR_PX = 10.0
"""What reaches this far beyond a measurement, on the sdf's grid, is a smear that the edges did not notice."""


class Segment(NamedTuple):
    """The flow over some frames, and the student's features on the last of them if it ran there."""

    flow: AccumulatedFlow
    features: FeaturePyramid | None = None


@dataclass
class Replay:
    """All that has happened since a request was made."""

    segments: list[Segment] = field(default_factory=list)
    registered: set[int] = field(default_factory=set)
    """The objects that have been put back on a key frame."""

    def add_flow(self, flow: AccumulatedFlow) -> None:
        """Joins it to a segment that ends in no features, or else joins the shortest two if there are too many."""
        self.segments.append(Segment(flow))
        seconds = [segment.flow.seconds for segment in self.segments]
        if len(seconds) > 1 and self.segments[-2].features is None:
            self._join(len(seconds) - 2)
        elif len(seconds) > max(2, MOST_REDRAWN // len(flow.errors_px)) + 1:
            self._join(min(range(len(seconds) - 2), key=lambda at: seconds[at] + seconds[at + 1]))

    def add_features(self, features: FeaturePyramid) -> None:
        if self.segments:
            self.segments[-1] = Segment(self.segments[-1].flow, features)

    def to_present(self, tracks: dict[int, Track], present: dict[int, Track], trust: float) -> dict[int, Track]:
        """Tracks of the request's frame, on the present one. The student redraws only where that changes them."""
        last = next((segment.features for segment in self.segments[::-1] if segment.features), None)
        waiting: AccumulatedFlow | None = None
        for flow, features in self.segments:
            waiting = waiting.then(flow) if waiting else flow
            helps = any(appearance.student_weight(t, trust, waiting.errors_px[label]) for label, t in tracks.items())
            if features and (features is last or helps):
                tracks, waiting = appearance.redraw(predict(tracks, waiting), features, trust), None
        tracks = {label: appearance.examine(track, last) for label, track in tracks.items()} if last else tracks
        tracks = predict(tracks, waiting) if waiting else tracks
        return {label: _reconcile(track, present[label], label in self.registered) for label, track in tracks.items()}

    def _join(self, at: int) -> None:
        first, second = self.segments[at : at + 2]
        self.segments[at : at + 2] = [Segment(first.flow.then(second.flow), second.features)]


def _reconcile(replayed: Track, present: Track, registered: bool) -> Track:
    """The replayed mask stands, unless a key frame or the edges have placed the object since."""
    if replayed.sdf is None or present.sdf is None:
        return present if registered and present.kind == "curve" else replayed
    if replayed.sdf is present.sdf or not (registered or present.on_edges):
        return replayed
    sdf = present.sdf if registered else np.minimum(present.sdf, replayed.sdf + np.float32(SMEAR_PX))
    return replace(replayed, sdf=sdf, line=present.line, error_px=present.error_px) if sdf.max() > 0 else replayed
