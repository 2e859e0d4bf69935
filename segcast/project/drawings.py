"""All that a person has said about a source: drawings, calipers and the scale. Tracked masks never enter it.

It is immutable. An edit makes a new one, so undoing it means going back to the old one.
"""

from collections.abc import Callable, Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from segcast import labels
from segcast.project.registry import Registry
from segcast.project.zooms import is_same_zoom
from segcast.wire import Kind, Origin, Rle, Spacing
from segcast.wire.marks import Point


class Drawing(NamedTuple):
    """One object on one frame. A person's empty mask is a Not here, and an imported one is a lost object."""

    mask: Rle
    score: float | None = None
    """The model's confidence, if a file says that a model made this mask. None for a person's drawing."""
    group: int = 0
    """Drawings of one frame with the same group are tracked together, so that their objects compete for pixels."""

    @property
    def origin(self) -> Origin:
        return "drawn" if self.score is None else "imported"

    @property
    def not_here(self) -> bool:
        return self.score is None and not self.mask.area()


@dataclass(frozen=True)
class PlacedCaliper:
    """Where the user laid a line across an object."""

    position: int
    start: Point
    end: Point


@dataclass(frozen=True)
class Calibration:
    """A spacing that the user gave. It holds for frames of the size, announced spacing and zoom that it was for."""

    spacing: Spacing
    size: tuple[int, int]
    announced: Spacing | None = None
    zoom: float = 1.0


def _scale(spacing: Spacing | None) -> tuple[float, float] | None:
    return (spacing.x_mm, spacing.y_mm) if spacing else None


