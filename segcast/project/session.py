"""One feed's objects: tracked on the crop, and measured on the whole frame. It has no threads, sockets or files."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from segcast.measures.calipers import Calipers
from segcast.modes.loading import Models
from segcast.project.registry import Registry
from segcast.project.results import objects_of
from segcast.tracking.confidence import confidence
from segcast.tracking.framing import Crop, Framing
from segcast.tracking.picture import Picture
from segcast.tracking.tracker import Tracker
from segcast.wire import Result, Spacing

if TYPE_CHECKING:
    from segcast.engine.profile import Profile


class TrackingSession:
    def __init__(self, models: Models, crop: Crop | None = None) -> None:
        self.models, self.crop = models, crop
        self.tracker, self.calipers = Tracker(models.student, models.settings.track), Calipers()
        self.framing = Framing.of((0, 0), None)

    def advance(self, picture: Picture, frame: int, cut: bool = False) -> None:
        """The fast lane's step. After a `cut`, the objects are looked for afresh."""
        if self.framing.size != picture.size:
            self.calipers = Calipers()
        self.framing = Framing.of(picture.size, self.crop)
        self.tracker.advance(self.framing.cut(picture), frame, cut)
        if not self.tracker.still:
            self.calipers.follow(self.tracker.warp, self.tracker.picture.size)

    def annotate(self, masks: Mapping[int, np.ndarray], picture: Picture, registry: Registry) -> None:
        """Adds or corrects objects by masks that were drawn on a picture. An empty one says that its object is gone."""
        self.tracker.annotate(
            self.framing.cut_masks(masks), self.framing.cut(picture), list(filter(registry.is_curve, masks))
        )

    def place(self, label: int, mask: np.ndarray, confidence: float) -> None:
        if mask.shape == self.framing.size:
            self.tracker.place(label, np.ascontiguousarray(mask[self.framing.window.slices]), confidence)

    def keep(self, registry: Registry) -> None:
        """Forgets the objects that are not on it."""
        self.tracker.keep(registry.serials)
        self.calipers.keep(registry.serials)

    def use(self, profile: "Profile") -> Registry:
        """Scene mode: looks for a profile's classes."""
        from segcast.modes.scene.teaching import scene_of

        scene_of(self.models).use(profile)
        self.tracker.expect(profile.ids)
        return Registry().including(profile.header.names)

    def settle(self, fit: bool = True) -> None:
        """The slow lanes' step, done here and now."""
        tracker, lane = self.tracker, self.models.lane
        if tracker.wants_look:
            tracker.look()
        if tracker.answer_due(self.models.settings.model.every):
            tracker.merge(lane.infer(tracker.job()))
        if fit and (unfitted := tracker.unfitted()):
            tracker.adopt(lane.fit(unfitted, lambda _: None))

    def result(
        self, registry: Registry, spacing: Spacing | None, passed: Tracker | None = None, **stamps: Any
    ) -> Result:
        """The present state of every object, or that on a frame which the tracker has `passed` on its way."""
        tracker, framing = passed or self.tracker, self.framing
        cropped = tracker.labels()
        calipers = self.calipers.on_the_way(tracker.warp, cropped.shape) if passed else self.calipers
        readings, image = calipers.read(cropped, framing.corner, spacing), framing.placed(cropped)
        objects = objects_of(image, {label: confidence(t) for label, t in tracker.tracks.items()}, registry, spacing)
        result = Result(
            frame=tracker.frame,
            size=framing.size,
            model_frame=tracker.model_frame,
            objects=tuple(replace(found, caliper=readings.get(found.id)) for found in objects),
            spacing=spacing,
            **stamps,
        )
        result.labels = image
        return result
