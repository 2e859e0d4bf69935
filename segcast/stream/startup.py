"""Gives a follower all that a plan knows before the first frame."""

import ctypes
import platform
from dataclasses import replace

from segcast import labels
from segcast.engine.fitting import Progress
from segcast.engine.profile import Profile
from segcast.follower import Follower
from segcast.labels import LabelledPicture
from segcast.marking.drawings import Drawings
from segcast.modes.loading import Models
from segcast.modes.scene.fitting import check_references
from segcast.modes.scene.teaching import taught
from segcast.stream.backward import Backward
from segcast.stream.plan import Plan
from segcast.stream.sources import Frame
from segcast.tracking.picture import Picture


def prepare(
    models: Models, plan: Plan, profile: Profile | None, first: Frame, progress: Progress
) -> tuple[Follower, Drawings, Backward | None]:
    """In scene mode, drawings teach the classes, and do not fix their frames."""
    follower, drawings = Follower(models, plan.crop), plan.drawings
    follower.advance(picture := Picture(first.rgb), 0)
    if plan.settings.mode == "scene":
        check_references(len(drawings.frames))
        drawn = [LabelledPicture(plan.source.frame_at(at).rgb, drawings.image(at)) for at in drawings.frames]
        references = [*plan.references, *drawn]
        profile = profile or taught(models, references, drawings.roster.names, progress, plan.crop, picture.size)
        drawings = replace(drawings, roster=follower.use(profile), frames={})
    else:
        for position in drawings.frames if plan.crop else ():
            follower.framing.cut_masks(drawings.masks(position))
        follower.annotate(drawings.masks(plan.source.start + first.skipped), picture, drawings.roster)
        for rgb, image in plan.references:
            follower.annotate(labels.masks(image), Picture(rgb), drawings.roster)
    backward = Backward(Follower(models, plan.crop), drawings, plan.source) if plan.waits else None
    if not plan.waits:
        follower.settle(fit=False)
    if platform.libc_ver()[0] == "glibc":  # It would keep all that loading and fitting have freed.
        ctypes.CDLL(None).malloc_trim(0)
    return follower, drawings, backward
