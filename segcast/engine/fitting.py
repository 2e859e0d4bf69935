"""Fits each object's AFC adapter from one annotation, with OralSAM's loss (Eq. 6-8). SAM itself stays as it is."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segcast.configs import FitSettings
from segcast.engine import afc
from segcast.engine.arrays import Array
from segcast.engine.examples import MAX_TOKENS, Example
from segcast.engine.sam import Sam

DICE_SHARE = 0.8
"""The Dice term's share of the segmentation loss (the paper's lambda). Cross-entropy has the rest."""
TEMPERATURE = 2.0
"""Divides the logits in `self_correction`. A higher one softens the previous prediction that the loss pulls towards."""
SCORE_LOSS_WEIGHT = 1.0
"""Weights the loss that holds SAM's IoU and presence scores, whose calibration fusion and loss detection rely on."""
MAX_DICE = 0.985
"""About the most that a mask can score on SAM's coarse grid. A fit that would have to beat this is not started."""
BATCH_EXAMPLES = 4
"""The most in a step."""

Progress = Callable[[float], None]
"""A callback that is given the share of a fit that is done. It may raise, to abandon the fit."""


def tensor(sam: Sam, values: Array) -> Tensor:
    """For PyTorch to train on, whatever arrays the back end has."""
    return torch.as_tensor(values, dtype=torch.float32, device=sam.device)


def fit(
    sam: Sam, example_sets: Sequence[Sequence[Example]], settings: FitSettings, progress: Progress
) -> list[Array | None]:
    """An adapter for each object's list of examples. Seeded, so the same examples give the same adapter."""
    decodes = max(1, MAX_TOKENS // (sam.size // 16) ** 2 // len(example_sets))
    steps = min(settings.steps, decodes)
    batch = min(BATCH_EXAMPLES, decodes // steps)
    adapters: list[Array | None] = []

    def report(share: float) -> None:
        progress((len(adapters) + share) / len(example_sets))

    for examples in example_sets:
        fitted = _fit_one(sam, examples, settings, steps, batch, report)
        adapters.append(None if fitted is None else sam.upload(fitted.cpu().numpy()))
    return adapters


def _fit_one(
    sam: Sam, examples: Sequence[Example], settings: FitSettings, steps: int, batch: int, progress: Progress
) -> Tensor | None:
    """Every fourth view is held out. An adapter that does not clearly gain on those is dropped, and None returned."""
    conditioned = []
    for example in examples:
        progress(0)
        conditioned.append(tensor(sam, sam.attend_to_memory(example.features.coarse, [example.query])))
    held_out = [i for i, example in enumerate(examples) if example.truth is not None][1::4]
    training = [i for i in range(len(examples)) if i not in held_out]
    identity = tensor(sam, afc.identity())

    def forward(picked: Sequence[int], adapter: Tensor) -> tuple[Tensor, Tensor]:
        return _forward(sam, [examples[i] for i in picked], [conditioned[i] for i in picked], adapter)

    def held_out_dice(adapter: Tensor) -> float:
        logits, scores = forward(held_out, adapter)
        masks = logits[range(len(logits)), scores[:, :3].argmax(1)] > 0
        truths = torch.stack([tensor(sam, examples[i].truth) for i in held_out]) > 0.5
        return float(2 * (masks & truths).sum() / (masks.sum() + truths.sum() + 1))

    to_beat = held_out_dice(identity) + settings.least_gain
    if to_beat >= MAX_DICE:
        return None
    unfitted_scores = cache(lambda i: forward([i], identity)[1])
    adapter, order = identity.clone().requires_grad_(), np.random.default_rng(0)
    optimiser = torch.optim.AdamW([adapter], settings.learning_rate, weight_decay=0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.1, steps)
    for step in range(steps):
        progress(step / steps)
        picked = order.choice(training, min(batch, len(training)), replace=False).tolist()
        logits, scores = forward(picked, adapter)
        loss = SCORE_LOSS_WEIGHT * functional.mse_loss(scores, torch.cat([unfitted_scores(i) for i in picked]))
        for example, output in zip((examples[i] for i in picked), logits, strict=True):
            loss = loss + settings.self_correction * self_correction(output, tensor(sam, example.previous)) / len(
                picked
            )
            if example.truth is not None:
                loss = loss + segmentation_loss(output, tensor(sam, example.truth)) / len(picked)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return adapter.detach() if held_out_dice(adapter.detach()) > to_beat else None


def _forward(sam: Sam, examples: list[Example], conditioned: list[Tensor], adapter: Tensor) -> tuple[Tensor, Tensor]:
    """The three masks that tracking chooses from (B, 3, S / 4, S / 4), and SAM's scores (B, 4)."""
    levels = zip(*((example.features.coarse, *example.features.detail) for example in examples), strict=True)
    coarse, *detail = (torch.cat([tensor(sam, maps) for maps in level]) for level in levels)
    queries = [example.query for example in examples]
    support, mask, *prompts = (tensor(sam, values) for values in (*sam.support(queries), *sam.prompts(queries)))
    features = afc.corrected(coarse, torch.cat(conditioned), support, mask, adapter[None], torch)
    logits, ious, presence, _ = sam.decoder()(*detail, features, *prompts)
    return logits[:, 1:], torch.cat([ious[:, 1:], presence[:, None] / 10], 1)


def segmentation_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """Cross-entropy and Dice (Eq. 8) of masks (K, H, W) against one truth (H, W)."""
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, truth.expand_as(logits))
    probs = logits.sigmoid()
    dice = (2 * (probs * truth).sum((1, 2)) + 1) / (probs.sum((1, 2)) + truth.sum() + 1)
    return (1 - DICE_SHARE) * cross_entropy + DICE_SHARE * (1 - dice).mean()


def self_correction(logits: Tensor, previous: Tensor) -> Tensor:
    """KL divergence from the previous prediction, softened by the temperature (Eq. 6-7)."""
    pair = logits, previous.expand_as(logits)
    current, target = (functional.logsigmoid(torch.stack([x, -x]) / TEMPERATURE) for x in pair)
    return functional.kl_div(current, target, reduction="none", log_target=True).sum(0).mean() * TEMPERATURE**2
