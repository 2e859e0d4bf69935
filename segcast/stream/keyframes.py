"""Annotated frames anywhere in a file. They stay as drawn, and a run on every frame also tracks back from each."""

import itertools
import tempfile
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from segcast import labels
from segcast.errors import InputError
from segcast.formats.annotations import Annotation
from segcast.measures import redrawn
from segcast.prompters.geometry import field_of, labels_of
from segcast.segmenter import Segmenter
from segcast.stream.sources import EndedEarly, Source
from segcast.tracking.picture import Picture
from segcast.wire import Result


class KeyFrames:
    def __init__(self, annotations: Sequence[Annotation] = ()) -> None:
        self.at = {annotation.frame: annotation for annotation in annotations}
        self._backward: dict[int, tuple[Result, float]] = {}
        """What tracking back from the next key frame found, and how near that frame is, 0..1."""

    def mark(self, segmenter: Segmenter, picture: Picture, frame: int) -> None:
        if key := self.at.get(frame):
            labels.check_fit(key.labels, picture.size, f"the annotation of frame {frame}")
            segmenter.annotate(labels.masks(key.labels), picture, key.names)

    def track_back(self, segmenter: Segmenter, source: Source) -> None:
        """Fills the gap before each key frame. Its frames wait in an unnamed temporary file, not in memory."""
        frames, previous = source.frames(0), -1
        for key in sorted(self.at):
            with tempfile.TemporaryFile() as spool:
                places = []
                with suppress(EndedEarly):
                    for frame in itertools.islice(frames, key - previous):
                        places.append(spool.tell())
                        np.save(spool, frame.rgb)
                if len(places) < key - previous:
                    raise InputError(
                        f"frame {key} is annotated, but {source.label} has {previous + 1 + len(places)} frames"
                    )
                segmenter.reset()
                for index, place in (
                    zip(range(key, previous, -1), reversed(places), strict=True) if len(places) > 1 else ()
                ):
                    spool.seek(place)
                    segmenter.advance(picture := Picture(np.load(spool), (key - index) / source.fps), key - index)
                    self.mark(segmenter, picture, index)
                    segmenter.settle()
                    nearness = 1 if previous < 0 else (index - previous) / (key - previous)
                    self._backward[index] = replace(segmenter.result(0)), nearness
            previous = key
        segmenter.reset()

    def revised(self, result: Result, frame: int) -> Result:
        """The forward result, with all that the key frames say of its frame."""
        names = {own.id: own.name for own in result.objects}
        if key := self.at.get(frame):
            image = np.where(key.labels == labels.UNLABELLED, np.uint8(0), key.labels)
            return redrawn(result, image, names, sure=labels.ids(image))
        if frame not in self._backward:
            return result
        backward, nearness = self._backward.pop(frame)
        seen = [{own.id: own for own in side.objects if own.state == "tracked"} for side in (result, backward)]
        fields = {}
        for label in seen[0].keys() | seen[1].keys():
            own = [
                field_of(side.labels == label)
                for side, ids in zip((result, backward), seen, strict=True)
                if label in ids
            ]
            fields[label] = own[0] + nearness * (own[-1] - own[0])
        nearer = seen[0] | seen[1] if nearness > 0.5 else seen[1] | seen[0]
        names |= {own.id: own.name for own in backward.objects}
        return redrawn(replace(result, objects=tuple(nearer.values())), labels_of(fields, result.size), names)
