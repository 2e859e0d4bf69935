"""The loop and the model, on threads, with real sockets."""

import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import twin
from segcast import Subscriber, configs
from segcast.configs import Settings
from segcast.project.drawings import Drawings
from segcast.stream import executor, feed
from segcast.stream.plan import Plan
from segcast.stream.sources import Frame
from segcast.stream.startup import open_run
from segcast.stream.stats import Stats
from segcast.tracking.picture import Picture
from segcast.tracking.tracker import Budget, NewFrame
from segcast.wire.address import Address
from tests.helpers import drawn, first, overlap, running, scripted


def test_live_masks_follow_the_feed(phantom, endpoint):
    plan = {"drawings": drawn(phantom.frame(0)[1]), "address": Address(endpoint), "loop": True}
    with Subscriber(endpoint) as subscriber, running(scripted(phantom, range(60)), **plan):
        result = first(subscriber, lambda result: (result.model_frame or 0) > 70)
    assert result.frame > result.model_frame
    assert overlap(result, phantom.frame(result.frame % 60)[1]) > 0.93
    assert result.source_time == pytest.approx(result.frame % 60 / 30)
    assert result.position == result.frame % 60


@pytest.mark.parametrize("every_frame", [False, True])
def test_every_frame_is_accounted_for(segmenter, phantom, every_frame):
    """A hold-up drops live frames. A run on every frame drops none, not even the one that its time runs out on."""
    plan, frames = Plan(scripted(phantom, range(40)), drawings=drawn(phantom.frame(0)[1]), every_frame=every_frame), []
    with open_run(plan, segmenter.models) as loop:
        loop.sink.on_result.append(
            lambda result, _: (frames.append(result.frame), time.sleep(0.5 * (len(frames) == 2)))
        )
        loop.run(1 if every_frame else None)
    summary, captured = loop.summary(), frames[-1] + 1
    assert [summary[key] for key in ("captured", "published", "dropped")] == [
        captured,
        len(set(frames)),
        captured - len(set(frames)),
    ]
    assert (summary["dropped"] > 0, captured == 40) == (not every_frame,) * 2


def test_the_loop_does_not_wait_for_the_model(phantom):
    with open_run(Plan(scripted(phantom, range(20)), Settings(), drawn(phantom.frame(0)[1]))) as loop:
        loop.session.models.model.measure = lambda job: loop.stop.wait()
        loop.run()
    assert (loop.sink.last.frame, loop.sink.last.model_frame) == (19, 0)
    assert overlap(loop.sink.last, phantom.frame(19)[1]) > 0.93


def test_masks_flow_while_a_fit_runs_and_it_is_swapped_in(phantom, endpoint):
    settings = configs.load(fit={"steps": 4, "views": 2, "least_gain": -1})
    plan = {"drawings": drawn(phantom.frame(0)[1]), "address": Address(endpoint), "loop": True}
    with (
        Subscriber(endpoint) as subscriber,
        running(scripted(phantom, range(60)), settings=settings, **plan) as loop,
    ):
        during = first(subscriber, lambda _: loop.executor.fitted is not None)
        after = first(subscriber, lambda _: loop.session.tracker.adapters)
    assert after.frame > during.frame
    assert after.objects[0].state == "tracked"


def test_a_dead_model_ends_the_run(phantom):
    plan = Plan(scripted(phantom, range(9)), Settings(), drawn(phantom.frame(0)[1]), loop=True)
    with pytest.raises(ZeroDivisionError), open_run(plan) as loop:
        loop.session.models.model.measure = lambda job: 1 / 0
        loop.run()
    assert (loop.sink.last.feed, loop.sink.last.error) == ("ended", "ZeroDivisionError")


def test_a_repeated_picture_is_reported_as_frozen(phantom, endpoint):
    plan = {"drawings": drawn(phantom.frame(0)[1]), "address": Address(endpoint), "loop": True}
    with Subscriber(endpoint) as subscriber, running(scripted(phantom, [0, 1] + [2] * 60), **plan):
        frozen = first(subscriber, lambda result: result.feed == "frozen")
        assert first(subscriber, lambda result: result.feed == "live").frame > frozen.frame > 2


def test_time_spent_in_a_stage_is_part_of_the_reported_latency(phantom):
    with open_run(Plan(scripted(phantom, range(5)), Settings())) as loop:
        step = loop.session.step
        loop.session.step = lambda frame, *more: time.sleep(0.02 * bool(frame)) or step(frame, *more)
        loop.run()
    assert loop.summary()["latency_ms"]["p50"] >= 19.8


def test_percentiles_match_numpy():
    stats, latencies = Stats(), np.random.default_rng(0).lognormal(-4, 1, 5000)
    for latency in latencies:
        stats.count(latency)
    assert list(stats.latency_ms().values()) == pytest.approx(1000 * np.percentile(latencies, [50, 95, 99]), rel=0.02)


@pytest.mark.parametrize(("held_s", "dropped"), [(0.05, False), (0.5, True)])
def test_a_short_hold_up_costs_no_frame_and_a_long_one_skips_to_the_newest(phantom, monkeypatch, held_s, dropped):
    monkeypatch.setattr(feed, "GRACE_S", 0.25)
    playing, taken = feed.Feed(scripted(phantom, range(20))), []
    playing.start()
    while not playing.ended:
        for captured in playing.take(0.1):
            taken.append(captured.index)
            time.sleep(held_s * (captured.index == 2))
    assert taken == sorted(taken) and taken[-1] == 19
    assert (len(taken) < 20) == dropped


