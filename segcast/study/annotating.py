"""`segcast annotate`: a folder's clips, each with its drawings and its tracked masks beside it."""

import logging
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import msgspec

from segcast.configs import Settings
from segcast.errors import InputError
from segcast.formats import coco
from segcast.formats.annotations import read_document
from segcast.formats.saved_project import SavedProject
from segcast.project.drawings import Drawings
from segcast.project.library import Library
from segcast.stream.plan import Plan
from segcast.stream.sources import open_source
from segcast.study.locating import drawings_for
from segcast.study.manifest import Clip, drawings_file, project_folder
from segcast.wire.address import Address
from segcast.wire.requests import Entry

log = logging.getLogger(__name__)


class Clips(ABC):
    """A playlist. Next goes to the next clip that is due."""

    def __init__(self, clips: list[Clip], entries: list[Entry]) -> None:
        self.clips, self.entries = clips, entries
        self.at = next((at for at, entry in enumerate(entries) if self.is_due(entry)), 0)
        self.turned = True
        """Whether `at` is a clip that has yet to be opened."""
        self._picked = False

    @abstractmethod
    def is_due(self, entry: Entry) -> bool: ...

    @abstractmethod
    def plan(self, settings: Settings, address: Address) -> Plan:
        """For the clip that has been turned to."""

    @abstractmethod
    def opened(self, at: int, drawings: Drawings) -> None: ...

    @abstractmethod
    def closed(self, at: int) -> str:
        """Tidies up after a clip, and says how it was left."""

    def ahead(self) -> Iterable[int]:
        """The user goes on with Next. These are the clips that it may lead to, in order."""
        return range(self.at + 1, len(self.clips))

    def turn_to(self, clip: int | None) -> None:
        if clip is not None and clip >= len(self.clips):
            raise InputError(f"there are only {len(self.clips)} clips")
        ahead = self.ahead() if clip is None else ()
        chosen = next((at for at in ahead if not self.entries[at].problem and self.is_due(self.entries[at])), clip)
        self.at, self.turned = self.at if chosen is None else chosen, chosen is not None
        self._picked = clip is not None

    def refuse(self, cause: str, back_to: int | None) -> None:
        """The clip cannot be opened. If the user picked it, or no other is left, they stay where they were."""
        known, picked = self.entries[self.at], self._picked
        self.entries[self.at] = msgspec.structs.replace(known, problem=cause)
        self.turn_to(None)
        if back_to is None and not self.turned:  # Nothing has been opened yet, and every other clip is marked.
            back_to = next((at for at, entry in enumerate(self.entries) if not entry.problem), None)
        if (picked or not self.turned) and back_to is not None:
            self.turn_to(back_to)


class Folder(Clips):
    """A clip is due if it has no drawing or, after one that was opened again, in any case."""

    def __init__(self, clips: list[Clip], library: Callable[[], Library] | None = None) -> None:
        """`library` gives the library as it stands, with the clips that have been checked so far."""
        self._library, self._revisiting, self._disk = library, False, ThreadPoolExecutor(1, "drawings")
        super().__init__(clips, [_entry(clip) for clip in clips])

    def is_due(self, entry: Entry) -> bool:
        return self._revisiting or (entry.frames == 0 and not entry.approved)

    def opened(self, at: int, drawings: Drawings) -> None:
        if self._library and not drawings.frames:
            log.info("  Nothing of the library was found")

    def closed(self, at: int) -> str:
        clip, entry = self.clips[at], self.entries[at]
        if not (entry.frames or any((work := project_folder(clip.source)).glob("*.mkv"))):
            shutil.rmtree(work)
        if entry.frames and (file := drawings_file(clip.source)).exists():
            self.clips[at] = replace(clip, annotation=file, frame="")
        return f"Drawn frames: {entry.frames}, in {entry.file}" if entry.file else "Nothing is drawn"

    def plan(self, settings: Settings, address: Address) -> Plan:
        at, self.turned = self.at, False
        clip, source = self.clips[at], open_source(str(self.clips[at].source))
        file = drawings_file(clip.source)
        if coco.is_segcasts(file):
            drawings = coco.read_saved(file)
        else:
            drawings = (
                drawings_for(clip.annotation, source) if clip.annotation and clip.annotation.exists() else Drawings()
            )
        if saved := SavedProject.read(out := project_folder(clip.source)):
            saved.check_is_of(source.label, source.fingerprint)
            drawings = replace(drawings, registry=saved.drawings.registry.back_to(drawings.registry))
        self._revisiting = bool(drawings.frames)
        self.entries[at] = Entry(clip.name, len(drawings.frames), self.entries[at].file, approved=drawings.approved)

        def write(edited: Drawings) -> None:
            try:
                if file.exists() and not coco.is_segcasts(file):
                    shutil.copy2(file, file.with_suffix(".original.json"))
                coco.write_drawings(file, edited, always=clip.annotation not in (None, file))
            except OSError as error:
                raise InputError(f"cannot save {file}: {error.strerror}. Nothing was changed") from None
            name = file.name if file.exists() else None
            self.entries[at] = Entry(clip.name, len(edited.frames), name, approved=edited.approved)

        return Plan(
            source,
            settings,
            drawings,
            address=address,
            attended=True,
            out=out,
            saved=saved,
            save=lambda edited: self._disk.submit(write, edited),
            playlist=self,
            library=self._library() if self._library and not drawings.frames else None,
        )


def _entry(clip: Clip) -> Entry:
    """Another tool's annotation is not read until its clip is opened."""
    if not clip.annotation:
        return Entry(clip.name, 0)
    try:
        saved = read_document(clip.annotation) if coco.is_segcasts(clip.annotation) else None
    except InputError as error:
        return Entry(clip.name, None, clip.annotation.name, str(error))
    return Entry(
        clip.name, len(saved.frames) if saved else None, clip.annotation.name, approved=bool(saved and saved.approved)
    )


def check_writable(folder: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot save annotations in {folder}: {error.strerror}") from None
