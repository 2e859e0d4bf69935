"""The fast lane: carries the last model answer to the present frame. It owns all state that changes."""

import math
from typing import Any

import cv2
import numpy as np

from segcast.prompters import flow
from segcast.prompters.geometry import carry_field, carry_labels, labels_of, resize
from segcast.tracking.state import Anchor, Answer, Drift, Job, Picture, Track

CONFIDENCE_HALF_LIFE_FRAMES = 300
"""Ten seconds of ordinary video with no model answer."""
NOISE_LEVELS = 1
"""Pictures that differ nowhere by more than this, on the flow grid, are one picture: a codec does that much."""


class Tracker:
    def __init__(self, undamping: float = 0) -> None:
        self._undamping = undamping
        self.frame = -1
        self.model_frame: int | None = None
        self.picture = Picture(np.zeros((1, 1, 3), np.uint8))
        self.labels = np.zeros((1, 1), np.uint8)
        self.still = False
        """Whether the latest frame repeated the one before."""
        self.warp: np.ndarray | None = None
        """The motion into the latest frame, if flow followed it."""
        self.tracks: dict[int, Track] = {}
        self.learnt: dict[Anchor, Any] = {}
        self._epoch, self._asked = 0, (-1, -1)
        self._base_frame, self._base_labels = 0, self.labels
        self._since_base = Drift()
        self._since_job: Drift | None = None

    def advance(self, after: Picture, frame: int, cut: bool = False) -> None:
        """Moves the masks to the next frame by flow alone."""
        before = self.picture
        self.frame, self.warp = frame, None
        self.still = _same(before, after)
        if self.still:
            return
        self.picture = after
        if cut or before.size != after.size or not self.tracks:
            self.cut()
            return
        motion = flow.estimate(before.grey, after.grey, self.labels, self._undamping)
        self.warp = motion.warp
        self._since_base = self._since_base.then(motion, self.tracks)
        if self._since_job is not None:
            self._since_job = self._since_job.then(motion, self.tracks)
        self._draw()

    @property
    def wants_answer(self) -> bool:
        """Whether there are objects, and the model has not yet seen them as they are on this frame."""
        return bool(self.tracks) and self._asked != (self.frame, self._epoch)

    def job(self) -> Job:
        """Work for the model on the present frame. One job is out at a time."""
        self._since_job, self._asked = Drift(), (self.frame, self._epoch)
        return Job(self.frame, self._epoch, self.picture, self.tracks, self._since_base, self.learnt)

    def merge(self, answer: Answer) -> bool:
        """Takes an answer in, carried forward by the flow since its frame. One that predates an edit is refused."""
        if answer.epoch != self._epoch or self._since_job is None:
            return False
        self.tracks, self._base_labels = answer.tracks, answer.labels
        self.model_frame = self._base_frame = answer.frame
        self._since_base, self._since_job = self._since_job, None
        self._draw()
        return True

    def annotate(self, masks: dict[int, np.ndarray | None], picture: Picture) -> None:
        """Adds or corrects the objects that have a mask, and removes those that have None.

        Masks drawn on another picture are brought over by flow if it resembles the present one. If not, their objects
        are lost until the model finds them.
        """
        tracks = {label: self._since_base.carry(label, own) for label, own in self.tracks.items() if label not in masks}
        labels = np.where(np.isin(self.labels, list(masks)), np.uint8(0), self.labels)
        for label, mask in masks.items():
            if mask is None:
                continue
            if _same(picture, self.picture):
                anchor = Anchor(self.picture, mask)
                tracks[label], labels[mask] = Track(anchor, anchor.field, 1.0), label
            else:
                tracks[label] = track = self._brought_over(self._refitted(Anchor(picture, mask)))
                if track.field is not None:
                    labels[labels_of({label: track.field}, labels.shape) > 0] = label
        self._rebase(dict(sorted(tracks.items())), labels)

    def cut(self) -> None:
        """Forgets where everything was, as after a reconnection. The model will look for the objects again."""
        tracks = {}
        for label, track in self.tracks.items():
            anchor = track.anchor and self._refitted(track.anchor)
            tracks[label] = Track(anchor, memory=track.memory if anchor is track.anchor else None)
        self._rebase(tracks, np.zeros(self.picture.size, np.uint8))

    def expect(self, labels: list[int]) -> None:
        """Starts over with objects that the model finds by itself."""
        self._rebase({label: Track(None) for label in labels}, np.zeros(self.picture.size, np.uint8))

    def adopt(self, learnt: dict[Anchor, Any]) -> None:
        """Takes a finished fit in, for the annotations that still stand."""
        anchors = {track.anchor for track in self.tracks.values()}
        self.learnt = {anchor: value for anchor, value in (self.learnt | learnt).items() if anchor in anchors}

    def unfitted(self) -> dict[int, Track]:
        return {label: own for label, own in self.tracks.items() if own.anchor and own.anchor not in self.learnt}

    def confidence(self, label: int) -> float:
        """The last answer's confidence, less the longer and the rougher the way since."""
        age = 0.5 ** ((self.frame - self._base_frame) / CONFIDENCE_HALF_LIFE_FRAMES)
        error = math.sqrt(self._since_base.variances.get(label, 0)) / flow.GRID_PX
        return self.tracks[label].confidence * age * math.exp(-4 * error)

    def _draw(self) -> None:
        self.labels = carry_labels(self._base_labels, self._since_base.warp)
        if broken := self._since_base.broken:
            self.labels = cv2.LUT(self.labels, np.array([0 if own in broken else own for own in range(256)], np.uint8))

    def _rebase(self, tracks: dict[int, Track], labels: np.ndarray) -> None:
        self._epoch += 1
        self.tracks, self.labels = tracks, labels
        self._base_frame, self._base_labels = self.frame, labels
        self._since_base, self._since_job = Drift(), None
        self.adopt({})

    def _refitted(self, anchor: Anchor) -> Anchor:
        """The anchor at the present frame's size."""
        size = self.picture.size
        if anchor.picture.size == size:
            return anchor
        shares = resize(anchor.mask.astype(np.float32), size)
        return Anchor(Picture(resize(anchor.picture.rgb, size)), shares >= shares.max() / 2)

    def _brought_over(self, anchor: Anchor) -> Track:
        motion = flow.estimate(anchor.picture.grey, self.picture.grey, anchor.mask.view(np.uint8))
        evidence = motion.evidence(1)
        if not evidence.recognised:
            return Track(anchor)
        return Track(anchor, carry_field(anchor.field, motion.warp), evidence.likeness, evidence.variance)


def _same(first: Picture, second: Picture) -> bool:
    return first.size == second.size and cv2.norm(first.grey, second.grey, cv2.NORM_INF) <= NOISE_LEVELS
