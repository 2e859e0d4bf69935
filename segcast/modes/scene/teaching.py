"""Gives scene mode its classes, from labelled pictures or from a saved profile."""

from collections.abc import Mapping, Sequence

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
) -> Profile:
    """If the feed's `size` is known, a picture of another size is taken to be cropped already."""
    cropped = []
    for rgb, image in references:
        rgb, image = Picture.of(rgb).rgb, labels.validate_labels(image)
        labels.check_fit(image, rgb.shape)
        part = Framing.of(image.shape, crop if size in (None, image.shape) else None).window.slices
        cropped.append(LabelledPicture(rgb[part], labels.validate_labels(image[part])))
    return fitting.teach(scene_of(models), cropped, names, progress)
