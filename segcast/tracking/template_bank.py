"""What an object has looked like, to tell whether a mask still shows it, and to find it when it is lost.

This is OralSAM's adaptive feature correlation (Eq. 1-3) on the student's features: a query picture is compared with the
masked features of earlier ones. It knows nothing of flow or of SAM, so it is a witness that neither can prompt.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segcast.tracking.student import View
from segcast.tracking.template import Template

PROBATION_S = 0.8
"""A portrait vouches for nothing until the object has outlasted it by this long. Else each step of a fade would."""
APART_S = 0.15
"""The least time between portraits."""
KEPT = 12
"""Portraits that have served their probation."""
PLAINLY = 0.5
"""The resemblance that it takes to be found again, or to join the gallery. With less, a mask is only kept for now."""
FAMILIAR, UNFAMILIAR_COST = 0.55, 2.0
"""Within one recording, this much of a picture is still to be seen a second later. Less is taken off a resemblance."""
UNKNOWN = 0.55
"""The resemblance that a mask may be granted if it was followed to where another part of the object shows."""
TWIN = 0.6
"""Something else with this resemblance is a look-alike."""


@dataclass(frozen=True, eq=False)
class TemplateBank:
    centre: Tensor
    spread: Tensor
    """Each channel's mean and deviation on the marked picture, so that what all tissue shares counts for nothing."""
    proven: tuple[Template, ...] = ()
    """The annotation first, and the newest last."""
    recent: tuple[Template, ...] = ()
    """Those still on probation."""
    latest: Template | None = None
    """Proven or not. It shows best what else was in view when the object went."""
    gone: bool = False

    @classmethod
    def of(cls, view: View, field: np.ndarray) -> "TemplateBank":
        spread, centre = torch.std_mean(view.cells, (1, 2), keepdim=True)
        empty = cls(centre, spread + 1e-3)
        return replace(empty, proven=(empty.portrait(view, field),))

    def portrait(self, view: View, field: np.ndarray, clock_s: float = 0) -> Template:
        rows, columns = view.cells.shape[1:]
        mask = cv2.compare(cv2.resize(field, (8 * columns, 8 * rows)), 0, cv2.CMP_GT)
        shares = cv2.resize(mask, (columns, rows), interpolation=cv2.INTER_AREA).astype(np.float32)
        relative = torch.from_numpy(shares / max(1, shares.max()))[None, None]
        return Template(clock_s, view.cells, (self.centre, self.spread), relative, shares.sum())

    def resemblance(self, view: View, field: np.ndarray, backed: bool = True) -> float:
        """Up to 1: the best cosine of what a field covers with a proven portrait, less if the whole scene is new.

        Only a field that is `backed`, by SAM or the student, may be a part of the object that no portrait shows.
        """
        now, last = self.portrait(view, field), self.proven[-1]
        cosine = float((self._prototypes @ now.prototype).max())
        if backed and not self.gone and cosine < UNKNOWN:
            cosine = min(UNKNOWN, cosine + last.allowance(now))
        return cosine - UNFAMILIAR_COST * max(0, FAMILIAR - last.recurs_in(now))

    def fidelity(self, view: View, field: np.ndarray) -> float:
        """The cosine of what a field covers with the annotation itself."""
        return float(self.proven[0].prototype @ self.portrait(view, field).prototype)

    def origins(self, view: View, field: np.ndarray) -> tuple[float, float]:
        """How well what a field covers matches the object when it was last in view, and anything that was beside it."""
        now = self.portrait(view, field)
        itself, other = np.max([now.matches(then) for then in self._last], axis=0)
        return itself, other

    def nearer_a_twin(self, view: View, field: np.ndarray) -> bool:
        """Whether, when the object was last in view, something like it stood much nearer to this field than it did."""
        shape, steps = self.portrait(view, field).template()
        for then in self._last:
            means = functional.conv2d(then.cells.transpose(0, 1), shape).flatten(1)
            cosines = (self._prototypes @ functional.normalize(means, dim=0)).amax(0).numpy()
            overlaps = functional.conv2d(then.shares, shape).flatten().numpy()
            twins = (cosines > TWIN) & (overlaps < 0.05)
            if steps.ravel()[twins].min(initial=np.inf) < steps.ravel()[overlaps.argmax()] / 2:
                return True
        return False

    def likelihood(self, view: View) -> np.ndarray:
        """(h, w): how much each cell looks like the object, and unlike what was around it."""
        now = self.portrait(view, np.zeros((1, 2), np.float32))
        scores = [
            2 * portrait.similarity(now, portrait.shares > 0.5) - portrait.similarity(now, portrait.shares < 0.1)
            for portrait in (self.proven[0], self.proven[-1])
        ]
        return torch.maximum(*scores).numpy()

    def seen(self, view: View, field: np.ndarray, clock_s: float) -> "TemplateBank":
        """The gallery once the object has been seen here."""
        served = sum(clock_s - portrait.clock_s >= PROBATION_S for portrait in self.recent)
        proven, recent = self.proven + self.recent[:served], self.recent[served:]
        while len(proven) > KEPT:
            proven = _thinned(proven)
        latest = self.portrait(view, field, clock_s)
        if not recent or clock_s - recent[-1].clock_s >= APART_S:
            recent += (latest,)
        return replace(self, proven=proven, recent=recent, latest=latest, gone=False)

    def missed(self) -> "TemplateBank":
        """The gallery once the object has gone. What was seen of it last may have been its going."""
        return replace(self, recent=(), gone=True)

    @property
    def _last(self) -> tuple[Template, ...]:
        return (self.proven[-1], self.latest) if self.latest else self.proven[-1:]

    @cached_property
    def _prototypes(self) -> Tensor:
        return torch.stack([portrait.prototype for portrait in self.proven])


def _thinned(portraits: tuple[Template, ...]) -> tuple[Template, ...]:
    """Without the one that is most like another. The first and the last stay."""
    prototypes = torch.stack([portrait.prototype for portrait in portraits])
    spare = 1 + int((prototypes @ prototypes.T).fill_diagonal_(-1).amax(1)[1:-1].argmax())
    return portraits[:spare] + portraits[spare + 1 :]
