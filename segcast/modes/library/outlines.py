"""Turns a rough guess of where an object is into its mask. Each kind of object has its own way."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from segcast.engine.sam import Query, Sam
from segcast.modes.library.references import Backbone, Scan, View, zoom_on
from segcast.modes.track.predictions import without_specks
from segcast.prompters import lines, matching
from segcast.prompters.centre_lines import centre_line
from segcast.prompters.curves import Curve
from segcast.prompters.geometry import dice, regridded_points, resize, sdf_of
from segcast.prompters.self_prompts import deepest_point
from segcast.prompters.traces import smoother
from segcast.tracking.picture import Picture

SMOOTHING = 1.5
"""SAM's logits are blurred by this many of their cells, since its outline of another patient is ragged in speckle."""
CURVE_POINTS, CURVE_SIGMA = 24, 2.0
"""A curve is found as this many points, which are smoothed over this many."""
SNAPS = 30
"""It is then snapped to its edge this often, which is enough to come to rest."""
CLEAR_PEAK = 0.3
"""A point that is plain to see in another patient peaks at about this."""
ON_OUTLINE = 0.05
"""A landmark lies on an area's outline if it is within this share of the area's longer side of it."""


class Guess(NamedTuple):
    """Roughly where an object is."""

    label: int
    views: list[View]
    """Those that it was learnt from, the most alike first."""
    mask: np.ndarray
    peak: float
    """The head's highest value, where a reference has 1."""
    lead: float
    """Up to 1: how far that peak stands above any other."""


class Outline(NamedTuple):
    mask: np.ndarray
    consensus: float
    """Up to 1: how far the references agree on it, each taken alone."""
    sureness: float
    """SAM's own estimate of its IoU, or else the height of the points' peaks."""


def area(rgb: np.ndarray, guess: Guess, sam: Sam) -> Outline:
    """SAM gets the guess's deepest point, and the references as its memory."""
    window = zoom_on(guess.mask)
    encoded, expected = sam.encode(resize(rgb[window.slices], (sam.size,) * 2)), guess.mask[window.slices]
    memories = tuple(view.memory(guess.label) for view in guess.views[: sam.slots])
    answers = sam.segment(encoded, [Query(deepest_point(expected), None, some) for some in (memories, *zip(memories))])
    logits = (cv2.GaussianBlur(answer.logits[1 + answer.ious[1:].argmax()], (0, 0), SMOOTHING) for answer in answers)
    together, *alone = (resize(one, expected.shape) > 0 for one in logits)
    mask = np.zeros(guess.mask.shape, bool)
    mask[window.slices] = without_specks(together, expected)
    return Outline(mask, float(np.mean([dice(together, one) for one in alone])), float(answers[0].ious[1:].max()))


def curve(rgb: np.ndarray, guess: Guess, backbone: Backbone) -> Outline:
    """A head finds its points on a crop. They are snapped to the edge that each reference was drawn along."""
    drawn = [_from_the_left(centre_line(view.masks[guess.label].decode()).points) for view in guess.views]
    scan, now = Scan.of(rgb, backbone, zoom_on(guess.mask)), Picture(rgb)
    heat = _heat(
        scan, [view.zoomed(guess.label) for view in guess.views], [lines.resample(d, CURVE_POINTS) for d in drawn]
    )
    heights = heat.max((0, 1)).clip(1e-3)
    points = smoother(CURVE_POINTS, CURVE_SIGMA, heights**2) @ scan.to_pixels(matching.peaks(heat))
    start, snapped = lines.resample(regridded_points(points, now.size, now.sdf_size), lines.POINTS), []
    for view, line in zip(guess.views, drawn, strict=True):
        then = Picture(view.rgb)
        like = Curve(start, Curve.of(then.fine, regridded_points(line, then.size, then.sdf_size)).trace)
        line = start
        for _ in range(SNAPS):
            line = like.snap(now.fine, line)
        snapped.append(regridded_points(line, now.sdf_size, now.size))
    mask = lines.band(np.mean(snapped, 0), now.size)
    return Outline(
        mask,
        float(np.mean([dice(mask, lines.band(one, now.size)) for one in snapped])),
        min(1, float(heights.mean()) / CLEAR_PEAK),
    )


def landmark(rgb: np.ndarray, guess: Guess, areas: Mapping[int, np.ndarray], backbone: Backbone) -> Outline:
    """A head finds it on a crop. If it is on the outline of one of the `areas` in the references, it is here too."""
    drawn = [lines.place_of(view.masks[guess.label].decode())[None] for view in guess.views]
    hosts = (k for k in areas if all(_is_on(view, k, point[0]) for view, point in zip(guess.views, drawn, strict=True)))
    host = next(hosts, guess.label)
    scan = Scan.of(rgb, backbone, zoom_on(areas.get(host, guess.mask)))
    heat = _heat(scan, [view.zoomed(host) for view in guess.views], drawn)
    point, height = scan.to_pixels(matching.peaks(heat))[0], float(heat.max())
    if host in areas:
        rim = np.argwhere(areas[host] & (sdf_of(areas[host]) < 1))
        along = scan.spread(heat)[*rim.T]
        point, height = rim[along.argmax(), ::-1], float(along.max())
    return Outline(lines.dot(point, rgb.shape), max(0, height) / max(heat.max(), 1e-6), min(1, height / CLEAR_PEAK))


def _heat(scan: Scan, references: list[Scan], points: list[np.ndarray]) -> np.ndarray:
    pairs = zip(references, points, strict=True)
    heat = [matching.heat_of(reference.to_cells(some), scan.features.shape) for reference, some in pairs]
    return matching.KernelHead([reference.features for reference in references], heat)(scan.features)


def _from_the_left(line: np.ndarray) -> np.ndarray:
    """Or from the top, so that the points of all references correspond."""
    way = line[-1] - line[0]
    return line if way[abs(way).argmax()] > 0 else line[::-1]


def _is_on(view: View, label: int, point: np.ndarray) -> bool:
    if label not in view.masks:
        return False
    outlines, _ = cv2.findContours(view.masks[label].decode().view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    rim = np.concatenate(outlines)[:, 0]
    return bool(np.linalg.norm(rim - point, axis=1).min() <= ON_OUTLINE * np.ptp(rim, axis=0).max())