def test_frames_that_were_decoded_late_are_not_dropped_for_it(phantom, monkeypatch):
    monkeypatch.setattr(feed, "GRACE_S", 0.25)
    source = scripted(phantom, range(20))

    def frames(start):
        for position, frame in enumerate(source.frames(start)):
            time.sleep(0.7 * (position == 3))
            yield frame

    playing, taken = feed.Feed(replace(source, frames=frames)), []
    playing.start()
    while not playing.ended:
        taken += playing.take(0.01)
        time.sleep(0.01)
    assert [captured.position for captured in taken] == list(range(20))


def test_a_loop_that_is_too_short_for_the_work_on_its_first_frame_falls_no_farther_behind(phantom):
    playing, late_s = feed.Feed(replace(scripted(phantom, range(3)), fps=100), loop=True), []
    playing.start()
    while len(late_s) < 20:
        for captured in playing.take(0.1):
            if captured.position == 0:
                late_s.append(time.time() - captured.at)
                time.sleep(0.15)
    playing.close()
    assert min(late_s[-5:]) < 1  # Added up, it would be 2 s.


def test_a_file_lags_while_its_decoder_does_not_keep_ahead(phantom):
    source, released = scripted(phantom, range(20)), threading.Event()

    def frames(start):
        for position, frame in enumerate(source.frames(start)):
            if position == 3:
                released.wait()
            yield frame

    playing = feed.Feed(replace(source, frames=frames))
    playing.start()
    playing.take(10)
    lagged = playing.lags
    released.set()
    while not playing.ended:
        playing.take(0.1)
    assert lagged and not playing.lags


@pytest.mark.parametrize(("held_back_s", "free"), [(600, False), (0, True)])
def test_on_a_crowded_machine_the_model_rests_but_not_for_ever(segmenter, phantom, monkeypatch, held_back_s, free):
    monkeypatch.setattr(executor, "HELD_BACK_S", held_back_s)
    segmenter.step(*phantom.frame(0))
    threads = executor.Executor(segmenter.models, threading.Event())
    threads.submit(segmenter.session.step(NewFrame(Picture(phantom.frame(1)[0], 1), 1), budget=Budget(model_every=1)))
    assert not threads.is_free() and threads.collect(0, 60)
    assert (threads.is_free(), threads.is_free(crowded=True)) == (True, free)
    threads.close(wait=True)


def test_frames_that_the_loop_skips_get_their_share_of_the_motion(segmenter, phantom, monkeypatch):
    monkeypatch.setattr(feed, "GRACE_S", 60)
    results, moving = [], range(0, 24, 2)

    def hold_up(result, _):
        """Until five more frames have come, however long this one took."""
        results.append(result)
        if result.frame == 1:
            time.sleep(max(0, result.captured_at + 5.1 / 30 - time.time()))

    with open_run(Plan(scripted(phantom, moving), Settings(), drawn(phantom.frame(0)[1])), segmenter.models) as loop:
        loop.sink.on_result.append(hold_up)
        loop.run()
    assert [result.frame for result in results] == list(range(12))
    assert loop.summary()["interpolated"] >= 3
    assert all(result.model_frame <= result.frame for result in results)
    assert min(overlap(result, phantom.frame(index)[1]) for result, index in zip(results, moving, strict=True)) > 0.92


def test_the_loop_catches_up_on_the_frames_that_wait_behind_a_drawn_one(segmenter, phantom):
    drawings = Drawings.of([(position, np.uint8(phantom.frame(position)[1])) for position in (0, 2)], {})
    waiting = [feed.Captured(at, at, at, Frame(phantom.frame(at)[0], at / 30), 0, at / 30, 0) for at in range(7)]
    results = []
    with open_run(Plan(scripted(phantom, range(7)), Settings(), drawings), segmenter.models) as loop:
        loop.sink.on_result.append(lambda result, _: results.append(result))
        loop._work(waiting)
        loop.executor.close(wait=True)
    assert [result.objects[0].drawn for result in results] == [at in (0, 2) for at in range(7)]
    assert loop.sink.stats.interpolated == 3
    assert min(overlap(result, phantom.frame(at)[1]) for at, result in enumerate(results)) > 0.92


def test_a_loop_that_is_shorter_than_the_models_delay_still_gets_its_measurements(fake, phantom):
    plan = Plan(
        scripted(phantom, range(4)), drawings=drawn(phantom.frame(0)[1]), loop=True, simulated_delay_s=lambda _: 0.3
    )
    with open_run(plan, fake.models) as loop:
        loop.sink.on_result.append(lambda result, _: result.frame < 60 or loop.stop.set())
        loop.run()
    assert loop.answers >= 4 and loop.sink.last.model_frame > 40
    assert overlap(loop.sink.last, phantom.frame(loop.sink.last.position)[1]) > 0.95


def test_a_slow_feeds_frame_waits_for_an_answer_that_is_nearly_there(fake, phantom):
    frames = [phantom.frame(at)[0] for at in range(7)]
    results = twin.play(fake, frames, phantom.frame(0)[1], fps=5, answer_s=0.25)
    assert [result.frame - result.model_frame for result in results[2:4]] == [1, 1]


def test_a_model_that_keeps_up_runs_on_each_frame_before_it_goes_out_even_after_it_was_late_once(fake, phantom):
    results, drawings = [], drawn(phantom.frame(0)[1])
    plan = Plan(scripted(phantom, range(9)), drawings=drawings, simulated_delay_s=lambda _: 0.001)

    def be_late_once(result, _):
        results.append(result)
        loop.executor.delay_s = 0.03 if result.frame == 2 else 0.001

    with open_run(plan, fake.models) as loop:
        loop.sink.on_result.append(be_late_once)
        loop.run()
    assert [result.model_frame for result in results] == [0, 1, 2, 2, 4, 5, 6, 7, 8]
