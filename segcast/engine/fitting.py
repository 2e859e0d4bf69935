"""Fits each object's AFC adapter from one annotation, with OralSAM's loss (Eq. 6-8). SAM itself stays as it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segcast.configs import FitSettings
from segcast.engine import afc
from segcast.engine.sam import Features, Query, Sam

DICE_SHARE = 0.8
"""The paper's lambda."""
TEMPERATURE = 2.0
KEEP_SCORES = 1.0
"""Holds SAM's IoU and presence scores near what they were, since fusion and losing rely on their calibration."""
BATCH = 4
MAX_TOKENS = 150_000
"""The positions that one fit decodes in all. It bounds the time when objects are many or the input is large."""


@dataclass(frozen=True)
class Example:
    """One object on one encoded picture."""

    features: Features
    query: Query
    truth: np.ndarray | None
    """(S / 4, S / 4) in 0..1, for a view of the annotation."""
    previous: np.ndarray
    """(S / 4, S / 4) logits: the prediction on the picture before, moved onto this one."""


def fit(
    sam: Sam, lessons: Sequence[Sequence[Example]], settings: FitSettings, progress: Callable[[float], None]
) -> list[Tensor]:
    """An adapter for each object's list of examples. Seeded, so the same examples give the same adapter."""
    decodes = max(1, MAX_TOKENS // (sam.size // 16) ** 2 // len(lessons))
    steps = min(settings.steps, decodes)
    batch = min(BATCH, decodes // steps)
    adapters = []
    for done, examples in enumerate(lessons):
        recalled = [sam.recall(example.features[0], [example.query]) for example in examples]
        adapter = afc.identity().to(sam.device).requires_grad_()
        optimiser = torch.optim.AdamW([adapter], settings.learning_rate, weight_decay=0)
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.1, steps)
        with torch.no_grad():
            before = [_forward(sam, [e], [r], adapter)[1] for e, r in zip(examples, recalled, strict=True)]
        order = np.random.default_rng(0)
        for step in range(steps):
            progress((done + step / steps) / len(lessons))
            picked = order.choice(len(examples), min(batch, len(examples)), replace=False)
            chosen = [examples[i] for i in picked]
            logits, scores = _forward(sam, chosen, [recalled[i] for i in picked], adapter)
            loss = KEEP_SCORES * functional.mse_loss(scores, torch.cat([before[i] for i in picked]))
            for example, own in zip(chosen, logits, strict=True):
                loss = loss + settings.self_correction * self_correction(own, sam.upload(example.previous)) / len(
                    chosen
                )
                if example.truth is not None:
                    loss = loss + segmentation_loss(own, sam.upload(example.truth)) / len(chosen)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        adapters.append(adapter.detach())
    return adapters


def _forward(sam: Sam, examples: list[Example], recalled: list[Tensor], adapter: Tensor) -> tuple[Tensor, Tensor]:
    """The three masks that tracking chooses from (B, 3, S / 4, S / 4), and SAM's scores (B, 4)."""
    coarse, *detail = (torch.cat(level) for level in zip(*(example.features for example in examples), strict=True))
    queries = [example.query for example in examples]
    (features,) = afc.Correlation()(coarse, torch.cat(recalled), *sam.support(queries), adapter[None])
    logits, ious, presence, _ = sam.eager_decoder(*detail, features, *sam.prompts(queries))
    return logits[:, 1:], torch.cat([ious[:, 1:], presence[:, None] / 10], 1)


def segmentation_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy and Dice (Eq. 8) of masks (K, H, W) against one truth (H, W)."""
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, truth.expand_as(logits))
    chances = logits.sigmoid()
    dice = (2 * (chances * truth).sum((1, 2)) + 1) / (chances.sum((1, 2)) + truth.sum() + 1)
    return (1 - DICE_SHARE) * cross_entropy + DICE_SHARE * (1 - dice).mean()


def self_correction(logits: Tensor, previous: Tensor) -> Tensor:
    """KL divergence from the previous prediction, softened by the temperature (Eq. 6-7)."""
    own, target = (
        functional.logsigmoid(torch.stack([x, -x]) / TEMPERATURE) for x in (logits, previous.expand_as(logits))
    )
    return functional.kl_div(own, target, reduction="none", log_target=True).sum(0).mean() * TEMPERATURE**2
