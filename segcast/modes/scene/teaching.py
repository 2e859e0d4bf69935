"""Gives scene mode its classes, from labelled pictures or from a saved profile."""

from collections.abc import Hashable, Mapping, Sequence

from segcast import labels
from segcast.engine.fitting import Progress
from segcast.engine.profile import Profile
from segcast.errors import InputError
from segcast.labels import LabelledPicture
from segcast.modes.loading import Models
from segcast.modes.scene import fitting
from segcast.modes.scene.model import SceneModel
from segcast.tracking.framing import Crop, Framing
from segcast.tracking.picture import Picture

_last: dict[Hashable, Profile] = {}


def scene_of(models: Models) -> SceneModel:
    if not isinstance(models.model, SceneModel):
        raise InputError("profiles and several references belong to scene mode; use the `surgery` preset")
    return models.model


def taught(
    models: Models,
    references: Sequence[LabelledPicture],
    names: Mapping[int, str],
    progress: Progress,
    crop: Crop | None = None,
    size: tuple[int, int] | None = None,
    base: Profile | None = None,
) -> Profile:
    """The references add to any `base`. One of another size than the feed's `size` is taken to be cropped already."""
    cropped = []
    for rgb, image in references:
        rgb, image = Picture.of(rgb).rgb, labels.validate_labels(image)
        labels.check_fit(image, rgb.shape)
        part = Framing.of(image.shape, crop if size in (None, image.shape) else None).window.slices
        cropped.append(LabelledPicture(rgb[part], labels.validate_labels(image[part])))
    scene = scene_of(models)
    if base:
        scene.check(base)
    return fitting.teach(scene, cropped, names, progress, base and base.to(scene.sam.device))


def taught_once(
    models: Models, key: Hashable, references: Sequence[LabelledPicture], names: Mapping[int, str], progress: Progress
) -> Profile:
    """The last profile is kept under its `key`, so that a batch learns a library once for all its clips."""
    if (key, models.settings) not in _last:
        _last.clear()
        _last[key, models.settings] = taught(models, references, names, progress)
    return _last[key, models.settings]
