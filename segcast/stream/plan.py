"""What a run is asked to do, and whether that can be done."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from segcast import labels, limits
from segcast.configs import Settings
from segcast.errors import InputError
from segcast.formats.files import check_empty
from segcast.formats.saved_project import SavedProject
from segcast.labels import LabelledPicture
from segcast.project.drawings import Calibration, Drawings
from segcast.project.library import Library
from segcast.stream.sources import Frame, Source
from segcast.wire import Spacing
from segcast.wire.address import Address
from segcast.wire.requests import Entry

log = logging.getLogger(__name__)

Saver = Callable[[Drawings], Future]


class Playlist(Protocol):
    """The clips that a user goes through."""

    entries: list[Entry]
    at: int

    def turn_to(self, clip: int | None) -> None:
        """Once this run has ended, that clip is opened, or else the next."""


def check_teacher(settings: Settings, library: Library | None, profile: Path | None) -> None:
    if profile and (library or settings.mode != "scene"):
        raise InputError("--profile goes with --preset surgery, and with no --library")
    if profile:
        from segcast.engine.profile import Profile

        Profile.load(profile)


@dataclass(frozen=True)
class Plan:
    source: Source
    settings: Settings = field(default_factory=Settings)
    drawings: Drawings = field(default_factory=Drawings)
    references: Sequence[LabelledPicture] = ()
    """Pictures that are not frames of the source. The registry of the `drawings` names their objects."""
    profile: Path | None = None
    crop: tuple[int, int, int, int] | None = None
    spacing: Spacing | None = None
    every_frame: bool = False
    loop: bool = False
    out: Path | None = None
    filming: frozenset[str] = frozenset()
    address: Address | None = None
    igtl: tuple[str, int] | None = None
    save: Saver | None = None
    """Where edited drawings go, beside the output folder."""
    saved: SavedProject | None = None
    """Earlier work on this source. If it is in `out`, the run goes on with it. Else its tracked masks are reused."""
    simulated_delay_s: Callable[[int], float] | None = None
    """For repeatable experiments: no frame waits for a clock, and the model takes this long for N objects."""
    playlist: Playlist | None = None
    attended: bool = False
    """Whether a person works on it in the viewer. A file then waits for them at its end, and until it is marked."""
    library: Library | None = None
    """Its objects are looked for in the source."""
    checking: bool = False
    """Whether that person is to check its masks. All of it is then tracked, and it opens where it most needs a look."""

    @property
    def reopens(self) -> bool:
        return self.saved is not None and self.saved.path == self.out

    @property
    def reviewed(self) -> bool:
        """Whether a person can go back over its frames."""
        return self.attended and not self.source.live

    @property
    def marked(self) -> bool:
        return bool(self.drawings.frames or self.references or self.profile or self.library)

    @property
    def waits(self) -> bool:
        """Whether each frame waits for the model. Stills in scene mode must: nothing carries a mask between them."""
        return self.every_frame or (self.source.stills and self.settings.mode == "scene" and self.marked)

    def going_on_from(self, saved: SavedProject) -> "Plan":
        """With the drawings of earlier work, whose scale comes before this plan's."""
        spacing = None if saved.drawings.calibration else self.spacing
        return replace(self, drawings=saved.drawings, saved=saved, spacing=spacing)

    def check(self) -> None:
        source, scene, marked = self.source, self.settings.mode == "scene", self.drawings.frames or self.references
        if source.live and self.every_frame:
            raise InputError(f"{source.label} is live and cannot wait for the model; leave out --every-frame")
        if source.live and self.drawings.frames:
            raise InputError(
                f"{source.label} is live; give the picture that the annotation was drawn on as --reference"
            )
        check_teacher(self.settings, self.library, self.profile)
        if self.profile and marked and not self.reopens:
            raise InputError("--profile goes with no --annotation; `segcast fit --profile` adds a picture to it")
        if self.every_frame and not self.marked:
            raise InputError(f"--every-frame needs --annotation{', --profile' * scene} or --library")
        kinds = (self.library or self.drawings).registry.kinds.values()
        if self.settings.at and self.every_frame and "landmark" not in kinds:
            raise InputError("--at needs a landmark to measure from: add a point to the annotation")
        if scene and not (self.marked or self.attended):
            raise InputError("scene mode needs --annotation or --profile, or --view to draw its references in")
        if self.address and source.pushed and source.label.rpartition(":")[2] in self.address.ports:
            raise InputError(f"publishing takes the ports {', '.join(self.address.ports)}; give {source.label} another")
        if self.filming and not self.out:
            raise InputError("recording needs --out")
        limits.check_references(len(self.references) + len(self.drawings.frames) if scene else 0)
        limits.check_count(len(self.drawings.registry.serials))
        if source.count and (last := max(self.drawings.frames, default=0)) >= source.count:
            source.frame_at(last)  # The count may be an estimate.
        if self.out and not self.reopens:
            check_empty(self.out)

    def fitted(self, first: Frame) -> "Plan":
        """With the drawings at the frame's size, and the user's spacing tied to how the source starts."""
        limits.check_crop(self.crop, size := first.size)
        drawings = self.drawings.resized(size, lambda mask: self._at_size(mask, size))
        if self.spacing:
            drawings = replace(drawings, calibration=Calibration(self.spacing, size, first.spacing))
        if self.settings.at and self.every_frame and not (drawings.calibration or first.spacing):
            log.warning("%s has no scale, so --at is in pixels", self.source.label)
        return replace(self, drawings=drawings)

    def _at_size(self, mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Only where another size has a plain meaning."""
        if self.drawings.cropped:
            mask = labels.padded(mask, size)
        elif self.crop and mask.shape == self.crop[:1:-1]:
            mask = labels.padded(np.pad(mask, ((self.crop[1], 0), (self.crop[0], 0))), size)
        elif mask.shape == self.source.stored_size:
            mask = cv2.resize(mask.view(np.uint8), size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        labels.check_fit(mask, size)
        return mask
