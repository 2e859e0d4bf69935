"""The fast lane: follows the objects from frame to frame, and takes late answers in. It owns all state that changes."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from segcast.configs import TrackSettings
from segcast.prompters import flow
from segcast.prompters.geometry import labels_of, resize
from segcast.tracking import motion as following
from segcast.tracking.confidence import confidence
from segcast.tracking.keyframes import Returns
from segcast.tracking.motion import Drift
from segcast.tracking.picture import Picture
from segcast.tracking.student import Student, View
from segcast.tracking.track import Answer, Job, Keyframe, Learnt, Track

NOISE_LEVELS = 1
"""Pictures that differ nowhere by more than this, on the flow grid, are one picture: a codec does that much."""
CHECK_EVERY_S = 0.095
"""The student checks this often that the objects are still there, even when flow needs no help."""
LONGEST_STEP_S = 0.5
"""A mask ages no more than this from one picture to the next. The rest of the time, the feed was frozen."""
REPLAYED = 8
"""The outlines that are redrawn to bring a late answer to the present. It bounds that frame's time, and the memory."""


@dataclass(frozen=True)
class Leg:
    """A stretch of the way from a job's frame to the present, and the student's view at its end if it looked."""

    drift: Drift
    view: View | None = None

    def then(self, later: "Leg") -> "Leg":
        return Leg(self.drift.then(later.drift), later.view)


