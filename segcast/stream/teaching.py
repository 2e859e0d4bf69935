"""Scene mode's references, drawn while it runs, and learnt on a thread of their own."""

from collections.abc import Sequence
from concurrent.futures import CancelledError, Future

import numpy as np

from segcast import limits
from segcast.engine.profile import Profile
from segcast.errors import InputError
from segcast.labels import LabelledPicture
from segcast.modes.scene.teaching import scene_of, taught
from segcast.project.drawings import Drawings
from segcast.stream.executor import background
from segcast.stream.history import CachedFrame
from segcast.stream.loop import Loop


class Teacher:
    """Only the loop calls these methods."""

    def __init__(self, loop: Loop, given: Sequence[LabelledPicture] | None) -> None:
        """`given` holds the references that the run started with, or None if it can have no more."""
        self._loop, self._session, self.given = loop, loop.session, given
        self._shown: dict[int, LabelledPicture] = {}
        """By position: each drawn frame, and its masks when the user first drew on it."""
        self._thread, self._percent = background("teaching"), 0
        self._learning: Future[Profile] | None = None

    @property
    def progress(self) -> tuple[int, int] | None:
        return (self._percent, 100) if self._learning else None

    def kept(self, cached: CachedFrame, drawings: Drawings) -> Drawings:
        """The drawings with a new one on this frame. A mask that the user leaves as the model had it is unlabelled."""
        if self.given is None:
            raise InputError("a run that started from a profile, or that waits for the model, cannot be drawn on")
        position, before = cached.captured.position, self._loop.drawings.frames
        limits.check_references(len(self.given) + len(drawings.frames))
        if position not in before or position not in self._shown:
            self._shown[position] = LabelledPicture(cached.captured.frame.rgb, cached.result.labels)
        undrawn = list(drawings.registry.serials.keys() - drawings.on(position))
        return drawings.left_open(position, np.isin(self._shown[position].labels, undrawn))

    def start(self) -> None:
        drawings, session = self._loop.drawings, self._session
        if self._learning or not (drawn := drawings.references(self._picture)):
            raise InputError("learning has not finished yet" if self._learning else "draw the classes on a frame first")
        self._percent, names = 0, {label: drawings.registry.name(label) for label in drawings.registry.serials}
        references = [*(self.given or ()), *drawn]
        self._learning = self._thread.submit(
            taught, session.models, references, names, self._report, session.crop, session.framing.size
        )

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

    def _picture(self, position: int) -> np.ndarray:
        return (self._shown.get(position) or self._loop.feed.source.frame_at(position)).rgb

    def _report(self, share: float) -> None:
        if self._loop.stop.is_set():
            raise CancelledError
        self._percent = round(100 * share)
