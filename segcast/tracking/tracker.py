"""The tracker. Its `step` is deterministic: it has no clock or thread, and never runs SAM itself."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from segcast.configs import Settings
from segcast.prompters import flow
from segcast.prompters.geometry import Size, affine_as_warp, sdfs_to_labels
from segcast.tracking import appearance, edits, landmarks, motion
from segcast.tracking.confidence import judged
from segcast.tracking.edits import Edit
from segcast.tracking.keyframes import ReturnWatch
from segcast.tracking.motion import AccumulatedFlow
from segcast.tracking.picture import Picture
from segcast.tracking.references import References
from segcast.tracking.replay import Replay, Segment
from segcast.tracking.student import FeaturePyramid, Student
from segcast.tracking.track import Adapters, Measurement, Request, Track

CHECK_EVERY_S = 0.095
"""The student checks this often that the objects are still there: every third frame at 30 fps."""
OVERDUE_S = 0.25
"""After this long, that check is worth a late frame, since nothing else notices an object fade."""
LOST_NEED = 0.3
"""A lost object needs the model as much as a mask with this much doubt. It has often really gone."""
LONGEST_STEP_S = 0.5
"""A mask ages no more than this from one picture to the next. For the rest of the time, the feed was frozen."""


class NewFrame(NamedTuple):
    picture: Picture
    number: int
    cut: bool = False
    """Whether it has nothing to do with the frame before, as after a seek."""
    jump: np.ndarray | None = None
    """If it has been flipped or rescaled since that one: the matrix (3, 3), on a grid of one cell."""


class Need(IntEnum):
    """Why the student should run."""

    CHECK = 1
    REDRAW = 2
    """It would change a mask of this frame."""


class Budget(NamedTuple):
    """What a step has time for."""

    student: Callable[[Need, bool], bool] = lambda need, overdue: False
    """Says whether the student may run."""
    model_every: int = 0
    """The model is asked on every Nth frame and after each edit. With 0, it is not asked."""
    model_objects: int | None = None
    """It is asked about no more objects than this at a time, besides those that were just drawn."""


@dataclass(frozen=True)
class TrackedFrame:
    """The objects on one frame."""

    number: int
    picture: Picture
    tracks: dict[int, Track]
    model_frame: int | None
    """The newest frame whose measurements have been taken in."""
    answers: int
    """How often any have been."""

    @cached_property
    def labels(self) -> np.ndarray:
        """The areas and curves that are shown, at the picture's size. On its own picture, a drawing is as drawn."""
        shown = {label: track for label, track in _with_outlines(self.tracks).items() if track.confidence}
        drawn = {label: t.keyframe.mask for label, t in shown.items() if t.drawn_on is self.picture}
        labels = _label_image({label: shown[label] for label in shown if label not in drawn}, self.picture.size)
        for label, mask in drawn.items():
            labels[mask] = label
        return labels

    def parts(self, label: int) -> list[int]:
        """The ids whose pixels make up an object's whole mask: its own, and those of what was drawn inside it."""
        return [label, *(inner for keyframe in self.tracks[label].keyframes[:1] for inner in keyframe.encloses)]


