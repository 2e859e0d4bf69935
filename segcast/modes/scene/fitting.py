"""Fits scene mode to augmented views of labelled pictures: the dense head, then CycleSAM's two stages."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segcast import labels, limits
from segcast.engine import cycle, weights
from segcast.engine.dense import Examples, Shape
from segcast.engine.fitting import Progress, segmentation_loss, tensor
from segcast.engine.profile import Header, Profile
from segcast.labels import LabelledPicture
from segcast.modes.scene.model import SceneModel
from segcast.prompters.geometry import resize
from segcast.prompters.scope import augment_view

MATCH_STEPS, MATCH_LR = 80, 4e-3
"""Adam's steps, of one view each, and its learning rate in stage 1. The fit's time grows with the steps."""
MASK_VIEWS, MASK_STEPS, MASK_LR = 5, 20, 0.1
"""The views, Adam's steps and its learning rate in stage 2. The views are few since SAM must encode each one."""
KEPT_CELLS = 1000
"""A profile keeps about this many of each picture's examples. Each takes 4 kB."""


class Views(NamedTuple):
    """A picture at the backbone's size, and then its augmented copies."""

    pictures: list[LabelledPicture]
    features: list[Tensor]
    shares: Tensor


def teach(
    model: SceneModel,
    references: Sequence[LabelledPicture],
    names: Mapping[int, str],
    progress: Progress,
    base: Profile | None = None,
) -> Profile:
    """Fits a profile to the references, and to all that a `base` has learnt. The same inputs give the same profile.

    CycleSAM's two stages take most of the time after the backbone, and are fitted only for new classes.
    """
    if base:
        base.check_learns()
    limits.check_references(count := len(references) + (len(base.references) if base else 0))
    ids = sorted({label for _, image in references for label in labels.ids(image)} | {*(base.ids if base else ())})
    limits.check_count(len(ids))
    settings, random = model.settings, np.random.default_rng(count)
    copies, views = max(2, round(settings.views / count**0.5)), list[Views]()
    for reference in references:
        report = partial(_share_of, progress, 0.6 * len(views) / len(references), 0.6 / len(references))
        views.append(_views(model, reference, copies, ids, random, report))

    names, (_, channels, rows, columns) = {**(base.header.names if base else {}), **names}, views[0].features[0].shape
    header = Header(
        backbone=weights.describe(settings.backbone),
        names={label: names.get(label, f"object {label}") for label in ids},
        references=(count, channels // settings.levels, rows, columns),
        scales=base.header.scales if base else settings.scales,
        cycle_penalty=settings.cycle_penalty,
        head=Shape(settings.levels),
    )
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        _fit_head(profile := Profile(header).to(model.sam.device), views, base)
    if base:
        profile.take_matching(base)
    if not base or base.ids != ids:
        _fit_cycle_sam(model, profile, views, partial(_share_of, progress, 0.65, 0.35), shared=not base)
    if base:
        profile.take_matching(base)
    return profile.requires_grad_(False)


def _share_of(progress: Progress, start: float, length: float, done: float) -> None:
    progress(start + length * done)


def _fit_head(profile: Profile, views: list[Views], base: Profile | None) -> None:
    """Also gives the profile its references, and the examples that it keeps."""
    examples, earlier = [profile.dense.examples_of(one.features, one.shares) for one in views], []
    references, shares = [profile.deepest(one.features[0]) for one in views], [one.shares[:1, 1:] for one in views]
    if base:
        rows, classes = [profile.ids.index(label) for label in base.ids], len(profile.ids)
        earlier = [Examples(base.cells, _widened(base.targets, [0, *(row + 1 for row in rows)], 1 + classes))]
        references, shares = [base.references, *references], [_widened(base.shares, rows, classes), *shares]
    profile.references, profile.shares = torch.cat(references), torch.cat(shares)
    profile.dense.fit(Examples.joined([*earlier, *examples]))
    profile.keep(Examples.joined([*earlier, *(one.sampled(KEPT_CELLS) for one in examples)]))


def _views(
    model: SceneModel,
    reference: LabelledPicture,
    count: int,
    ids: list[int],
    random: np.random.Generator,
    progress: Progress,
) -> Views:
    pictures = [LabelledPicture(resize(reference.rgb, model.size), reference.labels)]
    pictures += [LabelledPicture(*augment_view(*reference, model.size, random)) for _ in range(count)]
    features: list[Tensor] = []
    for rgb, _ in pictures:
        progress(len(features) / len(pictures))
        features.append(model.features(rgb))
    shares = torch.stack([_class_shares(image, ids, features[0].shape[2:]) for _, image in pictures])
    return Views(pictures, features, shares.to(model.sam.device))


def _widened(values: Tensor, rows: list[int], count: int) -> Tensor:
    """With its second axis spread to these of `count` rows, and 0 in the others."""
    wide = values.new_zeros(len(values), count, *values.shape[2:])
    wide[:, rows] = values
    return wide


def _fit_cycle_sam(model: SceneModel, profile: Profile, views: list[Views], progress: Progress, shared: bool) -> None:
    """On the augmented copies, the pictures taking turns. Without `shared`, only each class's own weights change."""
    order = [(one, copy) for copy in range(1, len(views[0].pictures)) for one in views]
    pictures, features = [one.pictures[copy] for one, copy in order], [one.features[copy] for one, copy in order]
    shares = torch.stack([one.shares[copy] for one, copy in order])
    if shared:
        profile.familiarity = torch.stack([profile.compare(view)[1].mean() for view in features]).median()
    profile.cycle.laterals.requires_grad_(shared)
    _fit_matching(profile, features, shares, partial(_share_of, progress, 0, 0.6))
    _fit_mask_weights(model, profile, pictures, features, partial(_share_of, progress, 0.6, 0.4))


def _class_shares(image: np.ndarray, ids: list[int], grid: Sequence[int]) -> Tensor:
    """(1 + K, h, w): the share of each cell that is background, and each class. Unlabelled pixels are neither."""
    masks = (np.float32(image == label) for label in (0, *ids))
    planes = [cv2.resize(mask, tuple(grid)[::-1], interpolation=cv2.INTER_AREA) for mask in masks]
    return torch.from_numpy(np.stack(planes))


def _fit_matching(profile: Profile, features: list[Tensor], shares: Tensor, progress: Progress) -> None:
    """Stage 1: the pyramid, the projectors and the scales' weights, and then each class's threshold (Eq. 1)."""
    inside, labelled = shares[:, 1:], shares.sum(1, keepdim=True)
    optimiser = torch.optim.Adam(profile.cycle.parameters(), MATCH_LR)
    for step in range(MATCH_STEPS):
        progress(step / MATCH_STEPS)
        view = step % len(features)
        similarity, cosines = profile.match(features[view])
        loss = cycle.contrastive_loss(cosines, inside[view], labelled[view])
        loss = loss + cycle.mean_over((similarity.clamp(min=0) - inside[view]).abs(), labelled[view]).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    with torch.no_grad():
        similarities = torch.cat([profile.match(view)[0] for view in features], 1)
        means = [cycle.mean_over(similarities, torch.cat(list(part), 1)) for part in (inside, labelled - inside)]
        profile.thresholds = (means[0] + means[1]) / 2


def _fit_mask_weights(
    model: SceneModel,
    profile: Profile,
    views: list[LabelledPicture],
    features: list[Tensor],
    progress: Progress,
) -> None:
    """Stage 2: each class's mix of SAM's three masks, by Dice and cross-entropy, as in PerSAM."""
    examples = []
    for done, ((rgb, image), view_features) in enumerate(zip(views[:MASK_VIEWS], features, strict=False)):
        progress(done / MASK_VIEWS)
        masks = model.sam_masks(rgb, model.prompts(model.findings(profile, rgb, view_features)))
        for row in {row for row, _ in masks}:
            parts = tensor(model.sam, np.stack([candidates for mask_row, candidates in masks if mask_row == row]))
            truth = tensor(model.sam, image == profile.ids[row])
            examples.append((row, parts, functional.adaptive_avg_pool2d(truth[None], parts.shape[2])[0]))
    optimiser = torch.optim.Adam([profile.mask_weights], MASK_LR)
    for _ in range(MASK_STEPS if examples else 0):
        mix = profile.mask_weights.softmax(1)[..., None, None]
        losses = [segmentation_loss((mix[row] * parts).sum(1).amax(0)[None], truth) for row, parts, truth in examples]
        optimiser.zero_grad()
        torch.stack(losses).mean().backward()
        optimiser.step()
