"""Scores segcast on a user's own labelled clips. Only a clip's first mask reaches the segmenter."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from segcast import labels
from segcast.errors import InputError
from segcast.formats.annotations import read_drawings
from segcast.formats.label_images import Colour, read_labels
from segcast.segmenter import Segmenter
from segcast.stream.sources import EndedEarly, open_source
from segcast.study.metrics import Scores, score


@dataclass(frozen=True)
class LabelledClip:
    name: str
    video: Path
    masks: dict[int, Path]


def find_clips(folder: Path) -> list[LabelledClip]:
    """The folder itself if it is a clip, or else those in it. A clip holds `video.*` and numbered `masks/`."""
    clips = []
    for masks in sorted(folder.glob("masks")) or sorted(folder.glob("*/masks")):
        videos = list(masks.parent.glob("video*"))
        files = [file for file in masks.iterdir() if re.fullmatch(r"[^.]*\d+\.png", file.name, re.IGNORECASE)]
        numbered = {int(re.findall(r"\d+", file.stem)[-1]): file for file in files}
        if len(videos) != 1:
            raise InputError(f"{masks.parent} holds {len(videos)} files named video.*, and needs one")
        if len(numbered) < max(2, len(files)):
            raise InputError(f"{masks} needs two or more PNG files, each with its own frame number, such as 00000.png")
        clips.append(LabelledClip(masks.parent.resolve().name, videos[0], numbered))
    if not clips:
        raise InputError(f"{folder} holds no clip; a clip is a folder with video.* and masks/00000.png and on")
    return clips


def evaluate(clip: LabelledClip, segmenter: Segmenter) -> Iterator[tuple[int, int, Scores]]:
    """Frame, object and scores, for each labelled frame after the first."""
    segmenter.reset()
    start, index = min(clip.masks), -1
    colours: dict[Colour, int] = {}
    annotation = read_drawings(clip.masks[start], colours=colours).image()
    source = open_source(str(clip.video))
    try:
        for index, frame in source.numbered(0):
            if index - frame.skipped <= start < index:
                raise InputError(f"frame {start} is annotated, but {source.label} is damaged there")
            if index < start:
                continue
            result = segmenter.step(frame.rgb, annotation if index == start else None, seconds=1 / source.fps)
            if index > start and index in clip.masks:
                truth = read_labels(clip.masks[index], colours)
                labels.check_fit(truth, result.size, str(clip.masks[index]))
                for label in labels.ids(annotation):
                    yield index, label, score((result.labels == label) & (truth != labels.UNLABELLED), truth == label)
            if index >= max(clip.masks):
                return
    except EndedEarly as early:
        raise InputError(str(early)) from None
    raise InputError(f"{clip.masks[max(clip.masks)]} is past the end of a video whose frames are 0 to {index}")
