"""Mark a structure once on a live ultrasound or endoscope feed, and get its mask on every later frame."""

from typing import TYPE_CHECKING, Any

from segcast.errors import InputError
from segcast.wire import Control, Mark, Remove, Result, Rle, Spacing, Subscriber

if TYPE_CHECKING:
    from segcast.modes.segmenter import Segmenter

__all__ = ["Control", "InputError", "Mark", "Remove", "Result", "Rle", "Segmenter", "Spacing", "Subscriber"]


def __getattr__(name: str) -> Any:
    """Imports Segmenter, and with it torch, only for those who use it."""
    if name == "Segmenter":
        from segcast.modes.segmenter import Segmenter

        return Segmenter
    raise AttributeError(f"module 'segcast' has no attribute {name!r}")
