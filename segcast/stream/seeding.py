"""Which drawings the real-time loop's tracker starts from."""

from collections.abc import Collection

from segcast.errors import InputError
from segcast.project.drawings import Drawing, Drawings
from segcast.project.session import Changes, TrackingSession, drawing
from segcast.stream.sources import Source
from segcast.tracking.picture import Picture
from segcast.tracking.track import Keyframe
from segcast.tracking.tracker import NewFrame

LIVE_PICTURES = 12
"""A live source cannot be read again, so this many of its last drawn frames are kept, for when a drawing is deleted."""


class Seeding:
    def __init__(self, source: Source, session: TrackingSession) -> None:
        self._source, self._session = source, session
        self.references: Changes = []
        """The edits for the objects that were drawn on other pictures than the source's."""
        self.followed: dict[int, Drawing] = {}
        """The drawing that each id was last given."""
        self._pictures: dict[int, Picture] = {}

    def on_frame(self, drawings: Drawings, position: int, frame: NewFrame) -> Changes:
        """A frame's own drawings. After a file's seek or loop, each other object goes on from its drawing before."""
        here, changes = drawings.on(position), []
        for label in drawings.registry.serials.keys() - here.keys() if frame.cut and not self._source.live else ():
            at = self._nearest(drawings, label, position)
            if at is not None and self.followed.get(label) != drawings.on(at)[label]:
                changes += self.afresh(drawings, label, position)
        return changes + self.drawn(drawings, position, frame.picture, here)

    def drawn(self, drawings: Drawings, position: int, picture: Picture, labels: Collection[int]) -> Changes:
        """The edits for these objects' drawings on a frame, and for any that encloses one of them there."""
        if not labels:
            return []
        if self._source.live:
            self._pictures = dict([*self._pictures.items(), (position, picture)][-LIVE_PICTURES:])
        here = drawings.on(position)
        self.followed |= {label: here[label] for label in labels}
        # That a model had lost an object, as an imported mask may say, is no reason to stop following it.
        masks = {label: found.mask.decode() for label, found in here.items() if found.not_here or found.mask.area()}
        edits = drawing(masks, picture, drawings.registry, {label: found.score for label, found in here.items()})
        return [(at, e) for at, e in edits if at in labels or (isinstance(e, Keyframe) and e.encloses & {*labels})]

    def afresh(self, drawings: Drawings, label: int, position: int) -> Changes:
        """Forgets an object's track, and starts it again from its nearest drawing, or else from its reference."""
        if (at := self._nearest(drawings, label, position)) is None:
            return [(label, None), *((other, edit) for other, edit in self.references if other == label)]
        if self._source.live and at not in self._pictures:
            raise InputError("the drawing before that one is too old to go back to; draw the object again instead")
        picture = self._pictures.get(at) or Picture(self._source.frame_at(at).rgb)
        return [(label, None), *self.drawn(drawings, at, picture, [label])]

    def _nearest(self, drawings: Drawings, label: int, position: int) -> int | None:
        """The last drawing up to this position. If there is none, an object that is followed keeps to its first."""
        drawn = (at for at in drawings.positions(label) if at <= position)
        later = drawings.positions(label) if label in self._session.present.tracks else []
        return next((at for at in (*[*drawn][::-1], *later) if drawings.on(at)[label].mask.area()), None)
