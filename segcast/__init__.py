"""Mark a structure once on a live ultrasound or endoscope feed, and get its mask on every later frame."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from segcast.errors import InputError

if TYPE_CHECKING:
    from segcast.live import Live
    from segcast.measures.profiles import shape_of
    from segcast.segmenter import Segmenter
    from segcast.wire import Control, Mark, Remove, Result, Rle, Sender, Spacing, Subscriber

__all__ = [
    "Control",
    "InputError",
    "Live",
    "Mark",
    "Remove",
    "Result",
    "Rle",
    "Segmenter",
    "Sender",
    "Spacing",
    "Subscriber",
    "shape_of",
]
HOMES = {"Live": "segcast.live", "Segmenter": "segcast.segmenter", "shape_of": "segcast.measures.profiles"}


def __getattr__(name: str) -> Any:
    """Each name is imported when it is first used, so that only those who segment wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'segcast' has no attribute {name!r}")
    if name in HOMES and not find_spec("segcast.segmenter"):
        raise ImportError(f"segcast.{name} needs the whole of segcast, and only segcast-client is installed")
    return getattr(import_module(HOMES.get(name, "segcast.wire")), name)
