"""Track mode's model lane: SAM with memory, self-prompts and AFC on a crop, fused with what flow expects."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from segcast.configs import Settings
from segcast.engine import fitting
from segcast.engine.sam import Features, Glimpse, Query, Sam
from segcast.modes.track import fusion
from segcast.modes.track.lessons import rehearse
from segcast.modes.track.revisit import by_picture, revisited
from segcast.prompters.geometry import Window, dice, resize
from segcast.prompters.search import Sighting
from segcast.prompters.self_prompts import NO_POINTS, crop_around, deepest_point
from segcast.tracking.state import Anchor, Answer, Job, Picture, Track

SURE_IOU = 0.6
"""SAM's own estimate of its IoU, from which its mask can stand without flow's support."""
PROMPT_ERROR = 0.05
"""Flow prompts SAM while its likely error is under this share of the object's radius. A rougher prompt misleads."""
GIVE_UP_ERROR = 0.3
"""An object that SAM does not see is lost once flow's likely error reaches this share of its radius."""
FITTED_TRUST = 0.1
"""An adapter sharpens SAM's edges more than it improves them, so SAM is believed less for the same sharpness."""
UNSEEN_DECAY = 0.9
DOUBT, DOUBT_WIDENING = 0.5, 1.5
"""Below this confidence, the crop is this much wider."""
KEPT_FRAMES = 3
"""Real frames that are kept for a fit's self-correction."""


@dataclass(frozen=True)
class Memory:
    near: Glimpse
    """The annotation, seen on a crop."""
    far: Glimpse
    """The annotation, seen on the whole frame."""
    sighting: Sighting
    recent: tuple[Glimpse, ...] = ()
    examples: tuple[fitting.Example, ...] = ()
    misses: int = 0
    """Answers in a row that did not see the object."""


