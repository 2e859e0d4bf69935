"""Turns one annotation into a short made-up video with known masks, for the AFC adapters to learn from."""

from collections.abc import Callable

import cv2
import numpy as np

from segcast.engine.examples import MAX_TOKENS, Example
from segcast.engine.sam import MemoryEntry, Query, Sam
from segcast.prompters.geometry import resize
from segcast.prompters.self_prompts import NO_POINTS
from segcast.prompters.views import augment_photometric, random_warp
from segcast.tracking.track import Progress

Prompter = Callable[[np.ndarray, int], np.ndarray]
"""From a sdf and a frame number to the points that tracking would send."""


def augment(
    sam: Sam,
    rgb: np.ndarray,
    sdfs: list[np.ndarray],
    annotated: list[MemoryEntry],
    views: int,
    prompter: Prompter,
    progress: Progress,
) -> list[list[Example]]:
    """Examples for each object, given the annotated crop (S, S, 3) and the objects' sdfs and memories on it.

    SAM tracks through the views with its own answers as memory, as it will on the feed, so that the adapter meets
    the errors that build up there.
    """
    random, small = np.random.default_rng(0), (sam.size // 4,) * 2
    examples: list[list[Example]] = [[] for _ in sdfs]
    rings: list[tuple[MemoryEntry, ...]] = [() for _ in sdfs]
    predictions = [np.clip(sdf, -10, 10) for sdf in sdfs]
    views = min(views, max(2, MAX_TOKENS // 3 // (sam.size // 16) ** 2 // len(sdfs)))
    for view in range(views):
        progress(view / views)
        origins = random_warp(rgb.shape[:2], random)
        features = sam.encode(augment_photometric(_moved(rgb, origins), random))
        truths = [_moved(sdf, origins) for sdf in sdfs]
        queries = [
            Query(prompter(truth, view) if view % 2 or not sam.has_memory else NO_POINTS, None, (first, *ring))
            for truth, first, ring in zip(truths, annotated, rings, strict=True)
        ]
        answers = sam.segment(features, queries)
        best = [1 + int(answer.ious[1:].argmax()) for answer in answers]
        logits = [resize(answer.logits[k], rgb.shape) for answer, k in zip(answers, best, strict=True)]
        masks = np.stack(logits) > 0
        memories = sam.encode_memory(
            features, masks, [answer.pointers[k] for answer, k in zip(answers, best, strict=True)]
        )
        back = cv2.invertAffineTransform(cv2.estimateAffine2D(*_corners(origins))[0])
        for i, truth in enumerate(truths):
            previous = resize(_moved(predictions[i], origins), small)
            examples[i].append(Example(features, queries[i], resize((truth > 0).astype(np.float32), small), previous))
            rings[i] = (memories[i], *rings[i])[: max(1, sam.slots - 1)]
            predictions[i] = cv2.warpAffine(logits[i], back, rgb.shape[:2], flags=cv2.WARP_INVERSE_MAP, borderValue=-10)
    return examples


def _moved(image: np.ndarray, origins: np.ndarray) -> np.ndarray:
    return cv2.remap(image, origins, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _corners(origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.mgrid[0 : origins.shape[0] : 32, 0 : origins.shape[1] : 32].reshape(2, -1)
    return np.c_[columns, rows].astype(np.float32), origins[rows, columns]
