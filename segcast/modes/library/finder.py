"""Finds a library's objects in a new picture.

Cycle consistency chooses the references, and says if none is like the picture. A head that is fitted to those says
roughly where each object is. SAM then outlines an area, with the references as its memory. A curve or a landmark is
placed by a second head, on a crop.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, lru_cache
from itertools import combinations

import cv2
import numpy as np

from segcast.configs import Settings
from segcast.configs.settings import Backend, SceneSettings
from segcast.engine.sam import Engines
from segcast.modes.library import outlines, points
from segcast.modes.library.outlines import Guess, Outline
from segcast.modes.library.references import Reference, Scan, View
from segcast.prompters import matching
from segcast.prompters.geometry import is_nested, resize
from segcast.wire import Kind

SIDE_PX, CHANNELS = 336, 384
"""The backbone sees each scan as a square of this side. Only its last layer, of this many channels, is alike enough
between patients."""
CHOSEN = 4
"""The number of references that an object is learnt from. The fit's time grows with its cube."""
LEAST_LIKENESS = 0.5
"""Under this `matching.likeness`, a picture shows other anatomy than the reference."""
LEAST_PEAK, CUT = 0.15, 0.4
"""The head must reach the first somewhere, as a share of what an object that is plain to see gives. It is cut at the
second, as a share of that peak."""
APART = 0.03
"""Heat that is this share of the picture's side from a guess belongs to something else."""
OUTLINED = 3
"""Of several pictures, only this many of the most promising are outlined."""
HEADS = 16
"""This many fitted heads are kept, since the frames of a clip mostly choose the same references."""


def settings_for(backend: Backend) -> Settings:
    """The finder's networks, which are the same whatever tracks."""
    scene = SceneSettings(width=SIDE_PX, height=SIDE_PX, points=1, negatives=False)
    return Settings("scene", backend, scene=scene)


class Finder:
    """Several threads can share one."""

    def __init__(self, references: Sequence[Reference], kinds: Mapping[int, Kind], engines: Engines) -> None:
        assert engines.sam is not None
        self._sam, self._backbone, self._kinds = engines.sam, engines.runners["backbone"], kinds
        self._views = [View(reference, self._features, self._sam) for reference in references]
        self._head = lru_cache(HEADS)(_head)

    def find(self, pictures: Mapping[int, np.ndarray], labels: Collection[int]) -> dict[int, dict[int, Outline]]:
        """By picture and then by id: each object that is found, once. Objects share a picture where they can."""
        guesses = {key: self._guesses(Scan.of(rgb, self._features), labels) for key, rgb in pictures.items()}
        best: dict[int, dict[int, Outline]] = {}
        while guesses := {key: guessed for key, guessed in guesses.items() if guessed}:
            promising = sorted(guesses, key=lambda key: -sum(guess.peak for guess in guesses[key]))[:OUTLINED]
            found = {key: self._outlined(guesses[key]) for key in promising}
            key = max(found, key=lambda key: sum(one.score for one in found[key].values()))
            best |= {key: found[key]} if found[key] else {}
            guesses = {at: [g for g in guessed if g.label not in found[key]] for at, guessed in guesses.items()}
            del guesses[key]
        return best

    def _features(self, rgb: np.ndarray) -> np.ndarray:
        (features,) = self._backbone(self._sam.upload(resize(rgb, (SIDE_PX,) * 2))[None])
        return matching.unit(np.moveaxis(self._sam.arrays.download(features)[0, -CHANNELS:], 0, 2))

    def _guesses(self, scan: Scan, labels: Collection[int]) -> list[Guess]:
        likeness = cache(lambda view: matching.likeness(view.scan.features, scan.features))
        guesses = []
        for label in labels:
            kind, chosen = self._kinds[label], self._chosen(label, likeness)
            if max(map(likeness, chosen)) >= LEAST_LIKENESS:
                # A mirror image would teach a landmark on one side as its twin on the other, and so lead between them.
                views = chosen if kind == "landmark" else [both for view in chosen for both in view.both_ways]
                clear = points.CLEAR_PEAK if kind == "landmark" else 1
                if (heat := scan.spread(self._head(label, *views)(scan.features))).max() >= LEAST_PEAK * clear:
                    guesses.append(_guess(label, scan, sorted(views, key=likeness)[::-1], heat))
        return guesses

    def _chosen(self, label: int, likeness: Callable[[View], float]) -> list[View]:
        """The most alike that have the object, in the library's order. A landmark prefers those with an area."""

        def merit(view: View) -> tuple[bool, float]:
            return self._kinds[label] == "landmark" and "area" in map(self._kinds.get, view.masks), likeness(view)

        best = sorted((view for view in self._views if label in view.masks), key=merit)[-CHOSEN:]
        return [view for view in self._views if view in best]

    def _outlined(self, guesses: list[Guess]) -> dict[int, Outline]:
        found: dict[int, Outline] = {}
        for guess in sorted(guesses, key=lambda guess: self._kinds[guess.label]):  # Landmarks need the areas.
            match self._kinds[guess.label]:
                case "area":
                    outline = outlines.area(guess, self._sam)
                case "curve":
                    outline = points.curve(guess, self._features)
                case "landmark":
                    areas = {label: one for label, one in found.items() if self._kinds[label] == "area"}
                    outline = points.landmark(guess, areas, self._features)
            if outline.mask.any():
                found[guess.label] = outline
        return _apart(
            found, [guess for guess in guesses if self._kinds[guess.label] == "area" and guess.label in found]
        )


def _head(label: int, *views: View) -> matching.KernelHead:
    return matching.KernelHead([view.scan.features for view in views], [view.heat[label] for view in views])


def _guess(label: int, scan: Scan, views: list[View], heat: np.ndarray) -> Guess:
    """The hottest part of a heat map."""
    peak = float(heat.max())
    _, parts = cv2.connectedComponents(np.uint8(heat >= CUT * peak))
    mask = parts == 1 + np.bincount(parts.ravel(), (heat**2).ravel())[1:].argmax()
    apart = cv2.distanceTransform(np.uint8(~mask), cv2.DIST_L1, 3) > APART * max(mask.shape)
    return Guess(label, scan, views, mask, peak, 1 - float(heat[apart].max(initial=0)) / peak)


def _apart(found: dict[int, Outline], areas: list[Guess]) -> dict[int, Outline]:
    """A pixel of two areas goes to the surer, unless one lies inside the other in the references too."""
    for surer, other in combinations(sorted(areas, key=lambda guess: -found[guess.label].score), 2):
        drawn = [view.masks for view in other.views if surer.label in view.masks]
        pair = [drawn[0][guess.label].decode() for guess in (surer, other)] if drawn else []
        if not (pair and (is_nested(pair[0], pair[1]) or is_nested(pair[1], pair[0]))):
            found[other.label] = found[other.label]._replace(mask=found[other.label].mask & ~found[surer.label].mask)
    return {label: one for label, one in found.items() if one.mask.any()}
