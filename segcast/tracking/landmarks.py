"""Follows a landmark: flow carries the point, and the patch that it was drawn on holds it. No network takes part.

A patch only places a point among its neighbours. Whether that is the right part of the picture is the scene's to say.
"""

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
"""Over these correlations with the drawn patch, the score rises from 0 to 1. Unrelated tissue reaches the first."""
AT_END_PX = 10.0
"""A landmark this near a layer's end, on the sdf's grid, marks that end."""


def snap(track: Track, picture: Picture) -> Track:
    """Moves a landmark to its patch's best match near any place where it may be. With no such place, it is lost."""
    drawn = track.keyframe.anchor
    anchor = track.anchor or drawn
    matches = [anchor.near(picture.fine, guess) for guess in _guesses(track, anchor, picture) if _is_on(guess, picture)]
    if not matches:
        return track.restarted(None)
    point, correlation = max(matches, key=itemgetter(1))
    placed = track.restarted(lines.surroundings(point, picture.sdf_size))
    anchor = anchor if track.lost else anchor.refreshed(picture.fine, point, drawn)
    return replace(placed, line=point[None], anchor=anchor, score=float(np.interp(correlation, SCORE_RAMP, (0, 1))))


def sighted(track: Track, picture: Picture) -> Track:
    """A landmark remembers the picture on which it last had a place."""
    if track.kind != "landmark" or track.sdf is None:
        return track
    return replace(track, sighting=_sighting(picture, track.points[0]))


def _guesses(track: Track, anchor: Anchor, picture: Picture) -> list[np.ndarray]:
    """Flow's guess, if the scene or the patch has come along. When in doubt, also where the scene is recognised."""
    if track.rejected is not None:
        return []
    drawn = _sighting(track.keyframe.picture, track.keyframe.line[0])
    guesses, known = [], [drawn, track.sighting] if track.sighting else [drawn]
    if track.sdf is not None:
        here = _sighting(picture, guess := track.points[0])
        if known[-1].resembles(here) or anchor.near(picture.fine, guess)[1] > SCORE_RAMP[1]:
            strayed = not drawn.resembles(here) and drawn.resembles(Sighting(picture.grey, drawn.point))
            guesses, known = [guess], [drawn] if track.lost or strayed else []
    found = filter(None, (sighting.recognised(picture.grey) for sighting in known))
    return guesses + [regridded_points(one.point, picture.grey.shape, picture.sdf_size) for one in found]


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
