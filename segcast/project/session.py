"""A tracker on one feed. It takes and gives whole frames, and shows the tracker only the crop."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from segcast.measures.calipers import Caliper, Calipers
from segcast.measures.discs import volume
from segcast.measures.hearts import Hearts
from segcast.measures.shapes import measure
from segcast.modes.loading import Models
from segcast.project.drawings import Drawings, PlacedCaliper
from segcast.project.registry import Registry
from segcast.project.results import ScoredMask, as_points, listed
from segcast.prompters import lines
from segcast.prompters.geometry import Window, regridded_points
from segcast.tracking.edits import Edit, Restore, Resume, keyframes_of
from segcast.tracking.flags import flags_of
from segcast.tracking.framing import Crop, Framing
from segcast.tracking.picture import Picture
from segcast.tracking.screen import Screen, View
from segcast.tracking.track import Keyframe, Measurement, Progress, Request, Track
from segcast.tracking.tracker import Budget, NewFrame, TrackedFrame, Tracker
from segcast.wire import Result, Rle, Spacing, rle

if TYPE_CHECKING:
    from segcast.engine.profile import Profile

Changes = list[tuple[int, Edit]]


def drawing(
    masks: Mapping[int, np.ndarray], picture: Picture, registry: Registry, scores: Mapping[int, float | None] = {}
) -> list[tuple[int, Keyframe]]:
    """The edits for masks that were drawn on a picture, by id."""
    return [*keyframes_of(picture, masks, {label: registry.kind(label) for label in masks}, scores).items()]


def removals(before: Registry, now: Registry) -> Changes:
    """The edits for the objects that have gone, even if another has their id now."""
    return [(label, None) for label, serial in before.serials.items() if now.serials.get(label) != serial]


class TrackingSession:
    def __init__(self, models: Models, crop: Crop | None = None) -> None:
        self.models, self.crop, self.screen = models, crop, Screen(models.settings.track.overlays)
        self.tracker, self.calipers = Tracker(models.student, models.settings), Calipers()
        self.present = self.tracker.present
        self.view = View(self.present.picture)
        """Of the latest frame."""
        self._whole: NewFrame | None = None
        self._laid: dict[PlacedCaliper, Caliper] = {}

    def step(
        self,
        frame: NewFrame | None = None,
        changes: Iterable[tuple[int, Edit]] = (),
        measurements: Mapping[int, Measurement] | None = None,
        budget: Budget = Budget(),  # noqa: B008
    ) -> Request | None:
        """`Tracker.step`, for a caller who runs the model. The masks are then in `present`."""
        changes, before = [*changes], self.present.picture
        keyframes = [edit for _, edit in changes if isinstance(edit, Keyframe)]
        frame = self._seen(frame, [one.mask for drawn in keyframes for one in (drawn, *drawn.alternatives)])

        @cache
        def cut(picture: Picture) -> Picture:
            return self.view.picture if self._whole and picture is self._whole.picture else self.screen.cut(picture)

        def cut_keyframe(label: int, drawn: Keyframe) -> Keyframe:
            mask = self.framing.cut_masks({label: drawn.mask})[label]
            others = tuple(cut_keyframe(label, other) for other in drawn.alternatives)
            return replace(drawn, picture=cut(drawn.picture), mask=mask, alternatives=others)

        def cropped(label: int, edit: Edit) -> Edit:
            if isinstance(edit, Keyframe):
                return cut_keyframe(label, edit)
            return Resume(edit.mask[self.framing.window.slices]) if isinstance(edit, Resume) else edit

        edits = [(label, cropped(label, edit)) for label, edit in changes]
        self.present, request = self.tracker.step(frame, edits, measurements, budget)
        if frame and self.present.picture is not before:
            self.calipers.follow(self.tracker.warp, self.present.picture.size, frame.jump)
        return request

    def _seen(self, frame: NewFrame | None, drawn: list[np.ndarray]) -> NewFrame | None:
        """The frame as the tracker is to see it. If new drawings move the window, the last frame comes again."""
        whole = self._whole = frame or self._whole
        before, first = self.framing, not self.present.tracks
        if whole and (frame or drawn) and self.screen.frame(whole.picture, self.crop, drawn, first):
            frame = whole._replace(cut=True)
            self.calipers.shift(before.corner - self.framing.corner)
        if before.size != self.framing.size:
            self.calipers, self._laid = Calipers(), {}
        if frame is None:
            return None
        self.view = self.screen.see(frame.picture, frame.number, frame.cut)
        return frame._replace(picture=self.view.picture, jump=self.view.jump)

    @property
    def framing(self) -> Framing:
        return self.screen.framing

    def check_crop(self, masks: Mapping[int, np.ndarray]) -> None:
        """Refuses a mask that lies outside the user's crop."""
        Framing.of(self.framing.size, self.crop).cut_masks(masks)

    def segment(self, frame: NewFrame | None, changes: Iterable[tuple[int, Edit]] = ()) -> None:
        """A step with all the time that it wants, which runs the model itself."""
        if request := self.step(frame, changes, None, Budget(lambda *_: True, self.models.settings.model.every)):
            self.step(measurements=self.models.model.measure(request))

    def fit(self, progress: Progress = lambda _: None) -> None:
        if unfitted := self.tracker.unfitted():
            self.tracker.adapters = self.tracker.adapters | self.models.model.fit(unfitted, progress)

    def use(self, profile: "Profile") -> Registry:
        """Scene mode: gives the model a profile, and returns its classes."""
        from segcast.modes.scene.teaching import scene_of

        scene_of(self.models).use(profile)
        return Registry().including(profile.header.names)

    def lay_calipers(self, drawings: Drawings, position: int, result: Result, past: Picture | None = None) -> None:
        """Lays those that were placed on this frame across its masks. A `past` frame's are brought to the present."""
        for found in result.objects:
            if (placed := drawings.calipers.get(found.serial)) and placed.position == position and found.measures:
                mask = np.ascontiguousarray(found.mask.decode()[self.framing.window.slices])
                picture = self.screen.cut(past) if past else self.present.picture
                self.calipers.lay(found.id, mask, np.array([placed.start, placed.end]) - self.framing.corner, picture)
                self._laid[placed] = self.calipers.lines[found.id]
                if past:
                    self.calipers.catch_up(found.id, mask, picture.grey, self.present.picture.grey)

    def keep_calipers(self, drawings: Drawings) -> None:
        """After an edit: drops those that are gone, and puts those that are back where they lay on their object."""
        lines, self.calipers.lines = self.calipers.lines, {}
        for label, serial in drawings.registry.serials.items():
            if (placed := drawings.calipers.get(serial)) and (laid := self._laid.get(placed)):
                same = label in lines and lines[label].placed is laid.placed
                self.calipers.lines[label] = lines[label] if same else replace(laid, adrift=True)

    def search_afresh(self, labels: Iterable[int]) -> Changes:
        """The edits that drop all tracks, and look for these classes of scene mode."""
        return [
            *((label, None) for label in self.present.tracks),
            *((label, Restore(Track(), None)) for label in labels),
        ]

    def masks(self, tracked: TrackedFrame) -> tuple[np.ndarray, dict[int, ScoredMask]]:
        """The whole frame's label image without the landmarks, and each object's own whole mask."""
        image, masks = self.framing.placed(tracked.labels), {}
        for label, mask in rle.encode(image, sorted(tracked.tracks)).items():
            track, points = tracked.tracks[label], np.empty((0, 2))
            if track.kind != "area" and track.confidence:
                picture = tracked.picture
                points = regridded_points(track.points, picture.sdf_size, picture.size) + self.framing.corner
                mask = Rle.of(lines.dot(points[0], image.shape)) if track.kind == "landmark" else mask
            elif len(parts := tracked.parts(label)) > 1 and rle.box(mask)[2]:
                mask = Rle.of(np.isin(image, parts))
            confidence = track.confidence * (track.keyframe.score if track.keyframes else 1)
            seen = ScoredMask(mask, round(confidence, 3), "tracked", flags_of(track, self.screen.area))
            masks[label] = seen._replace(points=as_points(points)) if rle.box(mask)[2] else ScoredMask(mask, 0.0)
        return image, masks

    def result(self, blank: Result, registry: Registry, share: float = 1) -> Result:
        """Fills in the objects. A `share` under 1 is of the last step's motion, for a frame that the step skipped."""
        tracked, calipers = self.present, self.calipers
        if share < 1:
            tracked, warp = self.tracker.interpolated(share)
            calipers = calipers.part_way(warp, tracked.picture.size)
        (image, masks), spacing, objects = self.masks(tracked), blank.spacing, []
        readings = calipers.read(tracked.labels, self.framing.corner, spacing, tracked.picture if share == 1 else None)
        for label, scored in masks.items():
            box, kind = Window(*rle.box(scored.mask)), registry.kind(label)
            plain = kind != "landmark" and len(tracked.parts(label)) == 1  # Then no decoding is needed.
            part = image[box.slices] == label if plain else scored.mask.decode()[box.slices]
            scored = scored._replace(origin="interpolated") if share < 1 else scored
            found = listed(label, registry, scored, measure(part, spacing, (box.x, box.y), kind))
            objects.append(msgspec.structs.replace(found, caliper=readings.get(label)))
        result = msgspec.structs.replace(blank, objects=tuple(objects), model_frame=tracked.model_frame)
        if not any(found.landmark for found in objects):
            result.labels = image
        return result

    def retrace(
        self, hearts: Hearts, masks: Mapping[int, np.ndarray], registry: Registry, frame: int, spacing: Spacing | None
    ) -> None:
        """Tells the beats of new drawings, each of which the tracker has taken for a correction or a second tracing."""
        for label in (label for label, mask in masks.items() if mask.any() and label in self.present.tracks):
            traced = [volume(keyframe.mask, spacing) for keyframe in self.present.tracks[label].keyframes[:2]]
            hearts.retrace(registry.serials[label], frame, traced)
