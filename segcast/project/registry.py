"""Which objects a run has had, and what they are called."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from segcast import limits
from segcast.errors import InputError


@dataclass(frozen=True)
class Registry:
    """An id is a value in label images, and a client may use one again. A serial names one object for the whole run.

    The two are equal for the first object that has an id. Later ones count on from 256.
    """

    names: Mapping[int, str] = field(default_factory=dict)
    """By serial, of every object so far."""
    serials: Mapping[int, int] = field(default_factory=dict)
    """By id, of the present objects."""
    curves: frozenset[int] = frozenset()
    """The serials of those that are lines, whose masks are only thin bands."""
    removed: frozenset[int] = field(default=frozenset(), compare=False)
    """The serials of those that the user deleted or undid, unlike those that a take ended."""

    def is_curve(self, label: int) -> bool:
        return self.serials[label] in self.curves

    def name(self, label: int) -> str:
        self.check_has(label)
        return self.names[self.serials[label]]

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

    def including(self, objects: Mapping[int, str | None], curves: Collection[int] | None = None) -> "Registry":
        """With these ids present, and renamed where a name is given. If `curves` is given, just those of them are."""
        names, serials = dict(self.names), dict(self.serials)
        for label, name in objects.items():
            serial = serials.setdefault(label, max(255, *names) + 1 if label in names else label)
            names[serial] = name or names.get(serial, f"object {label}")
        others = self.curves if curves is None else self.curves - {serials[label] for label in objects}
        return Registry(names, serials, others | {serials[label] for label in curves or ()}, self.removed)

    def back_to(self, earlier: "Registry") -> "Registry":
        """That one. The objects that have been made since count as removed, so their serials stay taken."""
        made = self.names.keys() - earlier.names.keys()
        return replace(earlier, names={**self.names, **earlier.names}, removed=earlier.removed | made)

    def without(self, labels: Iterable[int]) -> "Registry":
        gone = set(labels)
        return replace(self, serials={label: serial for label, serial in self.serials.items() if label not in gone})
