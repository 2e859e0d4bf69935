"""What SAM remembers of one object."""

from dataclasses import dataclass, replace

from segcast.engine.fitting import Example
from segcast.engine.sam import Glimpse
from segcast.tracking.gallery import PROBATION_S
from segcast.tracking.picture import Picture

APART_S = 0.3
"""The least time between remembered answers, but for the newest. Neighbouring frames would all say the same."""
KEPT = 8
KEPT_EXAMPLES = 3


@dataclass(frozen=True)
class Memory:
    near: Glimpse
    """The annotation, seen on a crop."""
    far: Glimpse
    """The annotation, seen on the whole frame."""
    answers: tuple[tuple[float, Glimpse], ...] = ()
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

    def glimpses(self, whole_frame: bool) -> tuple[Glimpse, ...]:
        return self.far if whole_frame else self.near, *(glimpse for _, glimpse in self.answers)

    def seen(self, picture: Picture, glimpse: Glimpse, example: Example | None) -> "Memory":
        crowded = len(self.answers) > 1 and self.answers[0][0] - self.answers[1][0] < APART_S
        answers = (picture.clock_s, glimpse), *self.answers[crowded:]
        examples = (example, *self.examples)[:KEPT_EXAMPLES] if example else ()
        return replace(self, answers=answers[:KEPT], examples=examples, picture=picture)

    def missed(self) -> "Memory":
        return replace(self, misses=self.misses + 1)

    def before(self, clock_s: float) -> "Memory":
        """Without the answers that may show the object fading, if it had gone by this time."""
        return replace(self, answers=tuple(answer for answer in self.answers if clock_s - answer[0] >= PROBATION_S))
