"""SAM's memory of one object. The core only keeps the entries, and never looks inside them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from segcast.tracking.picture import Picture

if TYPE_CHECKING:
    from segcast.engine.examples import Example
    from segcast.engine.sam import MemoryEntry

APART_S = 0.29
"""The least time between entries. SAM copies its newest, errors and all, so one on each frame would make it drift."""
CHANGED_PX = 2.0
"""An entry is made sooner if flow's likely error, on its grid, has reached this: the object then looks different."""
MAX_ENTRIES, MAX_EXAMPLES = 8, 3
"""These bound the memory. SAM reads at most seven entries."""


@dataclass(frozen=True)
class Memory:
    permanent: tuple["MemoryEntry", ...] = ()
    """The annotation on a crop and on the whole frame, once SAM has been shown it."""
    adapter: Any = None
    """AFC's weights in closed form, which are used unless a fit has made better ones."""
    working: tuple[tuple[float, "MemoryEntry"], ...] = ()
    """Later masks with their times, newest first."""
    examples: tuple["Example", ...] = ()
    """Real frames, for the self-correction term of a fit."""
    picture: Picture | None = None
    """The last that SAM saw the object on."""
    prompted: bool = False
    """Whether SAM had a prompt when it last saw the object."""
    misses: int = 0
    """How many times in a row SAM has not seen it."""

    def entries(self, whole_frame: bool) -> tuple["MemoryEntry", ...]:
        return self.permanent[whole_frame], *(entry for _, entry in self.working)

    def wants_entry(self, clock_s: float, error_px: float) -> bool:
        return not self.working or clock_s - self.working[0][0] >= APART_S or error_px >= CHANGED_PX

    def updated(self, picture: Picture, entry: "MemoryEntry | None", example: "Example | None") -> "Memory":
        working = ((picture.clock_s, entry), *self.working) if entry else self.working
        examples = (example, *self.examples)[:MAX_EXAMPLES] if example else ()
        return replace(self, working=working[:MAX_ENTRIES], examples=examples, picture=picture)

    def after_miss(self) -> "Memory":
        return replace(self, misses=self.misses + 1)
