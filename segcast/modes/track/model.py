"""Track mode's model lane: SAM with memory and self-prompts on a crop, fused with what the fast lane expects."""

from dataclasses import replace

import numpy as np

from segcast.configs import Settings
from segcast.engine import fitting
from segcast.engine.sam import Features, MemoryEntry, Query, Sam
from segcast.modes.track.augmentation import augment
from segcast.modes.track.revisit import by_picture, revisited
from segcast.prompters.flow import radius_px
from segcast.prompters.geometry import Window, resize
from segcast.prompters.self_prompts import NO_POINTS, crop_around, deepest_point
from segcast.tracking import fusion, redetection
from segcast.tracking import motion as following
from segcast.tracking.confidence import confidence
from segcast.tracking.memory import Memory
from segcast.tracking.picture import Picture
from segcast.tracking.student import Student, View
from segcast.tracking.track import Answer, Job, Keyframe, Learnt, Track

PROMPT_ERROR = 0.1
"""SAM is prompted while the outline's likely error is under this share of its radius. A rougher prompt misleads."""
PROMPT_RESEMBLANCE = 0.7
"""And while the mask plainly shows the object, since SAM finds something at any point that it is given."""
DOUBT, DOUBT_WIDENING = 0.5, 1.5
"""Below this confidence, the crop is this much wider."""


