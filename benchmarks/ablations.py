"""The core's rules, and how to take each out. `benchmarks.validate --without RULE` scores what that costs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from msgspec.structs import replace

from segcast.configs import Settings

NEVER = 1e9
RULES: dict[str, dict[str, Any]] = {
    "self-prompts": {"self_prompts": False},
    "second-opinion": {"second_opinion": False},
    "correlation": {"correlation": 0},
    "overlays": {"overlays": False},
    "edges": {"edges": False},
    "undamping": {"undamping": 0},
    "returns": {"drawings": 0},
    "student": {"student_trust": 0},
    "registration": {"segcast.tracking.keyframes.blend_in": lambda tracks, *_: tracks},
    "distractors": {"segcast.tracking.fusion.split_distractors": lambda sdf, *_: (sdf, None)},
    "sure": {"segcast.tracking.fusion.SURE_IOU": 0},
    "specks": {"segcast.modes.track.predictions.SPECK": 0},
    "bias": {"segcast.tracking.student.BIAS": 0},
    "balance": {"segcast.tracking.student.BALANCE": 0},
    "trail": {"segcast.tracking.student.TRAIL_CELLS": NEVER},
    "events": {"segcast.tracking.screen.LEAST_CHANGE": NEVER, "segcast.tracking.screen.OTHER_LIGHT": NEVER},
}
"""A name with no dot is a setting of `track`. The others are patched."""


@contextmanager
def without(rule: str | None, settings: Settings) -> Iterator[Settings]:
    changes = RULES[rule] if rule else {}
    with ExitStack() as stack:
        for target in (name for name in changes if "." in name):
            stack.enter_context(patch(target, changes[target]))
        own = {name: value for name, value in changes.items() if "." not in name}
        yield replace(settings, track=replace(settings.track, **own))
