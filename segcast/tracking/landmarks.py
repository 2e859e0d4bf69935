"""Follows a landmark: flow carries the point, and the patch that it was drawn on holds it. No network takes part."""

from dataclasses import replace
from itertools import product

import numpy as np

from segcast.prompters import lines
from segcast.prompters.layers import Layer
from segcast.tracking.picture import Picture
from segcast.tracking.track import Keyframe, Seat, Track

SCORE_RAMP = (0.3, 0.9)
"""Over these correlations with the drawn patch, the score rises from 0 to 1. Unrelated tissue reaches the first."""
AT_END_PX = 10.0
"""A landmark this near a layer's end, on the sdf's grid, marks that end."""


def snap(track: Track, picture: Picture) -> Track:
    """One that is lost is also looked for on the whole picture, unless the user has said Not here."""
    drawn = track.keyframe.anchor
    anchor, guess = track.anchor or drawn, None if track.sdf is None else track.points[0]
    if track.rejected is None and (guess is None or track.lost):
        guess = guess if (found := anchor.anywhere(picture.fine)) is None else found
    if guess is None or not _is_on(guess, picture):
        return track.restarted(None)
    point, correlation = anchor.near(picture.fine, guess)
    placed = track.restarted(lines.surroundings(point, picture.sdf_size))
    anchor = anchor if track.lost else anchor.refreshed(picture.fine, point, drawn)
    return replace(placed, line=point[None], anchor=anchor, score=float(np.interp(correlation, SCORE_RAMP, (0, 1))))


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
