"""What `Segmenter` and `Live` have in common: checking a caller's frame and annotation, and teaching scene mode."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from segcast import labels, limits
from segcast.configs import Settings
from segcast.errors import InputError
from segcast.labels import LabelledPicture
from segcast.modes.loading import Models
from segcast.project.marking import Annotation, Canvas
from segcast.project.registry import Registry
from segcast.tracking.framing import Crop, Framing
from segcast.tracking.picture import Picture
from segcast.tracking.track import Progress
from segcast.wire import Spacing
from segcast.wire.values import checked

if TYPE_CHECKING:
    from segcast.engine.profile import Profile


class Given(NamedTuple):
    picture: Picture
    marked: Picture
    """The same, or the reference that the annotation was drawn on."""
    masks: dict[int, np.ndarray]
    registry: Registry
    """As the annotation leaves it."""
    scale_set: bool
    """Whether the spacing has been set since the frame before."""


def check_classes(settings: Settings, registry: Registry) -> None:
    if settings.mode == "scene" and any(registry.kind(label) == "landmark" for label in registry.serials):
        raise InputError("scene mode finds classes, and follows no landmark")


class Stepper(ABC):
    def __init__(self, models: Models) -> None:
        self.settings, self.models = models.settings, models
        self.spacing: Spacing | None = None
        """Set this to measure in millimetres."""
        self.crop: Crop | None = None
        """Set this to left, top, width and height to look at that part of each frame alone."""
        self._profile: Profile | None = None
        self._size: tuple[int, int] | None = None
        self._clock_s = 0.0
        self._used: tuple[Spacing | None, Crop | None] = None, None
        """On the last frame. A spacing that has not been set again since then ends with a change of size."""

    @property
    @abstractmethod
    def registry(self) -> Registry: ...

    def teach(
        self,
        references: Sequence[tuple[np.ndarray, np.ndarray]],
        names: Mapping[int, str] = {},
        progress: Progress = lambda _: None,
        more: bool = False,
    ) -> "Profile":
        """Scene mode: learns the classes of labelled pictures, given as pairs of a picture and its label image.

        With `more`, they add to the profile that is in use.
        """
        from segcast.modes.scene.teaching import taught

        copies = [LabelledPicture(np.array(rgb), np.array(image)) for rgb, image in references]
        self.use(
            profile := taught(
                self.models, copies, names, progress, self.crop, self._size, self._profile if more else None
            )
        )
        return profile

    def use(self, profile: "Profile | str | Path") -> None:
        """Scene mode: starts from a profile, or from the file that `segcast fit` saved."""
        from segcast.engine.profile import Profile

        profile = profile if isinstance(profile, Profile) else Profile.load(Path(profile))
        self._use(profile)
        self._profile = profile

    @abstractmethod
    def _use(self, profile: "Profile") -> None: ...

    def _start_over(self) -> None:
        self._profile, self._size = None, None

    def _read(
        self, rgb: np.ndarray, annotation: Annotation | None, reference: np.ndarray | None, seconds: float
    ) -> Given:
        """Bad input raises InputError and changes nothing. In scene mode, the annotation is learnt here."""
        if not isinstance(seconds, numbers.Real) or not 0 < seconds < math.inf:
            raise InputError(f"the time since the frame before must be a number of seconds above 0, not {seconds!r}")
        if not isinstance(self.spacing, Spacing | None):
            raise InputError(f"the spacing is {self.spacing!r}, and should look like Spacing(0.3, 0.3)")
        spacing = checked(self.spacing, Spacing | None, "the spacing")
        crop = checked(self.crop, Crop | None, "the crop, of left, top, width and height,")
        picture, before = Picture.of(rgb, self._clock_s + float(seconds)), self.registry
        limits.check_crop(None if crop == self._used[1] else crop, picture.size)
        marked = picture if reference is None else Picture.of(reference)
        masks, registry = Canvas(self.models.sam, marked).read(() if annotation is None else annotation, before)
        Framing.of(picture.size, crop).cut_masks(masks)
        check_classes(self.settings, registry)
        self.crop = crop
        if self.settings.mode == "scene" and (masks or registry != before):
            image = annotation if isinstance(annotation, np.ndarray) else labels.image_of(masks)
            self.teach([(marked.rgb, image)], registry.names, more=True)
            masks, registry = {}, self.registry
        scale_set = self.spacing is not self._used[0]
        outdated = self._size not in (None, picture.size) and not scale_set
        self.spacing = None if outdated else spacing
        self._used = self.spacing, crop
        self._size, self._clock_s = picture.size, picture.clock_s
        return Given(picture, marked, masks, registry, scale_set)
