"""What goes over ZeroMQ, and the clients' end of it. Nothing here needs torch."""

from segcast.wire.marks import Mark, Remove
from segcast.wire.results import Feed, Measures, Object, Picture, Result, Spacing
from segcast.wire.rle import Rle
from segcast.wire.subscriber import Subscriber

__all__ = ["Feed", "Mark", "Measures", "Object", "Picture", "Remove", "Result", "Rle", "Spacing", "Subscriber"]
