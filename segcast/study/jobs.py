"""Runs one clip of a batch. It is written under a scratch name and renamed when whole."""

import threading
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from segcast.configs import Settings
from segcast.errors import InputError
from segcast.formats.files import fingerprint
from segcast.formats.saved_project import SavedProject
from segcast.project.library import Library
from segcast.stream.plan import Plan
from segcast.stream.startup import open_run
from segcast.study import batch_folder
from segcast.study.batch_folder import Made
from segcast.study.figures import draw_figures
from segcast.study.library import library_of
from segcast.study.manifest import Clip

if TYPE_CHECKING:
    from segcast.modes.loading import Models

NO_OBJECT = "nothing is marked in it"

Outcome = tuple[Clip, str | None]
"""A clip, and why it was skipped if it was."""


@dataclass(frozen=True)
class Job:
    """What all the clips of a batch share."""

    settings: Settings
    out: Path
    record: bool = False
    library: Library | None = None
    profile: Path | None = None
    """These two mark the clips that have no annotation or reference."""
    names: Mapping[int, str] = field(default_factory=dict)
    """For the values of the references' annotations."""

    def library_for(self, clip: Clip) -> Library | None:
        if not clip.reference:
            return None if clip.annotation else self.library
        if not clip.annotation:
            raise InputError(f"its reference {clip.reference.name} needs an annotation")
        return library_of(clip.reference, clip.annotation, self.names, self.settings.mode == "scene")

    def teacher_of(self, clip: Clip) -> int | None:
        """A hash of what marks this clip, if it has no annotation of its own."""
        if library := self.library_for(clip):
            return library.fingerprint
        return None if clip.annotation else self._profile_hash

    @cached_property
    def _profile_hash(self) -> int | None:
        return int(fingerprint(self.profile, Path.is_file)[:12], 16) if self.profile else None


def run_clip(clip: Clip, job: Job, cores: int, stopping: threading.Event | None = None) -> str | None:
    """Returns why the clip is bad, if it is. A fault that would hit every clip, such as a full disk, is raised."""
    models, done = models_for(job.settings, cores), job.out / "clips" / clip.name
    scratch = job.out / ".unfinished" / uuid.uuid4().hex
    try:
        corrected = batch_folder.is_corrected(done)
        plan = batch_folder.plan_of(clip, job.settings, scratch)
        plan = _as_corrected(plan, done) if corrected else _marked(plan, clip, job)
        filmed = job.record or (corrected and (done / "overlay.mkv").exists())
        with open_run(replace(plan, filming=frozenset({"overlay"} if filmed else ())), models) as loop:
            loop.on_tick.append(lambda: loop.stop.set() if stopping and stopping.is_set() else None)
            loop.run()
        if not loop.finished:
            return "the batch was stopped"
    except OSError:
        raise
    except Exception as error:  # One odd file among thousands must not end the batch.
        return str(error) if isinstance(error, InputError) else repr(error)
    drawings = batch_folder.drawings_in(scratch)
    missing = [*plan.library.missing_from(drawings.registry).values()] if plan.library else []
    made = Made(batch_folder.hash_of(drawings), None if corrected else job.teacher_of(clip), missing, corrected)
    batch_folder.note(scratch, clip, job.settings, made)
    draw_figures(scratch, clip, job.settings)
    if corrected and done.exists():
        batch_folder.set_aside(done)
    if not done.exists():  # A cluster may run a clip twice, when it loses a node just as that finishes.
        scratch.rename(done)
    return None


def _marked(plan: Plan, clip: Clip, job: Job) -> Plan:
    if clip.is_annotated:
        return replace(plan, saved=batch_folder.tracked_beside(clip, plan) if job.settings.mode == "track" else None)
    if library := job.library_for(clip):
        return replace(plan, library=library)
    if not job.profile:
        raise InputError("it has no annotation")
    return replace(plan, profile=job.profile)


def _as_corrected(plan: Plan, done: Path) -> Plan:
    """The masks that the viewer has already tracked from the corrections are kept."""
    if not ((saved := SavedProject.read(done)) and any(map(saved.drawings.on, saved.drawings.frames))):
        raise InputError(NO_OBJECT)
    return plan.going_on_from(saved)


@lru_cache(maxsize=1)
def models_for(settings: Settings, cores: int | None) -> "Models":
    from segcast.stream.executor import load_models

    return load_models(settings, None, cores)
