import os
from pathlib import Path

import pytest

from benchmarks.common import save, write_video
from segcast import Segmenter
from segcast.phantom import Phantom
from tests.helpers import free_endpoint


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
