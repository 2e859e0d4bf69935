"""Which objects a run has had, and what they are called."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from segcast import limits
from segcast.errors import InputError
from segcast.wire import Kind


@dataclass(frozen=True)
class Registry:
    """An id is a value in label images, and a client may use one again. A serial names one object for the whole run.

    The two are equal for the first object that has an id. Later ones count on from 256.
    """

    names: Mapping[int, str] = field(default_factory=dict)
    """By serial, of every object so far."""
    serials: Mapping[int, int] = field(default_factory=dict)
    """By id, of the present objects."""
    kinds: Mapping[int, Kind] = field(default_factory=dict)
    """By serial, of those that are no areas. A curve's mask is only a thin band, and a landmark's a dot."""
    removed: frozenset[int] = field(default=frozenset(), compare=False)
    """The serials of those that the user deleted or undid, unlike those that a take ended."""

    def kind(self, label: int) -> Kind:
        return self.kinds.get(self.serials[label], "area")

    def name(self, label: int) -> str:
        self.check_has(label)
        return self.names[self.serials[label]]

    def id_of(self, name: str) -> int | None:
        """That of a present object with this name, in any letter case."""
        return next((label for label in self.serials if self.name(label).casefold() == name.casefold()), None)

    @property
    def given(self) -> dict[int, str]:
        """The names that someone chose, by serial."""
        return {serial: name for serial, name in self.names.items() if name != f"object {serial}"}

    def check_has(self, label: int) -> None:
        if label not in self.serials:
            raise InputError(f"there is no object {label}; the objects are {sorted(self.serials)}")

    def free_id(self) -> int:
        """One that the run has not used, for as long as there are any."""
        free = [label for label in range(1, limits.MAX_ID + 1) if label not in self.serials]
        return min(free, key=lambda label: label in self.names)

    def including(self, objects: Mapping[int, str | None], kinds: Mapping[int, Kind] = {}) -> "Registry":
        """With these ids present, and renamed or of another kind where that is given."""
        names, serials = dict(self.names), dict(self.serials)
        for label, name in objects.items():
            serial = serials.setdefault(label, max(255, *names) + 1 if label in names else label)
            names[serial] = name or names.get(serial, f"object {label}")
        known = {**self.kinds, **{serials[label]: kinds[label] for label in objects if label in kinds}}
        return Registry(
            names, serials, {serial: kind for serial, kind in known.items() if kind != "area"}, self.removed
        )

    def back_to(self, earlier: "Registry") -> "Registry":
        """That one. The objects that have been made since count as removed, so their serials stay taken."""
        made = self.names.keys() - earlier.names.keys()
        return replace(earlier, names={**self.names, **earlier.names}, removed=earlier.removed | made)

    def without(self, labels: Iterable[int]) -> "Registry":
        gone = set(labels)
        return replace(self, serials={label: serial for label, serial in self.serials.items() if label not in gone})