class TrackModel:
    def __init__(self, sam: Sam, student: Student, settings: Settings) -> None:
        self.sam, self.student, self.settings = sam, student, settings

    def infer(self, job: Job) -> Answer:
        """An object that was drawn or seen on this very picture is left as it is, so a frozen one does not creep."""
        picture, tracks = job.picture, self._enrolled(job.tracks)
        due = {
            label: track
            for label, track in tracks.items()
            if not track.is_drawn_on(picture) and (track.field is None or track.memory.picture is not picture)
        }
        if due:
            view = job.view or self.student.see(picture)
            due = {label: following.witnessed(t, view) for label, t in self._expected(due, picture, view).items()}
            unaided = {label for label, t in due.items() if t.is_curve or self.settings.track.method == "flow"}
            tracks |= {label: _confirmed(due.pop(label), picture, view) for label in unaided}
            for window, group in self._windows(due, picture, view).items() if due else ():
                tracks |= self._corrected(group, window, job, view)
        return Answer(job.frame, job.epoch, tracks)

    def fit(self, tracks: dict[int, Track], progress: fitting.Progress) -> Learnt:
        """An adapter of SAM's features for each track's annotation."""
        settings, side = self.settings.fit, (self.sam.size,) * 2
        if not settings.steps or self.settings.track.method == "flow":
            return {track.anchor: None for track in tracks.values() if track.anchor}
        tracks, lessons = self._enrolled(tracks), {}
        for picture, anchors in by_picture(tracks):
            window = self._marked_window(picture, anchors)
            fields = [resize(anchor.field[window.slices], side) for anchor in anchors.values()]
            memories = [tracks[label].memory for label in anchors]
            views = augment(
                self.sam,
                picture.crop(window, side),
                fields,
                [memory.marked[0] for memory in memories],
                settings.views,
                self._points,
                lambda share: progress(0.4 * share),
            )
            for anchor, memory, examples in zip(anchors.values(), memories, views, strict=True):
                lessons[anchor] = [*examples, *memory.examples]
        adapters = fitting.fit(self.sam, list(lessons.values()), settings, lambda share: progress(0.4 + 0.6 * share))
        return dict(zip(lessons, adapters, strict=True))

    def _expected(self, tracks: dict[int, Track], picture: Picture, view: View) -> dict[int, Track]:
        return tracks if self.settings.track.method == "sam" else revisited(tracks, picture, view)

    def _windows(self, tracks: dict[int, Track], picture: Picture, view: View) -> dict[Window, dict[int, Track]]:
        """Where on the field grid to look for which objects.

        Those in view share one crop. Lost ones get another: by turns their likeliest place, and the whole frame.
        """
        grid, times = picture.sdf_size, self.settings.track.crop
        windows: dict[Window, dict[int, Track]] = {}
        if placed := [track.field > 0 for track in tracks.values() if track.field is not None]:
            group = {label: track for label, track in tracks.items() if track.field is not None}
            widening = DOUBT_WIDENING if min(map(confidence, group.values())) < DOUBT else 1
            windows[crop_around(Window.around(np.any(placed, 0)), grid, times * widening)] = group
        if lost := {label: track for label, track in tracks.items() if track.field is None}:
            window, wanted = Window.whole(grid), np.zeros(grid, bool)
            if window not in windows and not min(track.memory.misses for track in lost.values()) % 2:
                for track in lost.values():
                    wanted[redetection.likeliest(track, view, grid).slices] = True
                window = crop_around(Window.around(wanted), grid, times)
            windows[window] = windows.get(window, {}) | lost
        return windows

    def _corrected(self, tracks: dict[int, Track], window: Window, job: Job, view: View) -> dict[int, Track]:
        """One encoding and one batched decoding, whatever the number of objects."""
        picture = job.picture
        features = self._encode(picture, window)
        queries = [self._query(track, window, job) for track in tracks.values()]
        opinions = self._opinions(features, queries, tracks, window, job)
        updated = self._taken(tracks, opinions, picture, view)
        seen = {label: t.field for label, t in updated.items() if t.field is not None and not t.memory.misses}
        pointers = {label: opinion.pointer for label, opinion in zip(tracks, opinions, strict=True)}
        memories = {}
        if kept := [label for label in seen if tracks[label].memory.has_room(picture.clock_s, tracks[label].error_px)]:
            masks = np.stack([self._soft_mask(seen[label], window) for label in kept])
            remembered = self.sam.remember(features, masks, [pointers[label] for label in kept])
            memories = dict(zip(kept, remembered, strict=True))
        for label, query in zip(tracks, queries, strict=True):
            track, prior, example = updated[label], tracks[label].field, None
            if label in seen:
                if self.settings.fit.steps and prior is not None and track.anchor not in job.learnt:
                    example = fitting.Example(features, query, None, self._logits(prior, window))
                updated[label] = replace(track, memory=track.memory.seen(picture, memories.get(label), example))
        return updated

    def _taken(
        self, tracks: dict[int, Track], opinions: list[fusion.Prediction], picture: Picture, view: View
    ) -> dict[int, Track]:
        """The tracks with SAM's opinions weighed in. The student learns only from those that SAM saw."""
        updated = {}
        for (label, track), opinion in zip(tracks.items(), opinions, strict=True):
            track = self._judged(track, opinion, picture, view)
            seen = track.field is not None and not track.memory.misses
            updated[label] = following.studied(track, view, picture.clock_s) if seen else track
        return updated

    def _opinions(
        self, features: Features, queries: list[Query], tracks: dict[int, Track], window: Window, job: Job
    ) -> list[fusion.Prediction]:
        priors = [track.field for track in tracks.values()]
        answers, threshold = self.sam.segment(features, queries), self.settings.track.threshold
        opinions = fusion.opinions(answers, priors, window, job.picture.sdf_size, threshold)
        return [replace(o, prompted=q.points is not NO_POINTS) for o, q in zip(opinions, queries, strict=True)]

    def _judged(self, track: Track, opinion: fusion.Prediction, picture: Picture, view: View) -> Track:
        trust = np.inf if self.settings.track.method == "sam" else self.settings.track.model_trust
        return fusion.judged(track, opinion, view, trust, picture.clock_s)

    def _marked_window(self, picture: Picture, anchors: dict[int, Keyframe]) -> Window:
        marked = np.any([anchor.field > 0 for anchor in anchors.values()], axis=0)
        return crop_around(Window.around(marked), picture.sdf_size, self.settings.track.crop)

    def _query(self, track: Track, window: Window, job: Job) -> Query:
        points = NO_POINTS
        if track.field is not None and self._prompts(track, track.field):
            points = self._points(track.field[window.slices], job.frame)
        memories = track.memory.memories(whole_frame=window == Window.whole(job.picture.sdf_size))
        return Query(points, None, memories, job.learnt.get(track.anchor) if track.anchor else None)

    def _prompts(self, track: Track, field: np.ndarray) -> bool:
        """Where flow is sure or SAM has lost sight of the object, but never twice running: the answer between them
        is the one that can say that the object has gone. With no memory, a prompt is all that SAM has."""
        useful = track.error_px < PROMPT_ERROR * radius_px(field) or track.memory.misses > 0
        safe = track.resemblance > PROMPT_RESEMBLANCE and not track.memory.prompted
        return (useful and safe) or not self.sam.has_memory

    def _points(self, field: np.ndarray, frame: int) -> np.ndarray:
        return deepest_point(field) if self.settings.track.self_prompts else NO_POINTS

    def _enrolled(self, tracks: dict[int, Track]) -> dict[int, Track]:
        """Teaches newly marked objects to SAM and to the student. Those marked on one picture share its encodings."""
        tracks = dict(tracks)
        for picture, anchors in by_picture(
            {label: track for label, track in tracks.items() if not track.memory.marked}
        ):
            windows = self._marked_window(picture, anchors), Window.whole(picture.sdf_size)
            memories = {window: self._glimpses(picture, window, list(anchors.values())) for window in set(windows)}
            view = self.student.see(picture)
            for (label, anchor), near, far in zip(anchors.items(), *(memories[w] for w in windows), strict=True):
                drawn = following.studied(Track(anchor, anchor.field), view, picture.clock_s)
                tracks[label] = replace(
                    tracks[label], memory=Memory((near, far)), head=drawn.head, gallery=drawn.gallery
                )
        return tracks

    def _glimpses(self, picture: Picture, window: Window, anchors: list[Keyframe]) -> list[MemoryEntry]:
        features = self._encode(picture, window)
        masks = np.stack([self._soft_mask(anchor.field, window) for anchor in anchors])
        answers = self.sam.segment(features, [Query(NO_POINTS, self._logits(a.field, window)) for a in anchors])
        return self.sam.remember(features, masks, [answer.pointers[0] for answer in answers])

    def _encode(self, picture: Picture, window: Window) -> Features:
        return self.sam.encode(picture.crop(window, (self.sam.size,) * 2 if self.sam.device.type == "cpu" else None))

    def _soft_mask(self, field: np.ndarray, window: Window) -> np.ndarray:
        return np.clip(resize(field[window.slices], (self.sam.size,) * 2) + 0.5, 0, 1)

    def _logits(self, field: np.ndarray, window: Window) -> np.ndarray:
        return np.clip(4 * resize(field[window.slices], (self.sam.size // 4,) * 2), -10, 10)


def _confirmed(track: Track, picture: Picture, view: View) -> Track:
    """With flow alone, and for a curve, which SAM cannot draw, the gallery is the only witness."""
    if track.field is None or not confidence(track):
        return fusion.lost(track, picture.clock_s)
    vouched = replace(fusion.vouched(track, track.field, view, np.inf, track.error_px), line=track.line)
    return following.studied(vouched, view, picture.clock_s)
