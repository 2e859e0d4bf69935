"""Scene mode's references, drawn while it runs, and learnt on a thread of their own."""

import logging
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from pathlib import Path

import numpy as np

from segcast import limits
from segcast.engine.profile import Profile
from segcast.errors import InputError
from segcast.formats.files import write_whole
from segcast.labels import LabelledPicture
from segcast.modes.scene.teaching import scene_of, taught
from segcast.project.drawings import Drawings
from segcast.stream.executor import background
from segcast.stream.history import CachedFrame
from segcast.stream.loop import Loop

log = logging.getLogger(__name__)


class Teacher:
    """Only the loop calls these methods."""

    def __init__(self, loop: Loop, base: Profile | None, out: Path | None) -> None:
        """`base` has learnt all but the drawn frames. What is learnt from those is saved in the folder `out`."""
        self._loop, self._session, self._base, self._out = loop, loop.session, base, out
        self._learnt: dict[int, tuple] = {}
        """By position, the drawings that the profile in use has learnt on top of the base, where that is known."""
        self._shown: dict[int, LabelledPicture] = {}
        """By position: each drawn frame, and its masks when the user first drew on it."""
        self._thread, self._percent = background("teaching"), 0
        self._learning: Future[Profile] | None = None

    @property
    def progress(self) -> tuple[int, int] | None:
        return (self._percent, 100) if self._learning else None

    def kept(self, cached: CachedFrame, drawings: Drawings) -> Drawings:
        """The drawings with a new one on this frame. A mask that the user leaves as the model had it is unlabelled."""
        if self._loop.waits:
            raise InputError("a run that waits for the model cannot be drawn on")
        position, before = cached.captured.position, self._loop.drawings.frames
        limits.check_references((len(self._base.references) if self._base else 0) + len(drawings.frames))
        if position not in before or position not in self._shown:
            self._shown[position] = LabelledPicture(cached.captured.frame.rgb, cached.result.labels)
        undrawn = list(drawings.registry.serials.keys() - drawings.on(position))
        return drawings.left_open(position, np.isin(self._shown[position].labels, undrawn))

    def start_from(self, base: Profile | None) -> None:
        self._base, self._learnt = base, {}

    def start(self) -> None:
        """If frames have only been added since the last time, only those are learnt."""
        drawings, base = self._loop.drawings, self._base
        lessons = {at: (drawn, drawings.registry.names) for at, drawn in drawings.frames.items()}
        if self._learnt and self._learnt != lessons and all(lessons.get(at) == old for at, old in self._learnt.items()):
            base = scene_of(self._session.models).profile
            drawings = replace(drawings, frames={at: drawings.frames[at] for at in lessons.keys() - self._learnt})
        if self._learning or not (drawn := drawings.references(self._picture)):
            raise InputError("learning has not finished yet" if self._learning else "draw the classes on a frame first")
        if base:
            base.check_learns()
        names = {label: drawings.registry.name(label) for label in drawings.registry.serials}
        self._percent, self._learnt = 0, lessons
        self._learning = self._thread.submit(self._learn, drawn, names, base)

    def tick(self) -> None:
        if self._learning and self._learning.done() and not self._loop.stop.is_set():
            learnt, self._learning = self._learning.result(), None
            self._session.use(learnt)
            self.search(afresh=True)
            if self._loop.review:
                self._loop.review.store.forget_masks()
            self._loop.republish()

    def search(self, afresh: bool = False) -> None:
        """Has the tracker look for the classes that have been learnt, and that the user has not removed."""
        profile, drawings, tracks = (
            scene_of(self._session.models).profile,
            self._loop.drawings,
            self._session.present.tracks,
        )
        classes = [label for label in (profile.ids if profile else ()) if label in drawings.registry.serials]
        if afresh or {*classes} != tracks.keys():
            self._loop.adopt(drawings, self._session.search_afresh(classes))

    def close(self) -> None:
        self._loop.stop.set()
        self._thread.shutdown()

    def _learn(self, references: list[LabelledPicture], names: dict[int, str], base: Profile | None) -> Profile:
        session = self._session
        profile = taught(session.models, references, names, self._report, session.crop, session.framing.size, base)
        try:
            if self._out:
                write_whole(self._out / "profile.safetensors", profile.to_bytes())
        except OSError as error:
            log.warning("The profile cannot be saved in %s: %s", self._out, error.strerror)
        return profile

    def _picture(self, position: int) -> np.ndarray:
        return (self._shown.get(position) or self._loop.feed.source.frame_at(position)).rgb

    def _report(self, share: float) -> None:
        if self._loop.stop.is_set():
            raise CancelledError
        self._percent = round(100 * share)
