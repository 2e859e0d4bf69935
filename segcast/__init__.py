"""Mark a structure once on a live ultrasound or endoscope feed, and get its mask on every later frame."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from segcast.errors import InputError

if TYPE_CHECKING:
    from segcast.measures.profiles import shape_of
    from segcast.segmenter import Segmenter
    from segcast.wire import Control, Mark, Remove, Result, Rle, Spacing, Subscriber

__all__ = ["Control", "InputError", "Mark", "Remove", "Result", "Rle", "Segmenter", "Spacing", "Subscriber", "shape_of"]
HOMES = {"Segmenter": "segcast.segmenter", "shape_of": "segcast.measures.profiles"}


def __getattr__(name: str) -> Any:
    """Each name is imported when it is first used, so that only those who segment wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'segcast' has no attribute {name!r}")
    return getattr(import_module(HOMES.get(name, "segcast.wire")), name)
