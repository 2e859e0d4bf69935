"""Follows a landmark: flow carries the point, and the patch that it was drawn on holds it. No network takes part.

A patch only places a point among its neighbours. Whether that is the right part of the picture is the scene's to say.
"""

import math
from dataclasses import replace
from itertools import product
from operator import itemgetter

import numpy as np

from segcast.prompters import lines
from segcast.prompters.anchors import Anchor
from segcast.prompters.geometry import regridded_points
from segcast.prompters.layers import Layer
from segcast.prompters.sightings import Sighting
from segcast.tracking.picture import Picture
from segcast.tracking.track import Keyframe, Seat, Track

SCORE_RAMP = (0.3, 0.9)
"""Over these correlations with its patch, the score rises from 0 to 1. Unrelated tissue reaches the first."""
SEARCH_EVERY_S, JUST_SEEN_S = 0.095, 0.3
"""A search takes a few runs of flow, so it is repeated only this often: on every third frame at 30 fps. But a landmark
that was just seen is searched for on each frame, before its scene has changed."""
AT_END_PX = 10.0
"""A landmark this near a layer's end, on the sdf's grid, marks that end."""


def snap(track: Track, picture: Picture) -> Track:
    """Moves a landmark to its patch's best match near any place where it may be. With no such place, it is lost."""
    if track.rejected is not None:
        return track.restarted(None)
    anchor = track.anchor or track.keyframe.anchor
    guesses = [track.points[0]] if _has_come_along(track, anchor, picture) else []
    if known := _to_search_from(track, picture, followed=bool(guesses)):
        found = filter(None, (sighting.recognised(picture.grey) for sighting in known))
        guesses += [regridded_points(one.point, picture.grey.shape, picture.sdf_size) for one in found]
        track = replace(track, searched_s=picture.clock_s)
    if not (matches := [anchor.near(picture.fine, guess) for guess in guesses if _is_on(guess, picture)]):
        return track.restarted(None)
    point, correlation = max(matches, key=itemgetter(1))
    placed = track.restarted(lines.surroundings(point, picture.sdf_size))
    anchor = anchor if track.lost else anchor.refreshed(picture.fine, point, track.keyframe.anchor)
    return replace(placed, line=point[None], anchor=anchor, score=float(np.interp(correlation, SCORE_RAMP, (0, 1))))


def relocated(track: Track, picture: Picture) -> Track:
    """After a cut or an undo, it is searched for at once."""
    return snap(replace(track.restarted(None), searched_s=-math.inf), picture)


def sighted(track: Track, picture: Picture) -> Track:
    """A landmark remembers the picture on which it last had a place."""
    if track.kind != "landmark" or track.sdf is None:
        return track
    return replace(track, sighting=_sighting(picture, track.points[0]), seen_s=picture.clock_s)


def _has_come_along(track: Track, anchor: Anchor, picture: Picture) -> bool:
    """Whether flow's guess has the scene that it had before, or else the very patch, as a tool's tip does."""
    if track.sdf is None:
        return False
    same_scene = track.sighting is not None and track.sighting.resembles(_sighting(picture, track.points[0]))
    return same_scene or anchor.near(picture.fine, track.points[0])[1] > SCORE_RAMP[1]


def _to_search_from(track: Track, picture: Picture, followed: bool) -> list[Sighting]:
    """One that is followed has strayed if its drawing's scene is back in the drawn place, and is not around it."""
    drawn = _sighting(track.keyframe.picture, track.keyframe.line[0])
    just_gone = not followed and picture.clock_s - track.seen_s < JUST_SEEN_S
    if not just_gone and 0 <= picture.clock_s - track.searched_s < SEARCH_EVERY_S:
        return []
    if not followed:
        return [drawn, track.sighting] if track.sighting else [drawn]
    is_back = drawn.resembles(Sighting(picture.grey, drawn.point))
    return [drawn] if track.lost or (is_back and not drawn.resembles(_sighting(picture, track.points[0]))) else []


def _sighting(picture: Picture, point: np.ndarray) -> Sighting:
    return Sighting(picture.grey, regridded_points(point, picture.sdf_size, picture.grey.shape))


def seated(tracks: dict[int, Track], picture: Picture) -> dict[int, Track]:
    """A landmark at a layer's end goes with that end, and is as sure as the layer, while that is on its edges.

    The whole layer is better evidence than one patch of speckle, and a distance along it then keeps its place.
    """
    if not any(track.kind == "landmark" for track in tracks.values()):
        return tracks
    layers = {track.keyframe: track for track in tracks.values() if track.kind == "area" and track.keyframes}
    sides = {drawn: found for drawn, t in layers.items() if t.confidence and (found := _sides(t, picture)) is not None}

    def carried(track: Track) -> Track:
        if not (seat := track.seat if track.seat and track.seat.layer in layers else _seat(track, sides)):
            return track
        if seat.layer not in sides or track.drawn_on is picture or seat is not track.seat:
            return replace(track, seat=seat)
        first, second = sides[seat.layer][:, seat.end]
        point = first + seat.share * (second - first) + seat.offset
        placed = track.restarted(lines.surroundings(point, picture.sdf_size) if _is_on(point, picture) else None)
        return replace(placed, line=point[None], score=layers[seat.layer].score, lost=placed.sdf is None)

    return {label: carried(t) if t.kind == "landmark" and t.rejected is None else t for label, t in tracks.items()}


def _sides(layer: Track, picture: Picture) -> np.ndarray | None:
    if layer.drawn_on is picture and isinstance(drawn := layer.keyframe.edges, Layer):
        return drawn.sides
    return layer.line.reshape(2, -1, 2) if layer.on_edges and layer.line is not None else None


def _seat(track: Track, sides: dict[Keyframe, np.ndarray]) -> Seat | None:
    seats = []
    for (layer, both), end in product(sides.items(), (0, -1)) if track.confidence else ():
        across, offset = both[1, end] - both[0, end], track.points[0] - both[0, end]
        share = float(np.clip(offset @ across / (across @ across + 1e-6), 0, 1))
        seats.append(Seat(layer, end, share, offset - share * across))
    nearest = min(seats, key=lambda seat: float(np.hypot(*seat.offset)), default=None)
    return nearest if nearest and np.hypot(*nearest.offset) < AT_END_PX else None


def _is_on(point: np.ndarray, picture: Picture) -> bool:
    return bool(((point >= -0.5) & (point < np.array(picture.sdf_size[::-1]) - 0.5)).all())
