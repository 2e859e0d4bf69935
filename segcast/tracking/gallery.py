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

from segcast.engine import afc
from segcast.prompters.geometry import Window
from segcast.tracking.student import View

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
OTHER_PART, UNKNOWN = 1.4, 0.55
"""If the frame's edge cuts an object and its area changes by this factor, its portrait shows another part of it. The
resemblance of a mask that was followed there is then unknown, not low."""
STEP_COST = 0.015
"""The cosine that a match must gain for each cell that it has moved, so that the nearer of two twins wins."""


@dataclass(frozen=True, eq=False)
class Portrait:
    """One object on one picture."""

    clock_s: float
    raw: Tensor
    """(C, h, w): the view's cells."""
    standard: tuple[Tensor, Tensor]
    """The gallery's centre and spread."""
    shares: Tensor
    """(1, 1, h, w): how much of each cell the object covers, where its best cell counts as 1."""
    area: float

    @cached_property
    def cells(self) -> Tensor:
        """(1, C, h, w), standardised."""
        return self._standardised(self.raw)[None]

    @cached_property
    def prototype(self) -> Tensor:
        mean = afc.prototype(self.raw[None], self.shares).reshape(-1, 1, 1)
        return functional.normalize(self._standardised(mean).flatten(), dim=0)

    @cached_property
    def mask(self) -> np.ndarray:
        return self.shares[0, 0].numpy() > 0.3

    def similarity(self, other: "Portrait", part: Tensor) -> Tensor:
        """(h, w): each of the other's cells' best cosine with a part of this picture."""
        return afc.similarity(other.cells, self.cells, part).reshape(self.mask.shape)

    def recurs_in(self, other: "Portrait") -> float:
        """How much of this whole picture is somewhere in the other, up to 1."""
        return float((self._middle @ other._units).amax(1).mean())

    @cached_property
    def _units(self) -> Tensor:
        cells = self.cells[0].flatten(1)
        return cells * cells.square().sum(0).clamp_(1e-6).rsqrt_()

    @cached_property
    def _middle(self) -> Tensor:
        """Borders and burnt-in text stay whatever is shown, so they are left out."""
        return functional.normalize(self.cells[0, :, 3:-3:2, 4:-4].flatten(1).T)

    def _standardised(self, cells: Tensor) -> Tensor:
        return (cells - self.standard[0]) / self.standard[1]

    def shows_other_part(self, other: "Portrait") -> bool:
        smaller, larger = sorted((self.area, other.area))
        cut = any(portrait.mask.sum() > portrait.mask[1:-1, 1:-1].sum() for portrait in (self, other))
        return cut and larger > OTHER_PART * smaller


@dataclass(frozen=True, eq=False)
class Gallery:
    centre: Tensor
    spread: Tensor
    """Each channel's mean and deviation on the marked picture, so that what all tissue shares counts for nothing."""
    proven: tuple[Portrait, ...] = ()
    """The annotation first, and the newest last."""
    recent: tuple[Portrait, ...] = ()
    """Those still on probation."""
    gone: bool = False

    @classmethod
    def of(cls, view: View, field: np.ndarray) -> "Gallery":
        spread, centre = torch.std_mean(view.cells, (1, 2), keepdim=True)
        empty = cls(centre, spread + 1e-3)
        return replace(empty, proven=(empty.portrait(view, field),))

    def portrait(self, view: View, field: np.ndarray, clock_s: float = 0) -> Portrait:
        rows, columns = view.cells.shape[1:]
        mask = cv2.compare(cv2.resize(field, (8 * columns, 8 * rows)), 0, cv2.CMP_GT)
        shares = cv2.resize(mask, (columns, rows), interpolation=cv2.INTER_AREA).astype(np.float32)
        relative = torch.from_numpy(shares / max(1, shares.max()))[None, None]
        return Portrait(clock_s, view.cells, (self.centre, self.spread), relative, shares.sum())

    def resemblance(self, view: View, field: np.ndarray) -> float:
        """Up to 1: the best cosine of what a field covers with a proven portrait, less if the whole scene is new."""
        now, last = self.portrait(view, field), self.proven[-1]
        cosine = float((self._prototypes @ now.prototype).max())
        cosine = max(cosine, UNKNOWN) if not self.gone and last.shows_other_part(now) else cosine
        return cosine - UNFAMILIAR_COST * max(0, FAMILIAR - last.recurs_in(now))

    def fidelity(self, view: View, field: np.ndarray) -> float:
        """The cosine of what a field covers with the annotation itself."""
        return float(self.proven[0].prototype @ self.portrait(view, field).prototype)

    def origins(self, view: View, field: np.ndarray) -> tuple[float, float]:
        """How well what a field covers matches the object on the last proven portrait, and anything else there."""
        now, last = self.portrait(view, field), self.proven[-1]
        height, width = now.mask.shape
        weights = now.shares / (now.shares.sum() + 1e-6)
        x, y, across, down = Window.around(now.mask | (not now.mask.any()))
        part = ..., slice(y, y + down), slice(x, x + across)
        cosines = functional.conv2d(
            functional.normalize(last.cells), (functional.normalize(now.cells) * weights)[part]
        )[0, 0].numpy()
        on_object = functional.conv2d(last.shares, weights[part])[0, 0].numpy() > 0.15
        rows, columns = np.ogrid[: height - down + 1, : width - across + 1]
        cosines -= STEP_COST * np.hypot(rows - y, columns - x)
        return float(cosines[on_object].max(initial=-1)), float(cosines[~on_object].max(initial=-1))

    def likelihood(self, view: View) -> np.ndarray:
        """(h, w): how much each cell looks like the object, and unlike what was around it."""
        now = self.portrait(view, np.zeros((1, 2), np.float32))
        scores = [
            2 * portrait.similarity(now, portrait.shares > 0.5) - portrait.similarity(now, portrait.shares < 0.1)
            for portrait in (self.proven[0], self.proven[-1])
        ]
        return torch.maximum(*scores).numpy()

    def seen(self, view: View, field: np.ndarray, clock_s: float) -> "Gallery":
        """The gallery once the object has been seen here."""
        served = sum(clock_s - portrait.clock_s >= PROBATION_S for portrait in self.recent)
        proven, recent = self.proven + self.recent[:served], self.recent[served:]
        while len(proven) > KEPT:
            proven = _thinned(proven)
        if not recent or clock_s - recent[-1].clock_s >= APART_S:
            recent += (self.portrait(view, field, clock_s),)
        return replace(self, proven=proven, recent=recent, gone=False)

    def missed(self) -> "Gallery":
        """The gallery once the object has gone. What was seen of it last may have been its going."""
        return replace(self, recent=(), gone=True)

    @cached_property
    def _prototypes(self) -> Tensor:
        return torch.stack([portrait.prototype for portrait in self.proven])


def _thinned(portraits: tuple[Portrait, ...]) -> tuple[Portrait, ...]:
    """Without the one that is most like another. The first and the last stay."""
    prototypes = torch.stack([portrait.prototype for portrait in portraits])
    spare = 1 + int((prototypes @ prototypes.T).fill_diagonal_(-1).amax(1)[1:-1].argmax())
    return portraits[:spare] + portraits[spare + 1 :]
