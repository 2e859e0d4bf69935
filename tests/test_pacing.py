"""When the student runs, on a feed whose frames leave it more or less time."""

from types import SimpleNamespace

import pytest

from segcast.stream.pacing import Pacing
from segcast.tracking.tracker import Need


@pytest.mark.parametrize(
    ("needed", "used_s", "overdue", "pushed", "runs"),
    [
        (True, 0.005, False, False, ["before"]),
        (True, 0.035, False, False, ["after"]),
        (True, 0.035, False, True, []),
        (True, 0.045, False, False, []),
        (False, 0.005, False, False, ["after"]),
        (False, 0.035, False, False, []),
        (False, 0.045, True, False, ["after"]),
        (False, 0.045, True, True, ["after"]),
    ],
)
def test_a_student_of_20_ms_in_a_frame_of_40(needed, used_s, overdue, pushed, runs):
    clock = SimpleNamespace(now=0.0)
    pacing, ran = Pacing(25, pushed, lambda: clock.now), []
    with pacing.student(0, published=False) as allows:
        assert allows(Need.REDRAW, False)
        clock.now += 0.02
    clock.now = 1 + used_s
    for when in ("before", "after"):
        with pacing.student(1, published=when == "after") as allows:
            if not ran and allows(Need.REDRAW if needed else Need.CHECK, overdue):
                ran.append(when)
                clock.now += 0.02
    assert ran == runs