class TrackModel:
    def __init__(self, sam: Sam, settings: Settings) -> None:
        self.sam, self.settings = sam, settings

    def infer(self, job: Job) -> Answer:
        tracks = self._expected(self._enrolled(job.tracks), job)
        if self.settings.track.method != "flow":
            tracks = self._corrected(tracks, job)
        return Answer.of(job, tracks)

    def fit(self, tracks: dict[int, Track], progress: fitting.Progress) -> dict[Anchor, Any]:
        """An AFC adapter for each track's annotation."""
        settings, side = self.settings.fit, (self.sam.size,) * 2
        if not settings.steps or self.settings.track.method == "flow":
            return {track.anchor: None for track in tracks.values() if track.anchor}
        tracks, lessons = self._enrolled(tracks), {}
        for picture, anchors in by_picture(tracks):
            window = self._marked_window(picture, anchors)
            fields = [resize(anchor.field[window.slices], side) for anchor in anchors.values()]
            memories = [tracks[label].memory for label in anchors]
            views = rehearse(
                self.sam,
                picture.crop(window, side),
                fields,
                [memory.near for memory in memories],
                settings.views,
                self._points,
                lambda share: progress(0.4 * share),
            )
            for anchor, memory, examples in zip(anchors.values(), memories, views, strict=True):
                lessons[anchor] = [*examples, *memory.examples]
        adapters = fitting.fit(self.sam, list(lessons.values()), settings, lambda share: progress(0.4 + 0.6 * share))
        return dict(zip(lessons, adapters, strict=True))

    def _expected(self, tracks: dict[int, Track], job: Job) -> dict[int, Track]:
        """Where flow puts the objects."""
        tracks = {label: job.drift.carry(label, track) for label, track in tracks.items()}
        if self.settings.track.method == "sam":
            return tracks
        moved = job.drift.warp is not None
        return tracks | revisited(
            {label: own for label, own in tracks.items() if moved or own.field is None}, job.picture
        )

    def _corrected(self, tracks: dict[int, Track], job: Job) -> dict[int, Track]:
        """One encoding and one batched decoding, whatever the number of objects."""
        picture = job.picture
        window = self._window(tracks, picture)
        features = self._encode(picture, window)
        queries = [self._query(track, window, job) for track in tracks.values()]
        priors = [track.field for track in tracks.values()]
        opinions = fusion.opinions(self.sam.segment(features, queries), priors, window, picture.field_size)
        updated, seen = {}, []
        for label, query, opinion in zip(tracks, queries, opinions, strict=True):
            updated[label] = track = self._judged(tracks[label], opinion, job)
            if track.field is not None and not track.memory.misses:
                seen.append((label, track.field, query, opinion))
        if seen:
            masks = np.stack([self._soft_mask(field, window) for _, field, _, _ in seen])
            glimpses = self.sam.remember(features, masks, [opinion.pointer for *_, opinion in seen])
            for (label, field, query, opinion), glimpse in zip(seen, glimpses, strict=True):
                memory, prior = updated[label].memory, tracks[label].field
                memory = replace(memory, recent=(glimpse, *memory.recent)[: max(1, self.sam.slots - 1)], examples=())
                if opinion.iou > SURE_IOU:
                    memory = replace(memory, sighting=Sighting.of(picture.grey, field))
                if prior is not None and tracks[label].anchor not in job.learnt:
                    example = fitting.Example(features, query, None, self._logits(prior, window))
                    memory = replace(memory, examples=(example, *updated[label].memory.examples)[:KEPT_FRAMES])
                updated[label] = replace(updated[label], memory=memory)
        return updated

    def _judged(self, track: Track, opinion: fusion.Opinion, job: Job) -> Track:
        """Fuses the two masks if they show one thing. If not, keeps one that can stand alone, or else none."""
        prior, memory = track.field, track.memory
        seen, missed = replace(memory, misses=0), replace(memory, misses=memory.misses + 1)
        share, agreement = 1.0, 0.0
        if prior is not None:
            agreement = dice(prior > 0, opinion.field > 0)
            if self.settings.track.method != "sam":
                trust = self.settings.track.model_trust * (1 if _adapter(track, job) is None else FITTED_TRUST)
                share = fusion.model_share(prior, track.variance, opinion, trust)
            if opinion.visible and agreement > fusion.APART:
                field = fusion.blend(prior, opinion, share)
                return Track(track.anchor, field, fusion.confidence(opinion, agreement, share), 0.0, seen)
        convincing = opinion.visible and (opinion.iou > SURE_IOU or agreement > fusion.APART / 2)
        if share > 0.5 and convincing and not memory.sighting.is_other(job.picture.grey, opinion.field):
            return Track(track.anchor, opinion.field, fusion.confidence(opinion, agreement, 1), 0.0, seen)
        if prior is not None and math.sqrt(track.variance) < GIVE_UP_ERROR * fusion.radius_px(prior):
            return replace(track, confidence=UNSEEN_DECAY * track.confidence, memory=missed)
        return Track(track.anchor, memory=missed)

    def _window(self, tracks: dict[int, Track], picture: Picture) -> Window:
        """Where to look, on the field grid. For a lost object: by turns its likeliest place, and the whole frame."""
        grid = picture.field_size
        wanted, widening = np.zeros(grid, bool), 1.0
        for track in tracks.values():
            if track.field is not None:
                wanted |= track.field > 0
                widening = DOUBT_WIDENING if track.confidence < DOUBT else widening
            elif track.memory.misses % 2:
                return Window.whole(grid)
            else:
                wanted[track.memory.sighting.likeliest(picture.grey).scaled(picture.grey.shape, grid).slices] = True
        return crop_around(Window.around(wanted), grid, self.settings.track.crop * widening)

    def _marked_window(self, picture: Picture, anchors: dict[int, Anchor]) -> Window:
        marked = np.any([anchor.field > 0 for anchor in anchors.values()], axis=0)
        return crop_around(Window.around(marked), picture.field_size, self.settings.track.crop)

    def _query(self, track: Track, window: Window, job: Job) -> Query:
        memory, points = track.memory, NO_POINTS
        if track.field is not None and self._prompts(track.field, track.variance):
            points = self._points(track.field[window.slices], job.frame)
        annotated = memory.far if window == Window.whole(job.picture.field_size) else memory.near
        return Query(points, None, (annotated, *memory.recent), _adapter(track, job))

    def _prompts(self, field: np.ndarray, variance: float) -> bool:
        """With no memory, a prompt is all that SAM has."""
        return not self.sam.has_memory or math.sqrt(variance) < PROMPT_ERROR * fusion.radius_px(field)

    def _points(self, field: np.ndarray, frame: int) -> np.ndarray:
        return deepest_point(field) if self.settings.track.self_prompts else NO_POINTS

    def _enrolled(self, tracks: dict[int, Track]) -> dict[int, Track]:
        """Gives newly marked objects their memory. Those marked on one picture share its encodings."""
        tracks = dict(tracks)
        for picture, anchors in by_picture({label: own for label, own in tracks.items() if own.memory is None}):
            windows = self._marked_window(picture, anchors), Window.whole(picture.field_size)
            views = {window: self._glimpses(picture, window, list(anchors.values())) for window in set(windows)}
            for (label, anchor), near, far in zip(anchors.items(), *(views[w] for w in windows), strict=True):
                tracks[label] = replace(
                    tracks[label], memory=Memory(near, far, Sighting.of(picture.grey, anchor.field))
                )
        return tracks

    def _glimpses(self, picture: Picture, window: Window, anchors: list[Anchor]) -> list[Glimpse]:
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


def _adapter(track: Track, job: Job) -> Any:
    return job.learnt.get(track.anchor) if track.anchor else None
