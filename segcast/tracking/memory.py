"""What SAM remembers of one object."""

from dataclasses import dataclass, replace

from segcast.engine.fitting import Example
from segcast.engine.sam import MemoryEntry
from segcast.tracking.picture import Picture
from segcast.tracking.template_bank import PROBATION_S

APART_S = 0.29
"""The least time between remembered answers. SAM copies its newest memory, errors and all, so one of each frame would
make it drift faster the more often it is asked."""
CHANGED_PX = 2.0
"""Unless flow's likely error has reached this: the object then looks new, whatever the clock says."""
KEPT = 8
KEPT_EXAMPLES = 3


@dataclass(frozen=True)
class Memory:
    marked: tuple[MemoryEntry, ...] = ()
    """The annotation seen on a crop and on the whole frame, once SAM has been shown it."""
    answers: tuple[tuple[float, MemoryEntry], ...] = ()
    """With their times, newest first."""
    examples: tuple[Example, ...] = ()
    """Real frames, for a fit's self-correction."""
    picture: Picture | None = None
    """The last that the object was seen on."""
    presence: float = 10.0
    """SAM's logit for the object being there, when it was last asked with no prompt."""
    prompted: bool = False
    """Whether the last answer that saw it had a prompt."""
    misses: int = 0
    """Answers in a row that did not see it."""

    def memories(self, whole_frame: bool) -> tuple[MemoryEntry, ...]:
        return self.marked[whole_frame], *(glimpse for _, glimpse in self.answers)

    def has_room(self, clock_s: float, error_px: float) -> bool:
        return not self.answers or clock_s - self.answers[0][0] >= APART_S or error_px >= CHANGED_PX

    def seen(self, picture: Picture, glimpse: MemoryEntry | None, example: Example | None) -> "Memory":
        answers = ((picture.clock_s, glimpse), *self.answers) if glimpse else self.answers
        examples = (example, *self.examples)[:KEPT_EXAMPLES] if example else ()
        return replace(self, answers=answers[:KEPT], examples=examples, picture=picture)

    def missed(self) -> "Memory":
        return replace(self, misses=self.misses + 1)

    def before(self, clock_s: float) -> "Memory":
        """Without the answers that may show the object fading, if it had gone by this time."""
        return replace(self, answers=tuple(answer for answer in self.answers if clock_s - answer[0] >= PROBATION_S))
