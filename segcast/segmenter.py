"""segcast as a library: frames in, results out."""

import math
import numbers
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from segcast import configs, labels
from segcast.engine.fitting import Progress
from segcast.engine.profile import Profile
from segcast.errors import InputError
from segcast.follower import Follower
from segcast.labels import LabelledPicture
from segcast.marking.clicks import Annotation, Canvas
from segcast.marking.roster import Roster
from segcast.measures.beats import Hearts
from segcast.measures.objects import overdrawn
from segcast.modes.loading import Models
from segcast.modes.scene.teaching import taught
from segcast.tracking.framing import Crop, Framing
from segcast.tracking.picture import Picture
from segcast.wire import Result, Spacing


class Segmenter:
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
        self.settings = configs.load(preset, config, **overrides) if isinstance(preset, str) else preset
        if threads:
            torch.set_num_threads(threads)
        self.models = Models.load(self.settings, threads)
        self.spacing: Spacing | None = None
        """Set this to measure in millimetres."""
        self.crop: Crop | None = None
        """Set this to left, top, width and height to look at that part of each frame alone."""
        self.reset()

    def reset(self) -> None:
        """Forgets all objects and starts a new run, with the model still loaded."""
        self.follower, self.roster, self.run = Follower(self.models), Roster(), uuid.uuid4().hex[:12]
        self._references: list[LabelledPicture] = []
        self._size: tuple[int, int] | None = None
        self._clock_s, self._hearts = 0.0, Hearts()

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
        if not isinstance(seconds, numbers.Real) or not 0 < seconds < math.inf:
            raise InputError(f"the time since the frame before must be a number of seconds above 0, not {seconds!r}")
        if not isinstance(self.spacing, Spacing | None):
            raise InputError(f"the spacing is {self.spacing!r}, and should look like Spacing(0.3, 0.3)")
        follower, picture = self.follower, Picture.of(rgb, self._clock_s + seconds)
        marked = picture if reference is None else Picture.of(reference)
        masks, roster = Canvas(self.models.sam, marked).read(() if annotation is None else annotation, self.roster)
        Framing.of(picture.size, self.crop).cut_masks(masks)
        if self.settings.mode == "scene" and (masks or roster != self.roster):
            image = annotation if isinstance(annotation, np.ndarray) else labels.image_of(masks)
            self.teach([*self._references, (marked.rgb, image)], roster.names)
            masks, roster = {}, self.roster

        if self._size not in (None, picture.size):
            self.spacing = None
        self.roster, self._size, self._clock_s, follower.crop = roster, picture.size, picture.clock_s, self.crop
        follower.keep(roster)
        follower.advance(picture, follower.tracker.frame + 1)
        follower.annotate(masks, marked, roster)
        follower.settle()
        result = follower.result(roster, self.spacing, run=self.run, captured_at=time.time())
        if reference is None:
            result = overdrawn(result, masks, roster)
        return (
            self._hearts.noted(result, follower.tracker.frame, self._clock_s, cut=False)
            if self.settings.beats
            else result
        )

    def teach(
        self,
        references: Sequence[tuple[np.ndarray, np.ndarray]],
        names: Mapping[int, str] = {},
        progress: Progress = lambda _: None,
    ) -> Profile:
        """Scene mode: learns the classes of labelled pictures, given as pairs of a picture and its label image."""
        copies = [LabelledPicture(np.array(rgb), np.array(image)) for rgb, image in references]
        self.use(profile := taught(self.models, copies, names, progress, self.crop, self._size))
        self._references = copies
        return profile

    def use(self, profile: Profile | str | Path) -> None:
        """Scene mode: starts from a profile, or from the file that `segcast fit` saved."""
        self.roster = self.follower.use(profile if isinstance(profile, Profile) else Profile.load(Path(profile)))
