"""Fits scene mode to augmented views of labelled pictures: the dense head, then CycleSAM's two stages."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from segcast import labels, limits
from segcast.engine import cycle, weights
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


def teach(
    model: SceneModel, references: Sequence[LabelledPicture], names: Mapping[int, str], progress: Progress
) -> Profile:
    """Fits a profile to the references. It is seeded, so the same references give the same profile."""
    limits.check_references(len(references))
    ids = sorted({label for _, image in references for label in labels.ids(image)})
    limits.check_count(len(ids))
    settings, random, count = model.settings, np.random.default_rng(0), len(references)
    views = [(resize(rgb, model.size), image) for rgb, image in references]
    extra = round(settings.views * count**0.5)
    views += [augment_view(*references[view % count], model.size, random) for view in range(extra)]
    features: list[Tensor] = []
    for rgb, _ in views:
        progress(0.6 * len(features) / len(views))
        features.append(model.features(rgb))
    shares = torch.stack([_class_shares(image, ids, features[0].shape[2:]) for _, image in views]).to(model.sam.device)

    named = {label: names.get(label, f"object {label}") for label in ids}
    _, channels, rows, columns = features[0].shape
    backbone, shape = weights.describe(settings.backbone), (count, channels, rows, columns)
    header = Header(backbone, named, shape, settings.scales, settings.cycle_penalty)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        profile = Profile(header).to(model.sam.device)
    profile.references, profile.shares = torch.cat(features[:count]), shares[:count, 1:].clone()
    profile.familiarity = torch.stack([profile.resemblance(view).mean() for view in features[count:]]).median()
    profile.dense.fit(features, shares)
    _fit_matching(profile, features[count:], shares[count:], lambda share: progress(0.65 + 0.2 * share))
    _fit_mask_weights(model, profile, views[count:], features[count:], lambda share: progress(0.85 + 0.15 * share))
    return profile.requires_grad_(False)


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
    views: list[tuple[np.ndarray, np.ndarray]],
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
