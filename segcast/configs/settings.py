"""Every setting, with its type, range and default. docs/settings.md says what each one costs."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Backend = Literal["auto", "cpu", "cuda", "tensorrt"]
Share = Annotated[float, Meta(ge=0.01, le=1)]
Weight = Annotated[float, Meta(ge=-50, le=50)]
Distances = Annotated[tuple[Annotated[float, Meta(ge=-10_000, le=10_000)], ...], Meta(max_length=16)]
STUDENT, STUDENT_SIZE = "mobilenetv3-large", (256, 320)
"""The student's network, and the height and width that every frame is stretched to for it."""
PATCH_PX = 14
"""The side of a cell of scene mode's features."""
DEPTHS = (0.5, 0.75, 1.0)
"""DINOv2's features are taken after these shares of its layers. The earlier ones know more of texture and colour."""


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ModelSettings(Section, frozen=True):
    name: str = "sam2.1-hiera-tiny"
    size: Annotated[int, Meta(ge=128, le=1024, multiple_of=32)] = 320
    memory_frames: Annotated[int, Meta(ge=0, le=7)] = 4
    near: Annotated[float, Meta(ge=0.3, le=1)] = 0.5
    exact: bool = False
    every: Annotated[int, Meta(ge=1, le=1000)] = 1
    objects: Annotated[int, Meta(ge=1, le=32)] = 3


class TrackSettings(Section, frozen=True):
    method: Literal["fused", "flow", "sam", "oralsam"] = "fused"
    self_prompts: bool = True
    second_opinion: bool = True
    crop: Annotated[float, Meta(ge=1.2)] = 2.3
    model_trust: Annotated[float, Meta(gt=0, le=1000)] = 0.3
    student_trust: Annotated[float, Meta(ge=0, le=100)] = 0.05
    threshold: Annotated[float, Meta(ge=-4, le=4)] = -0.4
    undamping: Annotated[float, Meta(ge=0, le=2)] = 1.0
    edges: bool = True
    drawings: Annotated[int, Meta(ge=0, le=4)] = 1
    overlays: bool = True
    correlation: Annotated[float, Meta(ge=0, le=4)] = 0.5


class ConfidenceSettings(Section, frozen=True):
    """After the three limits come the weights of `tracking.confidence`'s witnesses. `benchmarks.validate` fits them."""

    lost_below: Share = 0.2
    found_above: Share = 0.4
    learn_above: Share = 0.6
    bias: Weight = -0.11
    annotation: Weight = 3.02
    templates: Weight = 3.01
    scene: Weight = 2.32
    agreement: Weight = 0.29
    contrast: Weight = 0.2
    first_contrast: Weight = 1.32
    brightness: Weight = 2.99
    correlation: Weight = 0.04
    presence: Weight = 0.71
    iou: Weight = 0.4
    overlap: Weight = 0.69
    seconded: Weight = 0.93
    flow: Weight = 0.66


class FitSettings(Section, frozen=True):
    steps: Annotated[int, Meta(ge=0, le=10_000)] = 0
    views: Annotated[int, Meta(ge=2, le=256)] = 12
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 5e-4
    least_gain: Annotated[float, Meta(ge=-1, le=1)] = 0.02
    self_correction: Annotated[float, Meta(ge=0, le=10)] = 0.002


class SceneSettings(Section, frozen=True):
    backbone: str = "dinov2-small"
    width: Annotated[int, Meta(ge=112, le=1400, multiple_of=PATCH_PX)] = 644
    height: Annotated[int, Meta(ge=112, le=1400, multiple_of=PATCH_PX)] = 364
    views: Annotated[int, Meta(ge=2, le=256)] = 20
    dense: bool = True
    votes: Annotated[float, Meta(ge=0, le=4)] = 0.7
    cycle_penalty: Annotated[float, Meta(ge=0, le=2)] = 0.3
    scales: Annotated[int, Meta(ge=1, le=4)] = 3
    points: Annotated[int, Meta(ge=1, le=16)] = 4
    negatives: bool = True
    threshold: bool = True

    @property
    def levels(self) -> int:
        """The number of equal groups of channels that the backbone gives."""
        return len(DEPTHS) if self.backbone.startswith("dinov2") else 1


class Settings(Section, frozen=True):
    mode: Literal["track", "scene"] = "track"
    backend: Backend = "auto"
    beats: bool = False
    at: Distances = ()
    model: ModelSettings = ModelSettings()
    track: TrackSettings = TrackSettings()
    confidence: ConfidenceSettings = ConfidenceSettings()
    fit: FitSettings = FitSettings()
    scene: SceneSettings = SceneSettings()

    @property
    def models(self) -> list[str]:
        return [*[self.model.name] * self.needs_sam, *[self.scene.backbone] * (self.mode == "scene"), STUDENT]

    @property
    def needs_sam(self) -> bool:
        """Whether it is needed for more than to outline a click or a box."""
        return self.mode == "scene" or self.track.method != "flow"

    @property
    def prompt_points(self) -> int:
        """The length of this mode's prompts, with their padding."""
        return 1 + (self.scene.points * (1 + self.scene.negatives) if self.mode == "scene" else 1)
