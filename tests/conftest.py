import os
import shutil
from pathlib import Path

import pytest

from benchmarks.common import save, write_video
from segcast import Segmenter, Subscriber
from segcast.phantom import Phantom
from segcast.viewer.server import Viewer
from segcast.wire.address import Address
from tests import fakes
from tests.helpers import PATIENCE_S, free_endpoint, running, scripted


@pytest.fixture(scope="session")
def shared():
    """The folder that holds data/, formats/ and score.py."""
    if not os.environ.get("SEGCAST_TEST_DATA"):
        pytest.skip("SEGCAST_TEST_DATA is not set")
    return Path(os.environ["SEGCAST_TEST_DATA"])


@pytest.fixture(scope="session")
def loaded():
    return Segmenter()


@pytest.fixture
def segmenter(loaded):
    """The default model with real weights, and with no objects."""
    loaded.reset()
    loaded.crop = loaded.spacing = None
    return loaded


@pytest.fixture
def fake():
    return fakes.fake()


@pytest.fixture(scope="session")
def phantom():
    return Phantom((240, 320))


@pytest.fixture(scope="session")
def clip(tmp_path_factory, phantom):
    """A folder with video.mp4 (12 frames), and the first frame's mask.png and first.png."""
    from PIL import Image

    folder = tmp_path_factory.mktemp("clip")
    write_video(folder / "video.mp4", (phantom.frame(index)[0] for index in range(12)))
    save(phantom.frame(0)[1], folder / "mask.png")
    Image.fromarray(phantom.frame(0)[0]).save(folder / "first.png")
    return folder


@pytest.fixture
def endpoint():
    return free_endpoint()


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])


@pytest.fixture
def viewer(endpoint):
    with Viewer(Address(endpoint)) as viewer:
        yield viewer


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_page(viewport={"width": 1366, "height": 768}) as page:
        page.set_default_timeout(1000 * PATIENCE_S)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


@pytest.fixture
def subscriber(segmenter, phantom, endpoint, viewer, page, tmp_path):
    """The page is open on a running feed with nothing marked."""
    plan = {"address": Address(endpoint), "loop": True, "out": tmp_path / "out"}
    with Subscriber(endpoint) as subscriber, running(scripted(phantom, range(60)), segmenter, **plan):
        page.goto(viewer.url)
        page.locator("#rate", has_text="fps").wait_for()
        yield subscriber