class Tracker:
    def __init__(self, student: Student, settings: Settings) -> None:
        self._student, self._settings, self._confidence = student, settings.track, settings.confidence
        self._trust = 0 if settings.track.method == "flow" else settings.track.student_trust
        self._returns = ReturnWatch(settings.track.undamping)
        self._references = References(student)
        self._picture, self._number = Picture(np.zeros((1, 1, 3), np.uint8)), -1
        self._tracks: dict[int, Track] = {}
        self._before: dict[int, Track] = {}
        self._features: FeaturePyramid | None = None
        self._checked_s, self._revisions, self._answers = 0.0, 0, 0
        self._request: Request | None = None
        self._replay: Replay | None = None
        """The way since that request, or None if a cut lies on it."""
        self._model_frame: int | None = None
        self._asked_s: dict[int, float] = {}
        """When the model was last asked about each object."""
        self._edited = self._starved = False
        self.adapters: Adapters = {}
        self.warp: np.ndarray | None = None
        """The motion into the latest frame, if flow followed it."""

    def step(
        self,
        frame: NewFrame | None = None,
        changes: Iterable[tuple[int, Edit]] = (),
        measurements: Mapping[int, Measurement] | None = None,
        budget: Budget = Budget(),  # noqa: B008
    ) -> tuple[TrackedFrame, Request | None]:
        """Takes in whatever is new: a frame, the user's edits, and the model's measurements for the last request.

        Returns the masks, and a new request if the model is due. With no new frame, it works on the present one.
        """
        before = self._tracks
        if frame:
            self._predict(frame)
        for label, edit in changes:
            self._edit(label, edit)
        if measurements is not None:
            self._correct(measurements)
        if self._edited or measurements is not None:
            for label, reference in self._references.better(self._tracks, self._picture).items():
                self._edit(label, reference)
        need, unchecked_s = self._student_need(), self._picture.clock_s - self._checked_s
        if need and budget.student(need, unchecked_s >= OVERDUE_S):
            self._run_student()
        self._tracks = {
            label: t if t is before.get(label) or t.drawn_on is self._picture else judged(t, self._confidence)
            for label, t in self._tracks.items()
        }
        if any(track is not before.get(label) for label, track in self._tracks.items()):
            self._tracks = {
                label: t if t is before.get(label) else landmarks.sighted(t, self._picture)
                for label, t in landmarks.seated(self._tracks, self._picture).items()
            }
        return self.present, self._ask(budget.model_every, budget.model_objects)

    @property
    def present(self) -> TrackedFrame:
        return TrackedFrame(self._number, self._picture, self._tracks, self._model_frame, self._answers)

    def interpolated(self, share: float) -> tuple[TrackedFrame, np.ndarray | None]:
        """For a frame that the last step skipped: the masks after this share of its motion, and that motion."""
        if self.warp is None:
            return self.present, None
        warp = self.warp * np.float32(share)
        tracks = {label: motion.moved(track, warp) for label, track in self._before.items()}
        return replace(self.present, tracks=tracks), warp

    def unfitted(self) -> dict[int, Track]:
        """The objects whose annotation has no adapter yet. Adapters of annotations that are gone are dropped."""
        drawn = {label: track for label, track in _with_outlines(self._tracks).items() if track.keyframes}
        self.adapters = {t.keyframe: self.adapters[t.keyframe] for t in drawn.values() if t.keyframe in self.adapters}
        return {label: track for label, track in drawn.items() if track.keyframe not in self.adapters}

    def _predict(self, frame: NewFrame) -> None:
        """Moves the masks to a new frame by flow, key frames and edges. A repeated picture moves nothing."""
        before, after = self._picture, frame.picture
        self._number, self.warp = frame.number, None
        if after.shows_same(before, (track.sdf for track in self._tracks.values() if track.sdf is not None)):
            return
        self._picture, self._features = after, None
        if frame.cut or before.size != after.size or not self._tracks:
            self._tracks = {label: edits.relocate(track, after) for label, track in self._tracks.items()}
            self._replay, self._edited = None, True
            return
        if frame.jump is not None:
            before, self._tracks = before.transformed(frame.jump), motion.jump(self._tracks, frame.jump)
            if np.linalg.det(frame.jump) < 0:  # What the model is learning is of the other side.
                self._replay, self._edited = None, True
            elif self._replay:
                warp = affine_as_warp(frame.jump, after.grey.shape)
                self._replay.add_flow(AccumulatedFlow(warp, 0, dict.fromkeys(self._tracks, 0.0), frozenset()))
        labels, seconds = _label_image(self._tracks, before.grey.shape), after.clock_s - before.clock_s
        seen = flow.estimate(before.grey, after.grey, labels, self._settings.undamping, flow.upscale_factor(after.size))
        self.warp, moved = seen.warp, AccumulatedFlow.of(seen, min(seconds, LONGEST_STEP_S), self._tracks)
        self._before, tracks = self._tracks, motion.predict(self._tracks, moved)
        registered = self._returns.registered(tracks, after, moved.seconds) if self._settings.drawings else {}
        self._tracks = self._snap(tracks | registered)
        if self._replay:
            self._replay.add_flow(moved)
            self._replay.registered.update(registered)

    def _edit(self, label: int, edit: Edit) -> None:
        """An edit voids the measurement that is on its way for its own object, and for no other."""
        known = self._tracks.get(label)
        if (track := edits.apply(edit, known, self._picture, self._student, self._settings.drawings)) is known:
            return
        self._revisions += 1
        self._edited |= track is not None and (track.sdf is not None or track.drawn_on is None)
        tracks = {other: kept for other, kept in self._tracks.items() if other != label}
        self._tracks = dict(
            sorted((tracks | ({label: replace(track, revision=self._revisions)} if track else {})).items())
        )

    def _correct(self, measurements: Mapping[int, Measurement]) -> None:
        """Applies each measurement on its own frame, and replays it to the present."""
        assert self._request is not None
        asked, present, replay = self._request.tracks, self._tracks, self._replay
        measured = {label: asked[label].corrected(found) for label, found in measurements.items() if label in present}
        valid = {
            label: replace(track, keyframes=present[label].keyframes)  # A step in scale may have moved them.
            for label, track in measured.items()
            if track.revision == present[label].revision
        }
        if replay is None:
            valid, replay = self._across_cut(self._request.picture, measured) if self._starved else ({}, Replay())
        self._starved, self._replay = self._replay is None, None
        tracks = replay.to_present(valid, present, self._trust)
        tracks |= self._snap({label: track for label, track in tracks.items() if track.sdf is not present[label].sdf})
        for label in measured.keys() - valid.keys():  # What it learnt of a new drawing still holds.
            if _has_same_annotation(measured[label], present[label]) and not present[label].appearance.head:
                tracks[label] = replace(present[label], appearance=measured[label].appearance)
        self._tracks = present | tracks
        if valid:
            self._model_frame, self._answers = self._request.frame, self._answers + 1

    def _across_cut(self, then: Picture, measured: dict[int, Track]) -> tuple[dict[int, Track], Replay]:
        """In a loop that is shorter than the model's delay, a cut voids every measurement. So flow jumps the cut."""
        if then.size != self._picture.size:
            return {}, Replay()
        seen = flow.estimate(then.grey, self._picture.grey, _label_image(measured, then.grey.shape))
        valid = {
            label: replace(track, revision=self._tracks[label].revision)
            for label, track in measured.items()
            if _has_same_annotation(track, self._tracks[label]) and seen.evidence(label).recognised
        }
        return valid, Replay([Segment(AccumulatedFlow.of(seen, 0, measured))])

    def _student_need(self) -> Need | None:
        known = [track for track in self._tracks.values() if track.sdf is not None and track.appearance.head]
        if self._features or not known:
            return None
        if any(appearance.student_weight(track, self._trust) or track.unchecked for track in known):
            return Need.REDRAW
        return Need.CHECK if self._picture.clock_s - self._checked_s >= CHECK_EVERY_S else None

    def _run_student(self) -> None:
        self._features = features = self._student.features(self._picture)
        self._tracks = tracks = appearance.redraw(self._tracks, features, self._trust)
        if any(t.unchecked for t in tracks.values()) or self._picture.clock_s - self._checked_s >= CHECK_EVERY_S:
            self._tracks = {label: appearance.examine(track, features) for label, track in tracks.items()}
            self._checked_s = self._picture.clock_s
        if self._replay:
            self._replay.add_features(features)

    def _ask(self, every: int, most: int | None) -> Request | None:
        due = self._edited or not self._request or self._number - self._request.frame >= every
        now_s, tracks = self._picture.clock_s, _with_outlines(self._tracks)
        if not (every and tracks and due):
            return None
        if most and len(tracks) > most:
            needs = {label: _model_need(t, now_s - self._asked_s.get(label, now_s)) for label, t in tracks.items()}
            least = sorted(needs.values())[-most]
            tracks = {label: track for label, track in tracks.items() if needs[label] >= least}
        self._asked_s = {label: now_s if label in tracks else self._asked_s.get(label, now_s) for label in self._tracks}
        self._request = Request(self._number, self._picture, self._features, tracks, self.adapters)
        self._replay, self._edited = Replay(), False
        return self._request

    def _snap(self, tracks: dict[int, Track]) -> dict[int, Track]:
        return {label: motion.snap(track, self._picture, self._settings.edges) for label, track in tracks.items()}


def _with_outlines(tracks: Mapping[int, Track]) -> dict[int, Track]:
    """A landmark takes no pixels from the others, and the model has nothing to say of it."""
    return {label: track for label, track in tracks.items() if track.kind != "landmark"}


def _label_image(tracks: Mapping[int, Track], size: Size) -> np.ndarray:
    return sdfs_to_labels({label: t.sdf for label, t in _with_outlines(tracks).items() if t.sdf is not None}, size)


def _model_need(track: Track, waited_s: float) -> float:
    """Doubt times waiting, so that no object waits for ever. A new drawing and a class of scene mode come first."""
    if not (track.keyframes and track.appearance.templates):
        return math.inf
    return (1 - track.confidence if track.confidence else LOST_NEED) * waited_s


def _has_same_annotation(measured: Track, present: Track) -> bool:
    return bool(present.keyframes) and measured.keyframes[:1] == present.keyframes[:1] and present.rejected is None
