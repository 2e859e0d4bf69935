"""What goes over ZeroMQ, and the clients' end of it. Nothing here needs torch."""

from segcast.wire.control import Control
from segcast.wire.marks import Mark, Remove
from segcast.wire.results import (
    Beat,
    FeedState,
    Flag,
    Health,
    Heart,
    Jpeg,
    Kind,
    Measures,
    Object,
    Origin,
    Reading,
    Result,
    Section,
    Spacing,
)
from segcast.wire.rle import Rle
from segcast.wire.sender import Sender
from segcast.wire.subscriber import Subscriber

__all__ = [
    "Beat",
    "Control",
    "FeedState",
    "Flag",
    "Health",
    "Heart",
    "Jpeg",
    "Kind",
    "Mark",
    "Measures",
    "Object",
    "Origin",
    "Reading",
    "Remove",
    "Result",
    "Rle",
    "Section",
    "Sender",
    "Spacing",
    "Subscriber",
]
