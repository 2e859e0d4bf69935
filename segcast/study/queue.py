"""`segcast annotate` on a batch: its clips with the least sure first, each opened with its masks in its own folder."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from segcast import configs
from segcast.configs import Settings
from segcast.errors import InputError
from segcast.formats.saved_project import SavedProject
from segcast.project.drawings import Drawings
from segcast.stream.plan import Plan
from segcast.study import batch_folder
from segcast.study.annotating import Clips
from segcast.study.batch_folder import Made
from segcast.study.manifest import Clip
from segcast.study.summary import confidence_of, rows_by_object
from segcast.wire.address import Address
from segcast.wire.requests import Entry


class Queue(Clips):
    """Next goes to the next clip that is not approved, and after the last, back to any that the user jumped over."""

    def __init__(self, out: Path) -> None:
        self.out, self.listed = out, batch_folder.read_list(out)
        self.settings = configs.restored(self.listed.settings)
        if self.settings.mode != "track":
            raise InputError("scene mode's masks are not corrected one by one; see its report, and `segcast choose`")
        entries = {clip.name: self._entry(clip) for clip in self.listed.clips}
        clips = sorted(self.listed.clips, key=lambda clip: (entries[clip.name].approved, entries[clip.name].confidence))
        super().__init__(clips, [entries[clip.name] for clip in clips])
        self._passed: set[int] = set()

    def ahead(self) -> Iterable[int]:
        self._passed.add(self.at)
        return [at for at in (*super().ahead(), *range(self.at)) if at not in self._passed]

    def is_due(self, entry: Entry) -> bool:
        return not entry.approved

    def plan(self, settings: Settings, address: Address) -> Plan:
        clip, done, self.turned = self.clips[self.at], self._folder(self.clips[self.at]), False
        plan = batch_folder.plan_of(clip, settings, done)
        if done.exists() and (
            batch_folder.is_outdated(done, clip) or not batch_folder.is_made_with(done, clip, settings)
        ):
            raise InputError("it is not as when the batch was made; run the batch again")
        if saved := SavedProject.read(done):
            saved.check_is_of(plan.source.label, plan.source.fingerprint)
            plan = plan.going_on_from(saved)
        return replace(plan, every_frame=False, address=address, attended=True, playlist=self, checking=True)

    def opened(self, at: int, drawings: Drawings) -> None:
        """A folder that the batch did not make gets its notes now, so that the batch knows it even after a crash."""
        if not (done := self._folder(self.clips[at])).joinpath("made.json").exists():
            made = Made(batch_folder.hash_of(drawings)) if (done / "inputs.json").exists() else batch_folder.UNMARKED
            batch_folder.note(done, self.clips[at], self.settings, made)

    def closed(self, at: int) -> str:
        done = self._folder(self.clips[at])
        used = batch_folder.drawings_in(done).approved or batch_folder.is_corrected(done) or any(done.glob("*.mkv"))
        if batch_folder.made_of(done) == batch_folder.UNMARKED and not used:
            shutil.rmtree(done)
        self.entries[at] = self._entry(self.clips[at])
        return "Approved" if self.entries[at].approved else "Not approved"

    @property
    def corrected(self) -> list[str]:
        return [clip.name for clip in self.clips if batch_folder.is_corrected(self._folder(clip))]

    def _folder(self, clip: Clip) -> Path:
        return self.out / "clips" / clip.name

    def _entry(self, clip: Clip) -> Entry:
        drawings = batch_folder.drawings_in(done := self._folder(clip))
        drawn = sum(any(one.score is None for one in drawings.on(at).values()) for at in drawings.frames)
        objects = rows_by_object(done).values() if (done / "measurements.csv").exists() else ()
        missing = bool((made := batch_folder.made_of(done)) and made.missing)
        confidence = 0 if missing else min(map(confidence_of, objects), default=0)
        return Entry(clip.name, drawn, approved=drawings.approved, confidence=confidence)
