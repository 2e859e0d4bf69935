"""`segcast render`, played back by a decoder and by a browser."""

import av
import cv2
import numpy as np
import pytest

from benchmarks.common import write_video
from segcast import InputError
from segcast.labels import PALETTE
from segcast.phantom import Phantom
from segcast.stream.sources import Frame, Source, open_source
from segcast.study.render import render
from tests.helpers import drawn, played, segcast

PHANTOM = Phantom((360, 500))


def screen(index):
    """A scan, with a patient's name in the margin."""
    rgb, labels = PHANTOM.frame(index)
    rgb = np.pad(rgb, ((60, 60), (70, 70), (0, 0)))
    return cv2.putText(rgb, "DOE, JANE", (10, 22), 0, 0.6, (255, 255, 255)), np.pad(labels, ((60, 60), (70, 70)))


def frames_of(file):
    with av.open(str(file)) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


@pytest.fixture
def run(tmp_path, fake):
    video = write_video(tmp_path / "a.mp4", (screen(index)[0] for index in range(10)), fps=20)
    played(
        open_source(str(video)).part(2, 8), fake, drawings=drawn(screen(2)[1], 2, {1: "颈动脉"}), out=tmp_path / "out"
    )
    return tmp_path / "out"


def test_masks_are_filled_and_named_and_the_margins_are_blank(run, tmp_path, page):
    out = tmp_path / "show.mp4"
    assert segcast("render", run, "--out", out).returncode == 0
    times, pictures = zip(*frames_of(out), strict=True)
    assert times == pytest.approx(np.arange(6) / 20)
    rgb, labels = screen(7)
    inside = cv2.erode(labels, np.ones((15, 15))) > 0
    assert pictures[-1][inside].mean(0) == pytest.approx(0.65 * rgb[inside].mean(0) + 0.35 * PALETTE[1], abs=6)
    assert pictures[-1][:30].max() < 20 < pictures[-1][-20:, :200].max()
    render(run, None, tmp_path / "all.mp4", margins=True)
    assert frames_of(tmp_path / "all.mp4")[0][1][:30].max() > 200
    page.goto(out.as_uri())
    page.wait_for_function("document.querySelector('video')?.readyState >= 2")
    assert page.evaluate("(({ videoWidth, duration }) => [videoWidth, duration])(document.querySelector('video'))") == [
        640,
        0.3,
    ]


def test_another_clip_is_refused_and_nothing_is_overwritten(run, tmp_path):
    other = write_video(tmp_path / "b.mp4", (screen(index + 9)[0] for index in range(10)))
    with pytest.raises(InputError, match="is another recording"):
        render(run, str(other), tmp_path / "show.mp4")
    with pytest.raises(InputError, match="already exists"):
        render(run, None, other)
    assert not [*tmp_path.glob("*show*")]


def test_a_small_odd_feed_is_shown_from_its_own_recording(fake, tmp_path):
    small = Phantom((101, 131))
    source = Source("feed", lambda start: (Frame(small.frame(at)[0], at / 30) for at in range(start, 5)), count=5)
    played(source, fake, drawings=drawn(small.frame(0)[1]), out=tmp_path / "out", filming=frozenset({"feed"}))
    assert render(tmp_path / "out", None, tmp_path / "show.mp4") == 5
    assert frames_of(tmp_path / "show.mp4")[0][1].shape == (372, 480, 3)
