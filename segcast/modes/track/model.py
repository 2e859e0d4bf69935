"""Track mode's model: SAM with memory and self-prompts on a crop, fused with what the tracker expects."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from segcast.configs import Settings
from segcast.engine.examples import Example
from segcast.engine.sam import Features, MemoryEntry, Query, Sam
from segcast.modes.track.augmentation import augment
from segcast.modes.track.predictions import predictions
from segcast.prompters.flow import radius_px
from segcast.prompters.geometry import Window, resize
from segcast.prompters.self_prompts import NO_POINTS, crop_around, deepest_point
from segcast.tracking import appearance, fusion, keyframes, recovery
from segcast.tracking.confidence import judged
from segcast.tracking.memory import Memory
from segcast.tracking.picture import Picture
from segcast.tracking.student import FeaturePyramid, Student
from segcast.tracking.track import Adapters, Keyframe, Measurement, Progress, Request, Track

PROMPT_ERROR = 0.1
"""SAM is prompted while the outline's likely error is under this share of its radius. A rougher prompt misleads."""
PROMPT_SIMILARITY = 0.7
"""And only above this cosine with the templates, since SAM finds something at any point that it is given."""

Tracks = dict[int, Track]


class Look(NamedTuple):
    """A window of a request's picture, as SAM has encoded it, and the student's features of all of it."""

    request: Request
    features: FeaturePyramid
    window: Window
    encoded: Features


class Answer(NamedTuple):
    """A track once SAM's mask has been fused with it, what SAM was asked, and its pointer to that mask."""

    track: Track
    query: Query
    pointer: Any


