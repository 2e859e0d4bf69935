"""Shows a stream in Rerun, or saves it as Rerun's file: pictures, masks and measures."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from segcast.errors import InputError
from segcast.labels import PALETTE
from segcast.wire import Object, Result

PLOTTED = ("area", "length", "mean_thickness", "centroid_x", "centroid_y")


@contextmanager
def recording(file: Path | None) -> Iterator[Callable[[Result], None]]:
    """Yields what takes each result. With no file, it opens Rerun's viewer, which listens on this machine alone."""
    try:
        import rerun
    except ImportError:
        raise InputError("Rerun comes with segcast's `rerun` extra") from None
    stream = rerun.RecordingStream("segcast")
    stream.save(file) if file else stream.spawn(hide_welcome_screen=True)
    last, plotted = None, dict[str, float]()

    def log(result: Result) -> None:
        nonlocal last, plotted
        if result.frame is None or last == (last := (result.run, result.frame, result.revision, result.feed)):
            return
        stream.set_time("frame", sequence=result.frame)
        stream.set_time("captured", timestamp=result.captured_at)
        if result.jpeg:
            stream.log("feed/picture", rerun.EncodedImage(contents=result.jpeg, media_type="image/jpeg"))
        classes = [(found.id, found.name, tuple(PALETTE[found.id].tolist())) for found in result.objects]
        stream.log("feed", rerun.AnnotationContext([(0, "", (0, 0, 0, 0)), *classes]))
        stream.log("feed/masks", rerun.SegmentationImage(result.labels, opacity=0.35))
        values = {path: value for found in result.objects for path, value in _values(found).items()}
        for path in plotted.keys() - values.keys():
            stream.log(path, rerun.Clear(recursive=False))
        for path, value in (plotted := values).items():
            stream.log(path, rerun.Scalars(value))

    try:
        yield log
    finally:
        stream.flush()
        stream.disconnect()


def _values(found: Object) -> dict[str, float]:
    """By path. It has the unit, so that millimetres and pixels never share a plot."""
    values = {"confidence": found.confidence}
    if measures := found.measures:
        readings = {f"thickness_at_{s.distance:g}": s.reading for s in found.thickness_at} | {"caliper": found.caliper}
        sizes = {name: getattr(measures, name) for name in PLOTTED}
        sizes |= {name: reading.thickness for name, reading in readings.items() if reading}
        values |= {f"{name}_{measures.unit}": size for name, size in sizes.items()}
    return {f"{name}/{found.id}": value for name, value in values.items()}