class Tracker:
    def __init__(self, student: Student, settings: TrackSettings) -> None:
        self._student, self._settings = student, settings
        self._trust = 0 if settings.method == "flow" else settings.student_trust
        self.frame = -1
        self.model_frame: int | None = None
        self.picture = Picture(np.zeros((1, 1, 3), np.uint8))
        self.still = False
        """Whether the latest frame repeated the one before."""
        self.warp: np.ndarray | None = None
        """The motion into the latest frame, if flow followed it."""
        self.tracks: dict[int, Track] = {}
        self.learnt: Learnt = {}
        self._epoch, self._asked = 0, (-1, -1)
        self._before: dict[int, Track] = {}
        self._returns = Returns(settings.undamping)
        self._returned: set[int] = set()
        """The objects that have been put back on a drawing since the job went out."""
        self._view: View | None = None
        self._checked_s = 0.0
        self._legs: list[Leg] | None = None
        """The way since the job that is out, if one is."""

    def advance(self, after: Picture, frame: int, cut: bool = False) -> None:
        """Moves the masks to the next frame by flow alone."""
        before = self.picture
        self.frame, self.warp = frame, None
        self.still = _same(before, after)
        if self.still:
            return
        self.picture, self._view = after, None
        if not self.tracks:
            return
        if cut or before.size != after.size:
            self.cut()
            return
        labels = labels_of(self._fields(), before.grey.shape)
        motion = flow.estimate(before.grey, after.grey, labels, self._settings.undamping, flow.grain_of(after.size))
        seconds = min(after.clock_s - before.clock_s, LONGEST_STEP_S)
        self.warp, drift = motion.warp, Drift.of(motion, seconds, self.tracks)
        self._before = {label: following.doubted(track, self._trust) for label, track in self.tracks.items()}
        tracks = following.carried(self._before, drift)
        returned = self._returns.found(tracks, after, seconds) if self._settings.drawings else {}
        self.tracks, self._returned = self._on_edges(tracks | returned), self._returned | returned.keys()
        if self._legs is not None:
            self._legs = _shortened([*self._legs, Leg(drift)], max(2, REPLAYED // len(self.tracks)))

    def on_the_way(self, frame: int, share: float) -> "Tracker":
        """A copy for a frame that `advance` has just passed over, with the masks moved by that share of the motion."""
        passed = copy.copy(self)
        passed.frame = frame
        if self.warp is not None:
            passed.warp = warp = self.warp * np.float32(share)
            passed.tracks = {
                label: replace(track, field=following.moved(self._before[label].field, warp))
                for label, track in self.tracks.items()
            }
        return passed

    @property
    def unseen_s(self) -> float:
        """How long ago the student last checked that the objects are still there."""
        return self.picture.clock_s - self._checked_s

    @property
    def needs_look(self) -> bool:
        """Whether the student would change this frame's masks: redraw one, or judge one that flow has lost."""
        return self._view is None and any(
            following.say(track, self._trust) or not track.resemblance for track in self._studied()
        )

    @property
    def wants_look(self) -> bool:
        """Whether it is needed, or due to check on the objects."""
        return self.needs_look or (self._view is None and self.unseen_s >= CHECK_EVERY_S and bool(self._studied()))

    def look(self) -> None:
        """The student's step, on the present frame."""
        self._view = self._student.see(self.picture)
        self.tracks = following.redrawn(self.tracks, self._view, self._trust)
        if self.unseen_s >= CHECK_EVERY_S or not all(track.resemblance for track in self._studied()):
            self.tracks, self._checked_s = _witnessed(self.tracks, self._view), self.picture.clock_s
        if self._legs:
            self._legs[-1] = replace(self._legs[-1], view=self._view)

    def labels(self) -> np.ndarray:
        """The objects that are not lost, at the frame's size. On its own picture, an annotation is exactly as drawn."""
        drawn = {label: t for label, t in self.tracks.items() if t.is_drawn_on(self.picture) and t.field is not None}
        exact = {label: track.anchor.mask for label, track in drawn.items() if track.anchor}
        shown = {
            label: field
            for label, field in self._fields().items()
            if label not in exact and confidence(self.tracks[label])
        }
        labels = labels_of(shown, self.picture.size)
        for label, mask in exact.items():
            labels[mask] = label
        return labels

    @property
    def wants_answer(self) -> bool:
        """Whether there are objects, and the model has not yet seen them as they are on this frame."""
        return bool(self.tracks) and self._asked != (self.frame, self._epoch)

    def answer_due(self, every: int) -> bool:
        """For a run that waits for the model: it sees every Nth frame, and each on which objects were marked or cut."""
        return self.wants_answer and (self._asked[1] != self._epoch or self.frame - (self.model_frame or 0) >= every)

    def job(self) -> Job:
        """Work for the model on the present frame. One job is out at a time."""
        self._legs, self._asked, self._returned = [], (self.frame, self._epoch), set()
        return Job(self.frame, self._epoch, self.picture, self._view, self.tracks, self.learnt)

    def merge(self, answer: Answer) -> bool:
        """Takes an answer in, and follows it from its frame to the present. One that predates an edit is refused."""
        if answer.epoch != self._epoch or self._legs is None:
            self._learn_from(answer)
            return False
        tracks, waiting = answer.tracks, None
        views = [leg.view for leg in self._legs if leg.view]
        for leg in self._legs:
            waiting = waiting.then(leg.drift) if waiting else leg.drift
            if leg.view and (leg.view is views[-1] or following.helps(tracks, waiting, self._trust)):
                tracks, waiting = following.redrawn(following.carried(tracks, waiting), leg.view, self._trust), None
        tracks = _witnessed(tracks, views[-1]) if views else tracks
        tracks = following.carried(tracks, waiting) if waiting else dict(tracks)
        for label, now in self.tracks.items():
            tracks[label] = following.reconciled(tracks[label], now, label in self._returned)
        moved = {label: track for label, track in tracks.items() if track.field is not self.tracks[label].field}
        self.tracks = tracks | self._on_edges(moved)
        self.model_frame, self._legs = answer.frame, None
        return True

    def annotate(self, masks: Mapping[int, np.ndarray], picture: Picture, curves: Collection[int] = ()) -> None:
        """Adds or corrects objects. One whose mask is empty is absent, and is looked for from the next picture on.

        Masks drawn on another picture are brought over by flow if it resembles the present one. If not, their objects
        are lost until the model finds them.
        """
        here, changed = bool(masks) and _same(picture, self.picture), {}
        for label, mask in masks.items():
            known = self.tracks.get(label)
            if not mask.any():
                if known and here:
                    changed[label] = replace(known.placed(None), drawn_on=self.picture)
            elif not here:
                changed[label] = self._brought_over(
                    self._redrawn(known, self._refitted(Keyframe(picture, mask, label in curves)))
                )
            elif not known or not (again := [old for old in known.anchors if _is_drawing(old, picture, mask)]):
                changed[label] = self._as_drawn(self._redrawn(known, Keyframe(self.picture, mask, label in curves)))
            elif known.field is not again[0].field or not known.is_drawn_on(self.picture):  # A file has come round.
                others = tuple(old for old in known.anchors if old is not again[0])
                changed[label] = self._as_drawn(replace(known, anchor=again[0], earlier=others))
        if changed:
            self._restart(dict(sorted((self.tracks | changed).items())))

    def restore(self, tracks: Mapping[int, Track], picture: Picture) -> None:
        """Puts objects back as they were on a picture. If that has passed, they are looked for as after a cut."""
        if tracks:
            here = picture is self.picture
            fitting = {
                label: t for label, t in tracks.items() if t.anchor and t.anchor.picture.size == self.picture.size
            }
            back = {label: t if here else self._brought_over(replace(t, drawn_on=None)) for label, t in fitting.items()}
            self._restart(dict(sorted((self.tracks | back).items())))

    def place(self, label: int, mask: np.ndarray, quality: float) -> None:
        """Puts an object where it is known to be on the present picture. It is no drawing, and teaches nothing."""
        if (track := self.tracks.get(label)) and mask.any():
            self._restart(self.tracks | {label: _afresh(track, self.picture.sdf_of(mask), quality)})

    def keep(self, ids: Collection[int]) -> None:
        if not self.tracks.keys() <= set(ids):
            self._restart({label: track for label, track in self.tracks.items() if label in ids})

    def cut(self) -> None:
        """Forgets where everything was, as after a seek. The model looks for what flow does not recognise."""
        tracks = {}
        for label, track in self.tracks.items():
            anchor = track.anchor and self._refitted(track.anchor)
            known = anchor is not None and anchor is track.anchor
            tracks[label] = self._brought_over(replace(track, rival=None, drawn_on=None) if known else Track(anchor))
        self._restart(tracks)

    def expect(self, labels: list[int]) -> None:
        """Starts over with objects that the model finds by itself."""
        self._restart({label: Track(None) for label in labels})

    def adopt(self, learnt: Learnt) -> None:
        """Takes a finished fit in, for the annotations that still stand."""
        anchors = {track.anchor for track in self.tracks.values()}
        self.learnt = {anchor: value for anchor, value in (self.learnt | learnt).items() if anchor in anchors}

    def unfitted(self) -> dict[int, Track]:
        return {label: t for label, t in self.tracks.items() if t.anchor and t.anchor not in self.learnt}

    def _on_edges(self, tracks: dict[int, Track]) -> dict[int, Track]:
        return {label: following.on_edges(track, self.picture, self._settings.edges) for label, track in tracks.items()}

    def _fields(self) -> dict[int, np.ndarray]:
        return {label: track.field for label, track in self.tracks.items() if track.field is not None}

    def _studied(self) -> list[Track]:
        return [track for track in self.tracks.values() if track.field is not None and track.head]

    def _restart(self, tracks: dict[int, Track]) -> None:
        self._epoch += 1
        self.tracks, self._legs = tracks, None
        self.adopt({})

    def _refitted(self, anchor: Keyframe) -> Keyframe:
        """The anchor at the present frame's size."""
        size = self.picture.size
        if anchor.picture.size == size:
            return anchor
        shares = resize(anchor.mask.astype(np.float32), size)
        return Keyframe(Picture(resize(anchor.picture.rgb, size)), shares >= shares.max() / 2, anchor.curve)

    def _redrawn(self, known: Track | None, anchor: Keyframe) -> Track:
        """A new drawing replaces an earlier one of the same picture, and all that was learnt."""
        earlier = [
            old
            for old in (known.anchors if known else ())
            if old.curve == anchor.curve and not _same(old.picture, anchor.picture)
        ]
        return Track(anchor, earlier=tuple(earlier[: max(0, self._settings.drawings - 1)]))

    def _as_drawn(self, track: Track) -> Track:
        assert track.anchor is not None
        line = track.anchor.line if track.anchor.curve else None
        return replace(_afresh(track, track.anchor.field, 1.0), drawn_on=self.picture, line=line)

    def _brought_over(self, track: Track) -> Track:
        if anchor := track.anchor:
            motion = flow.estimate(anchor.picture.grey, self.picture.grey, anchor.mask.view(np.uint8))
            if (evidence := motion.evidence(1)).recognised:
                return _afresh(track, following.moved(anchor.field, motion.warp), evidence.likeness, evidence.error_px)
        return track.placed(None)

    def _learn_from(self, stale: Answer) -> None:
        """Keeps what an outdated answer learnt of a drawing. A short loop would else never get that far."""
        tracks = dict(self.tracks)
        for label, taught in stale.tracks.items():
            if (track := tracks.get(label)) and track.anchor and track.anchor is taught.anchor and not track.head:
                tracks[label] = replace(track, memory=taught.memory, head=taught.head, gallery=taught.gallery)
        self.tracks = tracks


def _afresh(track: Track, field: np.ndarray | None, quality: float, error_px: float = 0) -> Track:
    memory = replace(track.memory, misses=0)
    return replace(track.placed(field, quality, error_px), resemblance=1.0, agreement=1.0, memory=memory)


def _is_drawing(anchor: Keyframe, picture: Picture, mask: np.ndarray) -> bool:
    return _same(anchor.picture, picture) and np.array_equal(anchor.mask, mask)


def _witnessed(tracks: dict[int, Track], view: View) -> dict[int, Track]:
    return {label: following.witnessed(track, view) for label, track in tracks.items()}


def _same(first: Picture, second: Picture) -> bool:
    return first.size == second.size and cv2.norm(first.grey, second.grey, cv2.NORM_INF) <= NOISE_LEVELS


def _shortened(legs: list[Leg], most: int) -> list[Leg]:
    """Joins a leg that ends in no view to the next one, and then the shortest neighbours while there are too many."""
    if len(legs) > 1 and legs[-2].view is None:
        return [*legs[:-2], legs[-2].then(legs[-1])]
    if len(legs) <= most + 1:
        return legs
    at = min(range(len(legs) - 2), key=lambda i: legs[i].drift.seconds + legs[i + 1].drift.seconds)
    return [*legs[:at], legs[at].then(legs[at + 1]), *legs[at + 2 :]]
