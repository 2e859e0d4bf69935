"""segcast as a library: frames in, results out."""

import dataclasses
import math
import numbers
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import psutil
import torch

from segcast import configs, labels, limits
from segcast.engine import weights
from segcast.engine.backends import load_engines
from segcast.engine.fitting import Progress
from segcast.engine.profile import Profile
from segcast.errors import InputError
from segcast.measures import objects_of
from segcast.modes import caliper
from segcast.modes.caliper import Caliper
from segcast.modes.clicks import Annotation, Canvas
from segcast.modes.scene.fitting import LabelledPicture, teach
from segcast.modes.scene.model import SceneModel
from segcast.modes.track.model import TrackModel
from segcast.modes.track.oralsam import OralSamModel
from segcast.prompters import flow
from segcast.tracking.confidence import confidence
from segcast.tracking.framing import Framing
from segcast.tracking.picture import Picture
from segcast.tracking.state import Model
from segcast.tracking.student import Student
from segcast.tracking.tracker import Tracker
from segcast.wire import FeedState, Reading, Result, Spacing
from segcast.wire.marks import Point


def cores() -> int:
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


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
        self.sam, network = load_engines(self.settings, threads or cores())
        self.student = Student(network, self.sam.device)
        self.model: Model
        if self.settings.mode == "scene":
            self.model = SceneModel(self.sam, self.student, self.settings.scene)
        else:
            self.model = (OralSamModel if self.settings.track.method == "oralsam" else TrackModel)(
                self.sam, self.student, self.settings
            )
        self.spacing: Spacing | None = None
        """Set this to measure in millimetres."""
        self.crop: tuple[int, int, int, int] | None = None
        """Set this to left, top, width and height to look at that part of each frame alone."""
        self.reset()

    def reset(self) -> None:
        """Forgets all objects and starts a new run, with the model still loaded."""
        self.tracker = Tracker(self.student, self.settings.track)
        self.names: dict[int, str] = {}
        self.run = uuid.uuid4().hex[:12]
        self._references: list[LabelledPicture] = []
        self._calipers: dict[int, Caliper] = {}
        self._framing: Framing | None = None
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
        if not isinstance(seconds, numbers.Real) or not 0 < seconds < math.inf:
            raise InputError(f"the time since the frame before must be a number of seconds above 0, not {seconds!r}")
        if not isinstance(self.spacing, Spacing | None):
            raise InputError(f"the spacing is {self.spacing!r}, and should look like Spacing(0.3, 0.3)")
        picture = picture_of(rgb, self._clock_s + seconds)
        marked = picture if reference is None else picture_of(reference)
        masks, names = ({}, {}) if annotation is None else self.masks_of(annotation, Canvas(self.sam, marked))
        if masks and self.settings.mode == "scene":
            image = labels.normalised(annotation) if isinstance(annotation, np.ndarray) else labels.image_of(masks)
            self.teach([*self._references, (marked.rgb, image)], self.names | names)
        self._clock_s = picture.clock_s
        self.advance(picture, self.tracker.frame + 1)
        if masks and self.settings.mode == "track":
            self.annotate(masks, marked, names)
        self.settle()
        return self.result(time.time())

    def teach(
        self, references: Sequence[LabelledPicture], names: Mapping[int, str] = {}, progress: Progress = lambda _: None
    ) -> Profile:
        """Scene mode: learns the classes of labelled pictures, given as pairs of a picture and its label image."""
        checked = [(picture_of(rgb).rgb, labels.normalised(image)) for rgb, image in references]
        for rgb, image in checked:
            labels.check_fit(image, rgb.shape)
        framings = [self._framing or Framing.of(image.shape, self.crop) for _, image in checked]
        windows = [
            own.window.slices if own.size == image.shape else ...
            for own, (_, image) in zip(framings, checked, strict=True)
        ]
        cropped = [
            (rgb[part], labels.normalised(image[part])) for (rgb, image), part in zip(checked, windows, strict=True)
        ]
        self.use(profile := teach(self._scene(), cropped, names, progress))
        self._references = checked
        return profile

    def use(self, profile: Profile | str | Path) -> None:
        """Scene mode: starts from a profile, or from the file that `segcast fit` saved."""
        profile = profile if isinstance(profile, Profile) else Profile.load(Path(profile))
        self._scene().use(profile)
        self.names = dict(profile.header.names)
        self.tracker.expect(profile.ids)

    def _scene(self) -> SceneModel:
        if not isinstance(self.model, SceneModel):
            raise InputError("profiles and several references belong to scene mode; use the `surgery` preset")
        return self.model

    def advance(self, picture: Picture, frame: int, cut: bool = False) -> None:
        """The fast lane's step. After a `cut`, the objects are looked for afresh."""
        if self._framing and self._framing.size != picture.size:
            self.spacing, self._calipers = None, {}
        self._framing = Framing.of(picture.size, self.crop)
        self.tracker.advance(self._framing.cut(picture), frame, cut)
        self._calipers_before, self._calipers = self._calipers, _moved(self._calipers, self.tracker)

    def settle(self, fit: bool = True) -> None:
        """The slow lanes' step, done here and now."""
        tracker = self.tracker
        if tracker.wants_look:
            tracker.look()
        if self.answer_due:
            tracker.merge(self.model.infer(tracker.job()))
        if fit and (unfitted := tracker.unfitted()):
            tracker.adopt(self.model.fit(unfitted, lambda _: None))

    @property
    def answer_due(self) -> bool:
        """In a run on every frame: whether this is one of the frames that SAM sees."""
        tracker = self.tracker
        return tracker.wants_answer and (
            tracker.edited or tracker.frame - (tracker.model_frame or 0) >= self.settings.model.every
        )

    def describe(self) -> dict[str, Any]:
        return {
            "spacing": msgspec.to_builtins(self.spacing),
            "crop": self.crop,
            "settings": msgspec.to_builtins(self.settings),
            "backend": self.sam.backend,
            "weights": [weights.describe(name) for name in self.settings.models],
        }

    def masks_of(self, annotation: Annotation, canvas: Canvas) -> tuple[dict[int, np.ndarray | None], dict[int, str]]:
        """Each named object's mask, or None to remove it, and any new names. It may run SAM, and changes nothing."""
        masks, names = canvas.read(annotation)
        for label in (label for label, mask in masks.items() if mask is None):
            self.check_known(label)
        limits.check_count(
            sum(mask is not None for mask in (dict.fromkeys(self.tracker.tracks, True) | masks).values())
        )
        return masks, names

    def annotate(self, masks: dict[int, np.ndarray | None], picture: Picture | None, names: Mapping[int, str]) -> None:
        """Applies what `masks_of` returned, for masks that were drawn on `picture`."""
        framing = self._framed()
        cut = {label: None if mask is None else framing.cut_mask(label, mask) for label, mask in masks.items()}
        self.tracker.annotate(cut, framing.cut(picture) if picture else self.tracker.picture)
        self.names = {label: name for label, name in {**self.names, **names}.items() if label in self.tracker.tracks}
        self._calipers = {label: own for label, own in self._calipers.items() if label in self.tracker.tracks}

    def place_caliper(
        self, picture: Picture, image: np.ndarray, start: Point, end: Point
    ) -> tuple[int, Reading | None]:
        """Lays a caliper across an object of a picture's label image. Returns the object, and the reading there."""
        framing, ends = self._framed(), np.array([start, end], float)
        labels.check_fit(image, framing.size, "that frame")
        self.check_known(label := caliper.object_under(image, ends))
        mask = framing.cut_mask(label, image == label)
        own, edges = Caliper(ends - framing.corner).centred(mask)
        motion = flow.estimate(framing.cut(picture).grey, self.tracker.picture.grey, mask.view(np.uint8))
        followed = motion.evidence(1).recognised
        self._calipers[label] = (
            own.moved(motion.warp, mask.shape) if followed else dataclasses.replace(own, adrift=True)
        )
        return label, None if edges is None else caliper.reading(edges + framing.corner, self.spacing)

    def named(self) -> dict[int, str]:
        return {label: self.names.get(label, f"object {label}") for label in self.tracker.tracks}

    def _framed(self) -> Framing:
        assert self._framing is not None
        return self._framing

    def check_known(self, label: int) -> None:
        if label not in self.tracker.tracks:
            raise InputError(f"there is no object {label}; the objects are {list(self.tracker.tracks)}")

    def result(
        self,
        captured_at: float,
        source_time: float | None = None,
        feed: FeedState = "live",
        tracker: Tracker | None = None,
    ) -> Result:
        """The present state of every object, or their state in a copy of the tracker."""
        tracker, framing = tracker or self.tracker, self._framed()
        cropped = tracker.labels()
        image, readings = framing.placed(cropped), {}
        calipers = self._calipers if tracker is self.tracker else _moved(self._calipers_before, tracker)
        for label, own in calipers.items():
            calipers[label], edges = own.centred(cropped == label)
            readings[label] = None if edges is None else caliper.reading(edges + framing.corner, self.spacing)
        objects = objects_of(
            image, self.named(), {label: confidence(track) for label, track in tracker.tracks.items()}, self.spacing
        )
        result = Result(
            run=self.run,
            frame=tracker.frame,
            size=framing.size,
            source_time=source_time,
            captured_at=captured_at,
            feed=feed,
            model_frame=tracker.model_frame,
            objects=tuple(msgspec.structs.replace(own, caliper=readings.get(own.id)) for own in objects),
            spacing=self.spacing,
        )
        result.labels = image
        return result


def _moved(calipers: dict[int, Caliper], tracker: Tracker) -> dict[int, Caliper]:
    warp, size = tracker.warp, tracker.picture.size
    return {label: line if warp is None else line.moved(warp, size) for label, line in calipers.items()}


def picture_of(image: np.ndarray, clock_s: float = 0) -> Picture:
    """A checked copy, since callers reuse their buffers."""
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.shape[2:] not in ((), (3,)) or image.ndim < 2:
        raise InputError(f"a frame is (H, W, 3) or (H, W) uint8, not {image.shape} {image.dtype}")
    limits.check_size(image.shape[0], image.shape[1])
    return Picture(np.array(image, order="C") if image.ndim == 3 else np.dstack([image] * 3), clock_s)
