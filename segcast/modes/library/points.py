"""Turns a rough guess of where a curve or a landmark is into its points. A second head finds them, on a crop."""

from collections.abc import Mapping

import numpy as np

from segcast.modes.library.outlines import Guess, Outline
from segcast.modes.library.references import Backbone, Scan, zoom_on
from segcast.prompters import lines, matching
from segcast.prompters.centre_lines import centre_line
from segcast.prompters.curves import Curve
from segcast.prompters.geometry import Window, regridded_points, rim
from segcast.prompters.traces import smoother
from segcast.tracking.picture import Picture

CURVE_POINTS, CURVE_SIGMA = 24, 2.0
"""A curve is found as this many points, which are smoothed over this many."""
SNAPS = 30
"""It is then snapped to its edge this often, which is enough to come to rest."""
CLEAR_PEAK = 0.3
"""A point that is plain to see in another patient peaks at about this."""
ON_OUTLINE = 0.05
"""A landmark lies on an area's outline if it is within this share of the area's longer side of it."""
PLACE_SIGMA = 0.2
"""A landmark's place on its area differs between patients by about this share of the area's longer side."""
WEIGHTS = {"bias": -3.2, "height": 1.1, "cycle": 8.2}
"""A logistic regression of whether a point is within a twentieth of the picture's longer side of its true place, which
`benchmarks.points` fits."""


def curve(guess: Guess, backbone: Backbone) -> Outline:
    """A head finds its points on a crop. They are snapped to the edge that each reference was drawn along."""
    drawn = [_from_the_left(centre_line(view.masks[guess.label].decode()).points) for view in guess.views]
    spaced = [lines.resample(line, CURVE_POINTS) for line in drawn]
    scan, now = Scan.of(guess.scan.rgb, backbone, zoom_on(guess.mask)), Picture(guess.scan.rgb)
    heat = _heat(scan, [view.zoomed(guess.label) for view in guess.views], spaced)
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
    line = np.mean(snapped, 0)
    cycle = _cycle(guess, lines.resample(line, CURVE_POINTS), spaced)
    witnesses = {"height": min(1, float(heights.mean()) / CLEAR_PEAK), "cycle": cycle}
    return Outline.judged(lines.band(line, now.size), witnesses, WEIGHTS)


def landmark(guess: Guess, areas: Mapping[int, Outline], backbone: Backbone) -> Outline:
    """A head finds it on a crop. If one of the `areas` holds it wherever both were drawn, it is sought on that area,
    near its place there, and is no surer than that area."""
    places = {view: lines.place_of(view.masks[guess.label].decode())[None] for view in guess.views}
    depths = {
        label: [_depth(view.masks[label].decode(), at[0]) for view, at in places.items() if label in view.masks]
        for label in areas
    }
    hosts = (label for label in areas if min(depths[label], default=-1) >= -ON_OUTLINE)
    host = min(hosts, key=lambda label: max(map(abs, depths[label])), default=guess.label)
    views = [view for view in guess.views if host in view.masks]
    drawn = [places[view] for view in views]
    scan = Scan.of(guess.scan.rgb, backbone, zoom_on(areas[host].mask if host in areas else guess.mask))
    heat = _heat(scan, [view.zoomed(host) for view in views], drawn)
    point, height, ceiling = scan.to_pixels(matching.peaks(heat))[0], float(heat.max()), 1.0
    if host in areas:
        mask, ceiling = areas[host].mask, areas[host].score
        pixels = rim(mask) if max(depths[host]) <= ON_OUTLINE else np.argwhere(mask)[:, ::-1]
        heights = scan.spread(heat)[pixels[:, 1], pixels[:, 0]].clip(1e-3)
        best = (heights * _nearness(pixels, mask, [view.masks[host].decode() for view in views], drawn)).argmax()
        point, height = pixels[best], float(heights[best])
    witnesses = {"height": min(1, height / CLEAR_PEAK), "cycle": _cycle(guess, point[None], [*places.values()])}
    return Outline.judged(lines.dot(point, scan.rgb.shape), witnesses, WEIGHTS, ceiling)


def _cycle(guess: Guess, points: np.ndarray, drawn: list[np.ndarray]) -> float:
    """Up to 1: how well the points, matched back to each whole reference, lead to where they were `drawn`."""
    scan, cosines = guess.scan, []
    head = matching.KernelHead([scan.features], [scan.heat_at(points)])
    for view, some in zip(guess.views, drawn, strict=True):
        back, true = (matching.cells(heat).T for heat in (head(view.scan.features).clip(0), view.scan.heat_at(some)))
        cosines.append(np.vecdot(matching.unit(back), matching.unit(true)))
    return float(np.mean(cosines))


def _nearness(pixels: np.ndarray, mask: np.ndarray, masks: list[np.ndarray], drawn: list[np.ndarray]) -> np.ndarray:
    """Up to 1 for each pixel: how near it is, within the box around `mask`, to where points were in other `masks`."""
    box, others = Window.around(mask), map(Window.around, masks)
    places = [(point - other[:2]) / other[2:] * box[2:] + box[:2] for point, other in zip(drawn, others, strict=True)]
    distances = np.linalg.norm(pixels - np.array(places), axis=2) / (PLACE_SIGMA * max(box[2:]))
    return np.exp(-(distances**2) / 2).mean(0)


def _heat(scan: Scan, references: list[Scan], points: list[np.ndarray]) -> np.ndarray:
    heat = [reference.heat_at(some) for reference, some in zip(references, points, strict=True)]
    return matching.KernelHead([reference.features for reference in references], heat)(scan.features)


def _from_the_left(line: np.ndarray) -> np.ndarray:
    """Or from the top, so that the points of all references correspond."""
    way = line[-1] - line[0]
    return line if way[abs(way).argmax()] > 0 else line[::-1]


def _depth(mask: np.ndarray, point: np.ndarray) -> float:
    """How far inside an area a point is, as a share of the area's longer side. Outside, it is negative."""
    distance = np.linalg.norm(rim(mask) - point, axis=1).min() / max(Window.around(mask)[2:])
    return float(distance if mask[round(point[1]), round(point[0])] else -distance)