class TrackModel:
    def __init__(self, sam: Sam, student: Student, settings: Settings) -> None:
        self.sam, self.student, self.settings = sam, student, settings

    def measure(self, request: Request) -> dict[int, Measurement]:
        """An object that was drawn or seen on this very picture is left as it is, so a frozen one does not creep."""
        picture, tracks = request.picture, self._learn_annotations(request.tracks)
        due = {
            label: track
            for label, track in tracks.items()
            if track.drawn_on is not picture and (track.sdf is None or track.appearance.memory.picture is not picture)
        }
        if due:
            features = request.features or self.student.features(picture)
            due = {label: appearance.examine(t, features) for label, t in self._expect(due, picture, features).items()}
            no_sam = [label for label, t in due.items() if t.kind == "curve" or not self.settings.needs_sam]
            tracks |= {label: self._confirm(due.pop(label), picture, features) for label in no_sam}
            for window, group in self._windows(due, picture).items():
                tracks |= self._run_sam(group, window, request, features)
        return {label: Measurement.of(request.tracks[label], track) for label, track in tracks.items()}

    def fit(self, tracks: Tracks, progress: Progress) -> Adapters:
        """An adapter of SAM's features for each track's annotation."""
        if not (self.settings.fit.steps and self.settings.needs_sam):
            return {track.keyframe: None for track in tracks.values()}
        from segcast.engine import fitting

        settings, side = self.settings.fit, (self.sam.size,) * 2
        tracks, examples = self._learn_annotations(tracks), {}
        for picture, drawn in keyframes.by_picture(tracks).items():
            window = self._annotation_window(picture, drawn)
            sdfs = [resize(keyframe.sdf[window.slices], side) for keyframe in drawn.values()]
            memories = [tracks[label].appearance.memory for label in drawn]
            entries, crop = [memory.permanent[0] for memory in memories], picture.crop(window, side)
            views = augment(
                self.sam, crop, sdfs, entries, settings.views, self._points, lambda done: progress(0.4 * done)
            )
            for keyframe, memory, made_up in zip(drawn.values(), memories, views, strict=True):
                examples[keyframe] = [*made_up, *memory.examples]
        adapters = fitting.fit(self.sam, list(examples.values()), settings, lambda done: progress(0.4 + 0.6 * done))
        return dict(zip(examples, adapters, strict=True))

    def _expect(self, tracks: Tracks, picture: Picture, features: FeaturePyramid) -> Tracks:
        """Flow alone has no other way than the annotation to find an object again, whatever `drawings` says."""
        settings = self.settings.track
        registers = settings.method == "flow" or (settings.method == "fused" and settings.drawings)
        return keyframes.blend_in(tracks, picture, features) if registers else tracks

    def _windows(self, tracks: Tracks, picture: Picture) -> dict[Window, Tracks]:
        """Where on the sdf's grid to look for which objects. Those in view share a crop, and lost ones get it all."""
        grid = picture.sdf_size
        crop = whole = Window.whole(grid)
        masks = {label: track.sdf > 0 for label, track in tracks.items() if track.sdf is not None and not track.lost}
        if masks:
            crop = crop_around(Window.around(np.any([*masks.values()], 0)), grid, self.settings.track.crop)
        windows: dict[Window, Tracks] = {}
        for label, track in tracks.items():
            windows.setdefault(crop if label in masks else whole, {})[label] = track
        return windows

    def _run_sam(self, priors: Tracks, window: Window, request: Request, features: FeaturePyramid) -> Tracks:
        """Encodes once, whatever the number of objects. Those in doubt also get a second opinion."""
        look = Look(request, features, window, self._encode(request.picture, window))
        answers = self._answers(priors, look)
        if self.settings.track.second_opinion:
            doubted = {label: a.track for label, a in answers.items() if recovery.is_in_doubt(a.track)}
            for label, second in self._answers({k: recovery.afresh(t) for k, t in doubted.items()}, look).items():
                if recovery.prevails(second.track, doubted[label]):
                    answers[label] = second
                else:
                    track = replace(recovery.seconded(doubted[label], second.track), lost=priors[label].lost)
                    answers[label] = answers[label]._replace(track=judged(track, self.settings.confidence))
        return self._remember(answers, priors, look)

    def _answers(self, priors: Tracks, look: Look) -> dict[int, Answer]:
        """Decodes one batch."""
        if not priors:
            return {}
        queries = [self._query(track, look.window, look.request) for track in priors.values()]
        candidates, sdfs = self.sam.segment(look.encoded, queries), [track.sdf for track in priors.values()]
        found = predictions(candidates, sdfs, look.window, look.request.picture.sdf_size, self.settings.track.threshold)
        answers, judge = {}, partial(self._judge, look=look)
        for (label, prior), query, prediction in zip(priors.items(), queries, found, strict=True):
            prediction = replace(prediction, prompted=query.points is not NO_POINTS)
            answers[label] = Answer(self._fuse(prior, prediction, look.features, judge), query, prediction.pointer)
        return answers

    def _remember(self, answers: dict[int, Answer], priors: Tracks, look: Look) -> Tracks:
        """The templates take the masks that are sound, and SAM's memory also those that are shown."""
        request, features, window, encoded = look
        tracks, seen, clock_s = {label: a.track for label, a in answers.items()}, {}, request.picture.clock_s
        for label, track in tracks.items():
            if track.sdf is None or track.appearance.memory.misses:
                continue
            if sound := self._is_sound(track):
                tracks[label] = appearance.remember(track, features, clock_s)
            if sound or track.confidence:
                seen[label] = track.sdf
        due = [label for label in seen if tracks[label].appearance.memory.wants_entry(clock_s, priors[label].error_px)]
        masks, pointers = [self._soft_mask(seen[label], window) for label in due], [answers[k].pointer for k in due]
        entries = dict(zip(due, self.sam.encode_memory(encoded, np.stack(masks), pointers) if due else (), strict=True))
        for label in seen:
            prior, example = priors[label], None
            if self.settings.fit.steps and prior.sdf is not None and prior.keyframe not in request.adapters:
                example = Example(encoded, answers[label].query, None, self._logits(prior.sdf, window))
            memory = tracks[label].appearance.memory.updated(request.picture, entries.get(label), example)
            tracks[label] = tracks[label].learnt(memory=memory)
        return tracks

    def _fuse(
        self, track: Track, prediction: fusion.Prediction, features: FeaturePyramid, judge: fusion.Judge
    ) -> Track:
        trust = np.inf if self.settings.track.method == "sam" else self.settings.track.model_trust
        return fusion.fuse(track, prediction, features, trust, judge)

    def _judge(self, track: Track, look: Look) -> Track:
        if track.sdf is not None:
            annotation = track.appearance.memory.permanent[look.window == Window.whole(track.sdf.shape)]
            correlation = self.sam.correlation(look.encoded, self._soft_mask(track.sdf, look.window), annotation)
            track = appearance.examine(track, look.features).witnessed(correlation=correlation, seconded=1.0)
        return judged(track, self.settings.confidence)

    def _confirm(self, track: Track, picture: Picture, features: FeaturePyramid) -> Track:
        """With flow alone, and for a curve, which SAM cannot draw, only the student has evidence."""
        if (track := judged(track, self.settings.confidence)).sdf is None or track.lost:
            return track
        placed = replace(track.restarted(track.sdf, fusion.CARRIED_OVER * track.error_px), line=track.line)
        placed = appearance.train(placed, features)
        return appearance.remember(placed, features, picture.clock_s) if self._is_sound(track) else placed

    def _is_sound(self, track: Track) -> bool:
        """Whether a mask may become a template. The others have no say, or no new look could be learnt."""
        settings = self.settings.confidence
        return judged(track.witnessed(to_templates=1), settings).confidence >= settings.learn_above

    def _query(self, track: Track, window: Window, request: Request) -> Query:
        """SAM gets a point where flow is sure or SAM has lost sight of the object, but never twice running, since
        only without one can it say that the object has gone. A SAM with no memory always needs one."""
        memory, points = track.appearance.memory, NO_POINTS
        if track.sdf is not None:
            useful = track.error_px < PROMPT_ERROR * radius_px(track.sdf) or memory.misses > 0
            if (
                useful and track.evidence.to_templates > PROMPT_SIMILARITY and not memory.prompted
            ) or not self.sam.has_memory:
                points = self._points(track.sdf[window.slices], request.frame)
        entries = memory.entries(whole_frame=window == Window.whole(request.picture.sdf_size))
        fitted = request.adapters.get(track.keyframe)
        expected = None if track.sdf is None or track.lost or memory.misses else self._soft_mask(track.sdf, window)
        return Query(points, None, entries, memory.adapter if fitted is None else fitted, expected)

    def _points(self, sdf: np.ndarray, frame: int) -> np.ndarray:
        return deepest_point(sdf) if self.settings.track.self_prompts else NO_POINTS

    def _learn_annotations(self, tracks: Tracks) -> Tracks:
        """Shows new drawings to SAM and to the student. Those of one picture share its encodings."""
        tracks, new = dict(tracks), {label: t for label, t in tracks.items() if not t.appearance.templates}
        for picture, drawn in keyframes.by_picture(new).items():
            features = self.student.features(picture)
            memories = self._first_memories(picture, drawn) if self.settings.needs_sam else [Memory()] * len(drawn)
            for (label, keyframe), memory in zip(drawn.items(), memories, strict=True):
                head, templates, _ = appearance.learn(Track(sdf=keyframe.sdf), features, picture.clock_s).appearance
                tracks[label] = tracks[label].learnt(head=head, templates=templates, memory=memory)
        return tracks

    def _first_memories(self, picture: Picture, drawn: dict[int, Keyframe]) -> list[Memory]:
        """Each has its drawing on a crop, and on the whole picture."""
        windows = self._annotation_window(picture, drawn), Window.whole(picture.sdf_size)
        entries = {window: self._entries(picture, window, list(drawn.values())) for window in set(windows)}
        strength = self.settings.track.correlation
        return [
            Memory((near, far), self.sam.adapter(near, strength) if strength else None)
            for near, far in zip(*(entries[window] for window in windows), strict=True)
        ]

    def _annotation_window(self, picture: Picture, drawn: dict[int, Keyframe]) -> Window:
        marked = np.any([keyframe.sdf > 0 for keyframe in drawn.values()], axis=0)
        return crop_around(Window.around(marked), picture.sdf_size, self.settings.track.crop)

    def _entries(self, picture: Picture, window: Window, drawn: list[Keyframe]) -> list[MemoryEntry]:
        encoded = self._encode(picture, window)
        masks = np.stack([self._soft_mask(keyframe.sdf, window) for keyframe in drawn])
        answers = self.sam.segment(encoded, [Query(NO_POINTS, self._logits(k.sdf, window)) for k in drawn])
        return self.sam.encode_memory(encoded, masks, [answer.pointers[0] for answer in answers])

    def _encode(self, picture: Picture, window: Window) -> Features:
        return self.sam.encode(picture.crop(window, (self.sam.size,) * 2))

    def _soft_mask(self, sdf: np.ndarray, window: Window) -> np.ndarray:
        return np.clip(resize(sdf[window.slices], (self.sam.size,) * 2) + 0.5, 0, 1)

    def _logits(self, sdf: np.ndarray, window: Window) -> np.ndarray:
        return np.clip(4 * resize(sdf[window.slices], (self.sam.size // 4,) * 2), -10, 10)
