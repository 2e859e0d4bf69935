"""segcast as a library, waiting for the model: frames in, results out."""

import time
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from segcast import configs
from segcast.measures.hearts import Hearts
from segcast.measures.sections import with_sections
from segcast.measures.velocities import Velocities
from segcast.modes.loading import Models
from segcast.project.marking import Annotation
from segcast.project.registry import Registry
from segcast.project.results import ScoredMask, with_masks, with_scale_flag
from segcast.project.session import TrackingSession, drawing, removals
from segcast.project.stepping import Stepper
from segcast.project.zooms import Zooms
from segcast.tracking.tracker import NewFrame
from segcast.wire import Result, Rle

if TYPE_CHECKING:
    from segcast.engine.profile import Profile


class Segmenter(Stepper):
    """Follows marked objects through the frames that it is given, with the model on each one.

    `preset` is a name or whole Settings. A TOML `config` and keywords such as `backend="cpu"` change it.
    """

    def __init__(
        self,
        preset: str | configs.Settings = "ultrasound",
        config: str | Path | None = None,
        *,
        threads: int | None = None,
        **overrides: Any,
    ) -> None:
        settings = configs.load(preset, config, **overrides) if isinstance(preset, str) else preset
        super().__init__(Models.load(settings, threads))
        self.reset()

    @property
    def registry(self) -> Registry:
        return self._registry

    def reset(self) -> None:
        """Forgets all objects and starts a new run, with the model still loaded."""
        self.session, self._registry, self.run = TrackingSession(self.models), Registry(), uuid.uuid4().hex[:12]
        self._hearts, self._zooms = Hearts() if self.settings.beats else None, Zooms()
        self._velocities = Velocities()
        self._start_over()
        self._clock_s = 0.0

    def step(
        self,
        rgb: np.ndarray,
        annotation: Annotation | None = None,
        reference: np.ndarray | None = None,
        seconds: float = 1 / 30,
    ) -> Result:
        """Segments the next frame, (H, W, 3) or (H, W) uint8.

        An annotation is a label image, or Marks and Removes. It changes only the objects that it names. It belongs to
        this frame, or to the `reference` picture if one is given. Bad input raises InputError and changes nothing.
        `seconds` is the time since the frame before.
        """
        picture, marked, masks, registry, scale_set = self._read(rgb, annotation, reference, seconds)
        session, before, self._registry, self.session.crop = self.session, self._registry, registry, self.crop
        session.step(changes=removals(before, registry))
        session.segment(NewFrame(picture, frame := session.present.number + 1), drawing(masks, marked, registry))
        session.fit()
        if scale_set:
            self._zooms.clear()
        elif session.view.zoom:
            self._zooms.add(range(frame, frame + 1), session.view.zoom)
        spacing = self.spacing if (zoom := self._zooms.at(frame, None)) == 1 else None
        blank = Result(
            run=self.run, frame=frame, size=picture.size, captured_at=time.time(), spacing=spacing, zoom=zoom
        )
        drawn = {label: ScoredMask(Rle.of(mask), 1.0, "drawn") for label, mask in masks.items() if marked is picture}
        result = with_scale_flag(with_masks(session.result(blank, registry), drawn, registry), zoom != 1)
        result = self._velocities.added(with_sections(result, self.settings.at), picture.clock_s)
        if not self._hearts:
            return result
        session.retrace(self._hearts, masks, registry, frame - 1, spacing)
        self._hearts.note(result, frame, picture.clock_s)
        return self._hearts.shown(result)

    def _use(self, profile: "Profile") -> None:
        self._registry = self.session.use(profile)
        self.session.step(changes=self.session.search_afresh(profile.ids))
