"""Scene mode's model: finds the references' classes in each frame afresh (CycleSAM).

A dense head says what is where, CycleSelect prompts SAM for each instance, and SAM's masks sharpen the result. With
`dense` off it is the paper's method: one prompt a class, and SAM's mask as the answer.
"""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from segcast.configs import SceneSettings
from segcast.configs.settings import PATCH_PX
from segcast.engine import weights
from segcast.engine.arrays import Runner
from segcast.engine.fitting import Progress, tensor
from segcast.engine.profile import Profile
from segcast.engine.sam import Query, Sam
from segcast.errors import InputError
from segcast.prompters import cycle_select, matching
from segcast.prompters.geometry import resize, sdf_of
from segcast.prompters.scope import field_of_view
from segcast.tracking import appearance
from segcast.tracking.student import Student
from segcast.tracking.track import Adapters, Appearance, Evidence, Measurement, Request, Track

SAM_WEIGHT, SAM_LIMIT = 0.5, 6.0
"""SAM's logits, clipped to this limit so that they cannot overrule a sure head, are added to it with this weight."""
SMALLEST_SHARE = 0.003
"""An instance under this share of the picture is too small to prompt SAM with, and is left to the head."""
STEADINESS = 0.8
"""The logit that a class gains where flow carried its last mask. It damps flicker."""
UNFAMILIAR, FAMILIAR = 0.6, 0.75
"""Mean cosines with the references. Under the first a frame gets no masks, and confidence is full from the second."""
LEAST_LIT = 0.1
"""A frame with less than this share of it lit is black, and gets no masks."""


@dataclass(frozen=True)
class Findings:
    """What the backbone says of a picture, on SAM's mask grid."""

    logits: np.ndarray
    """(1 + K, M, M), the background first."""
    margins: np.ndarray
    """(K, M, M): CycleSelect's similarity above each class's threshold."""
    view: np.ndarray
    resemblance: float


