"""Masks as the objects of a result: named, encoded and measured."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from segcast.measures import calipers
from segcast.measures.shapes import cleaned, measure
from segcast.project.registry import Registry
from segcast.prompters.geometry import Window
from segcast.wire import Measures, Object, Result, Rle, Spacing, rle


def objects_of(
    labels: np.ndarray, confidences: Mapping[int, float], registry: Registry, spacing: Spacing | None
) -> tuple[Object, ...]:
    """The objects of a label image that are given a confidence. One with no pixel is lost."""
    objects = []
    for label, mask in rle.encode(labels, sorted(confidences)).items():
        box = Window(*rle.box(mask))
        measures = measure(labels[box.slices] == label, spacing, (box.x, box.y), registry.is_curve(label))
        objects.append(listed(label, registry, mask, measures, confidences[label]))
    return tuple(objects)


def listed(label: int, registry: Registry, mask: Rle, measures: Measures | None, confidence: float = 0) -> Object:
    lost = Object(
        label, registry.name(label), "lost", 0.0, mask, serial=registry.serials[label], curve=registry.is_curve(label)
    )
    return replace(lost, state="tracked", confidence=round(confidence, 3), measures=measures) if measures else lost


def remeasured(found: Object, mask: np.ndarray, spacing: Spacing | None) -> Object:
    """The object with another mask or spacing. Its caliper is read again along the same line."""
    if not (measures := measure(mask, spacing, curve=found.curve)):
        return replace(found, state="lost", confidence=0.0, mask=Rle.of(mask), measures=None, caliper=None)
    packed, reading = Rle.of(mask), None
    if found.caliper:
        ends = np.array([found.caliper.start, found.caliper.end])
        reading = calipers.reading(ends if packed == found.mask else calipers.crossing(cleaned(mask), ends), spacing)
    return replace(found, state="tracked", mask=packed, measures=measures, caliper=reading)


def measured(result: Result, spacing: Spacing | None) -> Result:
    objects = tuple(remeasured(found, found.mask.decode(), spacing) for found in result.objects)
    return replace(result, objects=objects, spacing=spacing)


def rescaled(result: Result, spacing: Spacing | None) -> Result:
    return result if spacing == result.spacing else measured(result, spacing)


def overdrawn(result: Result, masks: Mapping[int, np.ndarray], registry: Registry) -> Result:
    """The result with what a person drew. Drawings stay whole, even where they overlap, and tracked masks give way."""
    if not masks:
        return result
    free, objects = ~np.any(list(masks.values()), 0), {found.id: found for found in result.objects}
    for label, found in objects.items():
        objects[label] = found if label in masks else remeasured(found, found.mask.decode() & free, result.spacing)
    for label, mask in masks.items():
        sure = replace(
            objects.get(label) or listed(label, registry, Rle.of(mask), None),
            confidence=1.0,
            drawn=True,
            origin="drawn",
            curve=registry.is_curve(label),
        )
        objects[label] = remeasured(sure, mask, result.spacing)
    return replace(result, objects=tuple(found for _, found in sorted(objects.items())))
