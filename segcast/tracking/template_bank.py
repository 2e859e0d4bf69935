"""What an object has looked like, to tell whether a mask still shows it, or shows something else.

This is OralSAM's adaptive feature correlation (Eq. 1-3) on the student's features: a picture is compared with the
masked features of earlier ones. It uses neither flow nor SAM, so it can contradict them when they agree.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from segcast.tracking.student import FeaturePyramid
from segcast.tracking.template import Template, slide, unit

PROBATION_S = 0.8
"""A template is used only once it is this old, so a slow fade is compared with the object as it was before."""
APART_S = 0.15
"""The least time between templates. Closer ones would be alike."""
MAX_TEMPLATES = 12
"""Each holds a picture's features, so this bounds the memory."""
LOOK_ALIKE = 0.6
"""Something else with this cosine to the object could be taken for it."""


@dataclass(frozen=True, eq=False)
class TemplateBank:
    standard: tuple[np.ndarray, np.ndarray]
    """Each channel's mean and deviation on the annotated picture, so that what all tissue shares counts for nothing."""
    accepted: tuple[Template, ...] = ()
    """The annotation first, and the newest last."""
    on_probation: tuple[Template, ...] = ()
    latest: Template | None = None
    """Accepted or not. It shows best what else was in view when the object was lost."""

    @classmethod
    def of(cls, features: FeaturePyramid, sdf: np.ndarray) -> "TemplateBank":
        cells = features.levels[-1]
        empty = cls((cells.mean((1, 2), keepdims=True), cells.std((1, 2), ddof=1, keepdims=True) + 1e-3))
        return replace(empty, accepted=(empty.template(features, sdf),))

    def template(self, features: FeaturePyramid, sdf: np.ndarray, clock_s: float = 0) -> Template:
        _, rows, columns = (cells := features.levels[-1]).shape
        mask = cv2.compare(cv2.resize(sdf, (8 * columns, 8 * rows)), 0, cv2.CMP_GT)
        coverage = cv2.resize(mask, (columns, rows), interpolation=cv2.INTER_AREA).astype(np.float32)
        purity = float(((coverage**2).sum() + 1) / (255 * coverage.sum() + 255))
        return Template(clock_s, cells, self.standard, coverage / max(1, coverage.max()), purity)

    def cosines(self, template: Template) -> np.ndarray:
        """With each accepted template, the annotation's first."""
        return self._prototypes @ template.prototype

    def best_matches(self, features: FeaturePyramid, sdf: np.ndarray) -> tuple[float, float]:
        """How well what a mask covers matches the object when it was last in view, and anything that was beside it."""
        now = self.template(features, sdf)
        itself, other = np.max([now.best_matches(then) for then in self._last], axis=0)
        return itself, other

    def nearer_a_look_alike(self, features: FeaturePyramid, sdf: np.ndarray) -> bool:
        """Whether, when the object was last in view, something like it stood much nearer to this mask than it did."""
        weights, _, distances = self.template(features, sdf).kernel()
        for then in self._last:
            cosines = np.tensordot(self._prototypes[:, :-1], unit(slide(then.cells, weights)), 1).max(0)
            overlaps = slide(then.coverage, weights)
            nearest = distances[(cosines > LOOK_ALIKE) & (overlaps < 0.05)].min(initial=np.inf)
            if nearest < distances.flat[overlaps.argmax()] / 2:
                return True
        return False

    def updated(self, features: FeaturePyramid, sdf: np.ndarray, clock_s: float) -> "TemplateBank":
        """The bank once the object has been seen under this mask."""
        served = sum(clock_s - template.clock_s >= PROBATION_S for template in self.on_probation)
        accepted, waiting = self.accepted + self.on_probation[:served], self.on_probation[served:]
        while len(accepted) > MAX_TEMPLATES:
            accepted = _without_most_redundant(accepted)
        latest = self.template(features, sdf, clock_s)
        if not waiting or clock_s - waiting[-1].clock_s >= APART_S:
            waiting += (latest,)
        return TemplateBank(self.standard, accepted, waiting, latest)

    @property
    def _last(self) -> tuple[Template, ...]:
        return (self.accepted[-1], self.latest) if self.latest else self.accepted[-1:]

    @cached_property
    def _prototypes(self) -> np.ndarray:
        return np.stack([template.prototype for template in self.accepted])


def _without_most_redundant(templates: tuple[Template, ...]) -> tuple[Template, ...]:
    """Drops the template that is most like another. The first and the last stay."""
    prototypes = np.stack([template.prototype for template in templates])
    np.fill_diagonal(cosines := prototypes @ prototypes.T, -1)
    spare = 1 + int(cosines.max(1)[1:-1].argmax())
    return templates[:spare] + templates[spare + 1 :]