class SceneModel:
    def __init__(self, sam: Sam, student: Student, backbone: Runner, settings: SceneSettings) -> None:
        self.sam, self.student, self.backbone, self.settings = sam, student, backbone, settings
        self.size = settings.height, settings.width
        self.profile: Profile | None = None

    def use(self, profile: Profile) -> None:
        self.check(profile)
        self.profile = profile.to(self.sam.device)

    def check(self, profile: Profile) -> None:
        backbone, (*_, rows, columns) = weights.describe(self.settings.backbone), profile.header.references
        if profile.header.backbone != backbone:
            raise InputError(
                f"the profile is for the backbone {profile.header.backbone}, and the settings give {backbone}"
            )
        if (size := (rows * PATCH_PX, columns * PATCH_PX)) != self.size:
            raise InputError(f"the profile needs scene.width = {size[1]} and scene.height = {size[0]}")

    def measure(self, request: Request) -> dict[int, Measurement]:
        return {label: Measurement.of(request.tracks[label], track) for label, track in self._detect(request).items()}

    def _detect(self, request: Request) -> dict[int, Track]:
        profile, grid = self.profile, request.picture.sdf_size
        assert profile is not None
        rgb = resize(request.picture.rgb, self.size)
        findings = self.findings(profile, rgb, self.features(rgb))
        if findings.view.mean() < LEAST_LIT or findings.resemblance < UNFAMILIAR:
            return {label: track.restarted(None) for label, track in request.tracks.items()}

        logits = self._with_sam(profile, findings, self.sam_masks(request.picture.rgb, self.prompts(findings)))
        logits = np.stack([resize(plane, grid) for plane in logits])
        rows = {label: row for row, label in enumerate(profile.ids, 1) if label in request.tracks}
        for label, row in rows.items():
            if (carried := request.tracks[label].sdf) is not None:
                logits[row] += STEADINESS * (carried > 0)
        winners = logits.argmax(0) * field_of_view(resize(rgb, grid))
        chances = 1 / np.exp(logits - logits.max(0)).sum(0)
        sureness = min(1, (findings.resemblance - UNFAMILIAR) / (FAMILIAR - UNFAMILIAR))
        features, tracks = request.features or self.student.features(request.picture), {}
        for label, row in rows.items():
            tracks[label] = request.tracks[label].restarted(None)
            if (mask := winners == row).any():
                # The references vouch for each answer, so its templates start afresh.
                known = Appearance(tracks[label].appearance.head)
                evidence = Evidence(iou=sureness * float(chances[mask].mean()))
                found = Track((), sdf_of(mask), evidence, appearance=known)
                tracks[label] = appearance.examine(appearance.learn(found, features, request.picture.clock_s), features)
        return tracks

    def fit(self, tracks: dict[int, Track], progress: Progress) -> Adapters:
        """Scene mode learns before a run, from its references."""
        return {}

    def features(self, rgb: np.ndarray) -> Tensor:
        return tensor(self.sam, self.backbone(self.sam.upload(rgb)[None])[0])

    def coarse_features(self, rgb: np.ndarray) -> np.ndarray | None:
        """A picture's map for `prompters.matching`, or None if it is black."""
        if field_of_view(rgb := resize(rgb, self.size)).mean() < LEAST_LIT:
            return None
        return _coarse(self.features(rgb).chunk(self.settings.levels, 1)[-1])[0]

    def coarse_references(self, profile: Profile) -> list[np.ndarray]:
        return [*_coarse(profile.references)]

    @torch.no_grad()
    def findings(self, profile: Profile, rgb: np.ndarray, features: Tensor) -> Findings:
        side, view = (self.sam.size // 4,) * 2, field_of_view(rgb).astype(np.float32)
        margins = profile.match(features)[0] - profile.thresholds[:, None, None]
        votes, resemblance = profile.compare(features)
        chances = profile.dense(features, self.settings.votes * votes, len(profile.references))
        coarse = torch.cat([chances, margins, resemblance[None]])
        maps = torch.nn.functional.interpolate(coarse[None], side, mode="bilinear")[0].cpu().numpy()
        above, lit = maps[len(chances) : -1], resize(view, side) > 0.5
        return Findings(
            np.log(maps[: len(chances)] + 1e-3), above, lit, float(maps[-1][lit].mean()) if lit.any() else 0.0
        )

    def prompts(self, findings: Findings) -> list[tuple[int, np.ndarray]]:
        """A class's row and a prompt, for each instance that passes its class's threshold."""
        settings, winners, prompts = self.settings, findings.logits.argmax(0) * findings.view, []
        for row, margin in enumerate(findings.margins):
            allowed = findings.view & ((margin > 0) | (not settings.threshold))
            outside = findings.view if settings.negatives else None
            if not settings.dense:
                prompts += (
                    [(row, cycle_select.prompt(margin, allowed, outside, settings.points))] if allowed.any() else []
                )
                continue
            if outside is not None:
                outside = outside & ~cv2.dilate(np.uint8(winners == row + 1), np.ones((9, 9))).view(bool)
            for instance in cycle_select.instances(winners == row + 1, SMALLEST_SHARE * winners.size):
                depth = cv2.distanceTransform(instance.view(np.uint8), cv2.DIST_L2, 3)
                if (core := allowed & (depth >= 0.4 * depth.max())).any():
                    apart_px = max(2, int(np.sqrt(instance.sum()) / 2.5))
                    prompts.append((row, cycle_select.prompt(margin, core, outside, settings.points, apart_px)))
        return prompts

    def sam_masks(self, rgb: np.ndarray, prompts: list[tuple[int, np.ndarray]]) -> list[tuple[int, np.ndarray]]:
        """A class's row and SAM's three masks (3, M, M), for each prompt."""
        if not prompts:
            return []
        features = self.sam.encode(resize(rgb, (self.sam.size,) * 2))
        answers = self.sam.segment(features, [Query(points) for _, points in prompts])
        return [(row, answer.logits[1:]) for (row, _), answer in zip(prompts, answers, strict=True)]

    def _with_sam(self, profile: Profile, findings: Findings, masks: list[tuple[int, np.ndarray]]) -> np.ndarray:
        mix = profile.mask_weights.softmax(1).cpu().numpy()
        best: dict[int, np.ndarray] = {}
        for row, three in masks:
            best[row] = np.maximum(best.get(row, -np.inf), (mix[row, :, None, None] * three).sum(0))
        logits = findings.logits.copy() if self.settings.dense else np.zeros_like(findings.logits)
        # A class that the head names nowhere is absent. It must not inherit the rim that SAM trims from another.
        named = np.unique(findings.logits.argmax(0)[findings.view])
        for row, margin in enumerate(findings.margins):
            if row in best:
                logits[row + 1] += SAM_WEIGHT * (
                    best[row].clip(-SAM_LIMIT, SAM_LIMIT) if self.settings.dense else best[row]
                )
            elif not (self.settings.dense and row + 1 in named) or (self.settings.threshold and margin.max() <= 0):
                logits[row + 1] = -100
        return logits


def _coarse(features: Tensor) -> np.ndarray:
    return matching.unit(torch.nn.functional.avg_pool2d(features, 2).movedim(1, 3).cpu().numpy())
