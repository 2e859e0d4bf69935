"""When the student looks, on a feed whose frames leave it more or less time."""

from types import SimpleNamespace

import pytest

from segcast.stream import pacing


@pytest.mark.parametrize(
    ("needed", "used_s", "unseen_s", "pushed", "looks"),
    [
        (True, 0.005, 0.1, False, ["before"]),
        (True, 0.035, 0.1, False, ["after"]),
        (True, 0.035, 0.1, True, []),
        (True, 0.045, 0.1, False, []),
        (False, 0.005, 0.1, False, ["after"]),
        (False, 0.035, 0.1, False, []),
        (False, 0.045, 0.3, False, ["after"]),
        (False, 0.045, 0.3, True, ["after"]),
    ],
)
def test_a_look_of_20_ms_in_a_frame_of_40(monkeypatch, needed, used_s, unseen_s, pushed, looks):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(pacing, "time", SimpleNamespace(time=lambda: clock.now, perf_counter=lambda: clock.now))
    tracker, pace = SimpleNamespace(needs_look=True, wants_look=True, unseen_s=unseen_s), pacing.Looks(25, pushed)

    def look():
        clock.now += 0.02
        tracker.needs_look = tracker.wants_look = False

    tracker.look = look
    pace.before_publishing(tracker, 0)
    clock.now, tracker.needs_look, tracker.wants_look, looked = 1 + used_s, needed, True, []
    for when, step in (("before", pace.before_publishing), ("after", pace.after_publishing)):
        started = clock.now
        step(tracker, 1)
        looked += [when] * (clock.now > started)
    assert looked == looks