@dataclass(frozen=True)
class Drawings:
    """A frame says nothing of an object that is not drawn on it."""

    registry: Registry = field(default_factory=Registry)
    frames: Mapping[int, Mapping[int, Drawing]] = field(default_factory=dict)
    """By position in the source, then by serial. `labels.UNLABELLED` holds what is left open."""
    calibration: Calibration | None = None
    calipers: Mapping[int, PlacedCaliper] = field(default_factory=dict)
    """By serial."""
    cropped: bool = False
    """Whether masks may stop short of their picture's right and bottom edges, as Slicer's do."""
    zooms: Mapping[int, float] = field(default_factory=dict, compare=False)
    """In a file: the zoom of each drawn frame that lies after a step in scale, where no old millimetres hold."""
    found: bool = False
    """Whether the model's masks in it were found from a library. A person's drawing of an object replaces those."""
    approved: bool = False
    """Whether a person has looked through the file's masks, and passed them."""

    @classmethod
    def of(cls, images: Iterable[tuple[int, np.ndarray]], names: Mapping[int, str] = {}) -> "Drawings":
        """From label images, by position."""
        frames = {
            position: {label: Drawing(mask) for label, mask in labels.encoded(image).items()}
            for position, image in images
        }
        return cls.named(frames, names)

    @classmethod
    def named(
        cls, frames: Mapping[int, Mapping[int, Drawing]], names: Mapping[int, str], kinds: Mapping[int, Kind] = {}
    ) -> "Drawings":
        """From drawings by position and id."""
        ids = sorted({label for drawn in frames.values() for label in drawn} - {labels.UNLABELLED})
        registry = Registry().including({label: names.get(label) for label in ids}, kinds)
        return cls(registry, {position: drawn for position, drawn in sorted(frames.items()) if drawn})

    def on(self, position: int) -> dict[int, Drawing]:
        """The present objects' drawings there, by id."""
        ids = {serial: label for label, serial in self.registry.serials.items()}
        return {ids[serial]: drawing for serial, drawing in self.frames.get(position, {}).items() if serial in ids}

    def masks(self, position: int) -> dict[int, np.ndarray]:
        return {label: drawing.mask.decode() for label, drawing in sorted(self.on(position).items())}

    def image(self, position: int | None = None) -> np.ndarray:
        """A drawn frame's label image, or the first one's. Where masks overlap, the smaller is on top."""
        position = min(self.frames) if position is None else position
        masks = dict(sorted(self.masks(position).items(), key=lambda item: -np.count_nonzero(item[1])))
        if unlabelled := self.frames[position].get(labels.UNLABELLED):
            masks = {labels.UNLABELLED: unlabelled.mask.decode()} | masks
        return labels.image_of(masks)

    def classes(self, position: int) -> np.ndarray:
        """That image as scene mode learns it, where objects of one name are one class."""
        table, ids = np.arange(256, dtype=np.uint8), self.registry.serials
        for label in ids:
            table[label] = min(other for other in ids if self.registry.name(other) == self.registry.name(label))
        return table[self.image(position)]

    def references(self, picture_at: Callable[[int], np.ndarray]) -> list[labels.LabelledPicture]:
        """Those of the frames on which something is drawn."""
        drawn = (at for at in self.frames if any(drawing.mask.area() for drawing in self.on(at).values()))
        return [labels.LabelledPicture(picture_at(at), self.classes(at)) for at in drawn]

    def positions(self, label: int) -> list[int]:
        """Where a present object is drawn, or said to be absent."""
        return self._positions.get(self.registry.serials[label], [])

    @cached_property
    def _positions(self) -> dict[int, list[int]]:
        positions: dict[int, list[int]] = {}
        for position, drawn in sorted(self.frames.items()):
            for serial in drawn:
                positions.setdefault(serial, []).append(position)
        return positions

    def spacing(self, size: tuple[int, ...], announced: Spacing | None, zoom: float = 1) -> Spacing | None:
        """For a frame of this size and zoom, whose source announced this spacing."""
        given = self._calibration_for(size, announced)
        return None if self.is_rescaled(size, announced, zoom) else given.spacing if given else announced

    def is_rescaled(self, size: tuple[int, ...], announced: Spacing | None, zoom: float) -> bool:
        """Whether such a frame has another zoom than the one that was calibrated, or else than the first."""
        return not is_same_zoom(zoom, given.zoom if (given := self._calibration_for(size, announced)) else 1)

    def _calibration_for(self, size: tuple[int, ...], announced: Spacing | None) -> Calibration | None:
        given = self.calibration
        return given if given and (given.size, _scale(given.announced)) == (size[:2], _scale(announced)) else None

    def drawn(
        self, position: int, masks: Mapping[int, np.ndarray], registry: Registry, tracked: Container[int] = ()
    ) -> "Drawings":
        """With these masks, by id, in place of what their objects had on that frame.

        A new drawing joins no group of the `tracked` serials, so that it cannot change their masks.
        """
        frame = dict(self.frames.get(position, {}))
        busy = {drawing.group for serial, drawing in frame.items() if serial in tracked}
        free = min(set(range(len(busy) + 1)) - busy)
        for serial, mask in ((registry.serials[label], mask) for label, mask in masks.items()):
            frame[serial] = Drawing(Rle.of(mask), group=frame[serial].group if serial in frame else free)
        drawn = replace(self, registry=registry, frames={**self.frames, position: frame} if masks else self.frames)
        for label in (label for label, mask in masks.items() if self.found and mask.any()):
            guessed = [at for at in drawn.positions(label) if drawn.on(at)[label].score is not None]
            drawn = drawn.erased([registry.serials[label]], guessed)
        return drawn

    def with_found(self, position: int, found: Mapping[int, Drawing], registry: Registry) -> "Drawings":
        """With these masks from a library, by id."""
        frame = {**self.frames.get(position, {}), **{registry.serials[label]: one for label, one in found.items()}}
        return replace(
            self, registry=registry, frames=dict(sorted({**self.frames, position: frame}.items())), found=True
        )

    @property
    def untraced(self) -> frozenset[int]:
        """The serials of the objects that are followed from a library's mask."""
        guessed = (serial for drawn in self.frames.values() for serial, one in drawn.items() if one.score is not None)
        return frozenset(guessed if self.found else ())

    def checked(self, position: int) -> dict[int, Rle]:
        """By id, the masks on a frame that a person has drawn or approved."""
        drawn = self.on(position).items()
        return {label: one.mask for label, one in drawn if one.mask.area() and (one.score is None or self.approved)}

    def moved(self, position: int, to: int) -> "Drawings":
        """With that frame's drawings alone, at another position."""
        return replace(self, frames={to: self.frames[position]})

    def left_open(self, position: int, mask: np.ndarray) -> "Drawings":
        """With this part of a drawn frame unlabelled."""
        drawn = {**self.frames[position], labels.UNLABELLED: Drawing(Rle.of(mask))}
        return replace(self, frames={**self.frames, position: drawn})

    def ended(self) -> "Drawings":
        """With no present object. What was drawn stays."""
        return replace(self, registry=self.registry.without(self.registry.serials), calipers={})

    def removed(self, ids: Collection[int]) -> "Drawings":
        """Without these objects, their drawings and their calipers."""
        serials = {self.registry.serials[label] for label in ids}
        registry = replace(self.registry.without(ids), removed=self.registry.removed | serials)
        calipers = {serial: placed for serial, placed in self.calipers.items() if serial not in serials}
        return replace(self.erased(serials, self.frames), registry=registry, calipers=calipers)

    def erased(self, serials: Container[int], positions: Container[int]) -> "Drawings":
        """Without what these objects have on these frames."""
        frames = {
            at: {serial: drawing for serial, drawing in drawn.items() if not (at in positions and serial in serials)}
            for at, drawn in self.frames.items()
        }
        return replace(self, frames={at: drawn for at, drawn in frames.items() if drawn.keys() - {labels.UNLABELLED}})

    def resized(self, size: tuple[int, int], fit: Callable[[np.ndarray], np.ndarray]) -> "Drawings":
        """With each mask of another size put through `fit`."""
        frames = {
            position: {
                serial: drawing._replace(mask=Rle.of(fit(drawing.mask.decode())))
                if drawing.mask.size != size
                else drawing
                for serial, drawing in drawn.items()
            }
            for position, drawn in self.frames.items()
        }
        return replace(self, frames=frames, cropped=False)
