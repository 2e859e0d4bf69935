"""What can be done to one object's track from outside: draw it, reject it, put it back, or look for it afresh."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segcast.pixels import whole
from segcast.prompters import flow
from segcast.prompters.geometry import is_nested, resize
from segcast.tracking import landmarks
from segcast.tracking.framing import Framing
from segcast.tracking.keyframes import is_other_phase
from segcast.tracking.motion import move
from segcast.tracking.picture import Picture
from segcast.tracking.student import Student
from segcast.tracking.template_bank import TemplateBank
from segcast.tracking.track import Evidence, Keyframe, Track
from segcast.wire import Kind


class Resume(NamedTuple):
    """A stored mask of the present frame, to go on from. It is no drawing, and teaches nothing."""

    mask: np.ndarray


class Restore(NamedTuple):
    """A track as it was on a picture."""

    track: Track
    picture: Picture | None


Edit = Keyframe | Resume | Restore | None
"""None removes the object."""


def keyframes_of(
    picture: Picture,
    masks: Mapping[int, np.ndarray],
    kinds: Mapping[int, Kind],
    scores: Mapping[int, float | None] = {},
) -> dict[int, Keyframe]:
    """Tracked objects compete for pixels, so an area that is drawn inside another is cut out of that one."""
    areas, keyframes = [label for label in masks if kinds[label] == "area"], {}
    for label, mask in masks.items():
        inner = frozenset(other for other in areas if other != label and is_nested(masks[other], mask))
        if inner and (rest := mask & ~np.any([masks[other] for other in inner], 0)).any():
            keyframes[label] = Keyframe(picture, rest, kinds[label], inner)
        else:
            keyframes[label] = Keyframe(picture, mask, kinds[label])
    return {label: replace(keyframe, score=scores.get(label) or 1.0) for label, keyframe in keyframes.items()}


def apply(edit: Edit, track: Track | None, picture: Picture, student: Student, most_keyframes: int) -> Track | None:
    """The track on the present picture after an edit. It is the same object if the edit changes nothing."""
    match edit:
        case Keyframe() if edit.mask.any():
            return _draw(edit, track or Track(), picture, most_keyframes)
        case Keyframe():
            return track and _reject(track, picture, student)
        case Resume(mask):
            return _place(track, Keyframe(picture, mask, track.kind).sdf) if track and mask.any() else track
        case Restore(earlier, then) if then is picture:
            return earlier
        case Restore(earlier, _) if track and track.rejected is None and earlier.rejected is not None:
            return _reject(track, picture, student)
        case Restore(earlier, _) if earlier.kind == "landmark":
            return relocate(earlier, picture)
        case Restore(earlier, _) if track and track.rejected is not earlier.rejected and track.distractor is not None:
            return _place(earlier, track.distractor)  # Flow has followed what Not here rejected.
        case Restore(earlier, _):
            return relocate(earlier, picture)
    return None


def relocate(track: Track, picture: Picture) -> Track:
    """After a cut: the object is where flow recognises its drawing, and is else lost until the model finds it."""
    if not track.keyframes:
        return Track(revision=track.revision)
    if (fitted := _resize(track.keyframe, picture)) is not track.keyframe:
        track = Track((fitted,), revision=track.revision)
    track, keyframe = replace(track, distractor=None, drawn_on=None), track.keyframe
    if track.kind == "landmark":
        return landmarks.relocated(track, picture)
    motion = flow.estimate(keyframe.picture.grey, picture.grey, keyframe.mask.view(np.uint8))
    if (evidence := motion.evidence(1)).recognised and track.rejected is None:
        return _place(track, move(keyframe.sdf, motion.warp), evidence.error_px)
    return track.restarted(None)


def _draw(keyframe: Keyframe, track: Track, picture: Picture, most_keyframes: int) -> Track:
    """A new drawing replaces all that was learnt. One that a looping file has come back to does not."""
    here = keyframe.picture.shows_same(picture, [keyframe.sdf])
    known = [
        old
        for old in track.keyframes
        if here and old.picture.shows_same(picture) and np.array_equal(old.mask, keyframe.mask)
    ]
    if known and track.sdf is known[0].sdf and track.drawn_on is picture:
        return track
    if known:
        track = replace(track, keyframes=(known[0], *(old for old in track.keyframes if old is not known[0])))
    else:
        keyframe = replace(keyframe, picture=picture) if here else _resize(keyframe, picture)
        earlier = (old for old in track.keyframes[: max(0, most_keyframes - 1)] if is_other_phase(old, keyframe))
        track = Track((keyframe, *earlier))
    if not here:
        return relocate(track, picture)
    line = None if track.kind == "area" else track.keyframe.line
    return replace(_place(track, track.keyframe.sdf), drawn_on=picture, line=line, rejected=None)


def _reject(track: Track, picture: Picture, student: Student) -> Track:
    """Not here: what was being followed is not the object. All that was learnt from it is forgotten."""
    if track.sdf is None or not track.keyframes:
        return replace(track.restarted(None), drawn_on=picture)
    templates = TemplateBank.of(student.features(track.keyframe.picture), track.keyframe.sdf)
    look = templates.template(student.features(picture), track.sdf).prototype
    return Track(track.keyframes, distractor=track.sdf, rejected=look, drawn_on=picture)


def _place(track: Track, sdf: np.ndarray | None, error_px: float = 0) -> Track:
    placed = replace(track.restarted(sdf, error_px), evidence=Evidence(), score=1.0, lost=False)
    return placed.learnt(memory=replace(track.appearance.memory, misses=0))


def _resize(keyframe: Keyframe, picture: Picture) -> Keyframe:
    """A drawing for a picture of another size: cut anew if only the window has changed, and else stretched."""
    if keyframe.picture.size == picture.size:
        return keyframe
    keyframe = keyframe.moved_from[0] if keyframe.moved_from else keyframe
    then, now = (Framing.of(one.screen.shape[:2], one.window) for one in (keyframe.picture, picture))
    screen, mask = whole(keyframe.picture.screen), then.placed(keyframe.mask.view(np.uint8)).view(bool)
    if then.size == now.size and (part := mask[now.window.slices]).any():
        return replace(keyframe, picture=replace(keyframe.picture, window=picture.window), mask=part.copy())
    screen, mask = (keyframe.picture.rgb, keyframe.mask) if picture.window else (screen, mask)
    shares = resize(mask.astype(np.float32), picture.size)
    stretched = replace(keyframe.picture, screen=resize(screen, picture.size), window=None)
    return replace(keyframe, picture=stretched, mask=shares >= shares.max() / 2)
