"""Scores segcast on a user's own labelled clips. Only a clip's first mask reaches the tracker."""

import re
from dataclasses import dataclass
from pathlib import Path

from segcast import labels
from segcast.errors import InputError
from segcast.formats.annotations import read_drawings
from segcast.formats.label_images import Colour, read_labels
from segcast.modes.loading import Models
from segcast.project.drawings import Drawings
from segcast.stream.plan import Plan
from segcast.stream.sources import Frame, open_source
from segcast.stream.startup import open_run
from segcast.study.metrics import Scores, score
from segcast.wire import Result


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


def evaluate(clip: LabelledClip, models: Models) -> list[tuple[int, int, Scores]]:
    """Frame, object and scores, for each labelled frame after the first. The masks are those of `--every-frame`."""
    start, last, rows = min(clip.masks), max(clip.masks), []
    colours: dict[Colour, int] = {}
    drawings = Drawings.of([(start, read_drawings(clip.masks[start], colours=colours).image())])

    def add_scores(result: Result, _: Frame) -> None:
        if (index := result.position or 0) > start and index in clip.masks and not result.revision:
            truth = read_labels(clip.masks[index], colours)
            labels.check_fit(truth, result.size, str(clip.masks[index]))
            for label in drawings.registry.serials:
                rows.append(
                    (index, label, score((result.labels == label) & (truth != labels.UNLABELLED), truth == label))
                )

    source = open_source(str(clip.video))
    source.frame_at(start)
    with open_run(Plan(source.part(start, last + 1), models.settings, drawings, every_frame=True), models) as loop:
        loop.sink.on_result.append(add_scores)
        loop.run()
    if (index := loop.sink.last.position or 0) < last:
        raise InputError(f"{clip.masks[last]} is past the end of a video whose frames are 0 to {index}")
    return rows
