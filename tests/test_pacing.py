"""When the student runs, on a feed whose frames leave it more or less time."""

from types import SimpleNamespace

import pytest

from benchmarks import twin
from segcast.stream.pacing import Pacing
from segcast.tracking.tracker import Need
from tests.scans import sliding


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


@pytest.mark.parametrize(("used_s", "patience_s"), [(0, 0.17), (0.12, 0.08), (0.3, -0.1)])
def test_a_frame_waits_for_the_model_but_never_holds_up_the_next(used_s, patience_s):
    assert Pacing(5, clock=lambda: 1 + used_s).patience_s(captured_at=1) == pytest.approx(patience_s)


@pytest.mark.parametrize(("fps", "answer_s", "late"), [(5, 0.15, 0), (5, 0.19, 1), (30, 0.05, 2)])
def test_a_slow_feeds_frame_goes_out_with_its_own_answer_if_that_comes_in_time(fake, fps, answer_s, late):
    frames, truths = sliding(12)
    results = twin.play(fake, frames, truths[0], fps, answer_s)
    assert min(result.frame - result.model_frame for result in results[4:]) == late
