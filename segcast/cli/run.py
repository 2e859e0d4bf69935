"""`segcast run` and `segcast demo`."""

import logging
import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from segcast.cli import options, signals
from segcast.cli.display import fitting_bar, showing
from segcast.configs import values
from segcast.errors import InputError, Stopped
from segcast.viewer.process import viewer_process
from segcast.wire.address import DEFAULT_ENDPOINT, DEFAULT_STREAM, Address

if TYPE_CHECKING:
    from segcast.stream.loop import Loop

log = logging.getLogger(__name__)

DEMO_OUTLINE = Path(__file__).parent / "demo.json"
_feed, _output = (partial(Option, rich_help_panel=panel) for panel in ("The feed", "Output"))


def run(
    context: typer.Context,
    source: options.Source,
    annotation: options.Annotations = None,
    reference: options.References = None,
    library: options.Libraries = None,
    profile: options.Profile = None,
    names: options.Names = None,
    preset: options.Preset = "ultrasound",
    config: options.Config = None,
    backend: options.Backend = None,
    every_frame: Annotated[
        bool, Option("--every-frame", help="Wait for the model on each frame of a file. Slower, and repeatable.")
    ] = False,
    loop: Annotated[bool, _feed("--loop", help="Play a file again and again.")] = False,
    frames: Annotated[str | None, _feed(help="Play only a file's frames from A, and before B.", metavar="A:B")] = None,
    duration: Annotated[float | None, _feed(help="Stop after this long.", metavar="SECONDS")] = None,
    fps: Annotated[
        float | None,
        _feed(help="Frames a second: asked of a device, or of a source that does not say.", metavar="RATE"),
    ] = None,
    size: Annotated[str | None, _feed(help="The frame size to ask a device for.", metavar="WxH")] = None,
    pixel_format: Annotated[
        str | None, _feed(help="The format to ask a device for, such as mjpeg.", metavar="NAME")
    ] = None,
    crop: Annotated[
        str | None, _feed(help="Look at this part alone, in pixels from the top left corner.", metavar="X,Y,W,H")
    ] = None,
    mm_per_pixel: options.MmPerPixel = None,
    at: options.At = None,
    out: Annotated[
        Path | None,
        _output(
            help="Write masks and measurements to this new folder. {time} in its name is the time of the start. "
            "With --view, go on with a file's work in it.",
            metavar="DIR",
        ),
    ] = None,
    record: Annotated[bool, _output("--record", help="Also film the feed with its outlines, as overlay.mkv.")] = False,
    record_feed: Annotated[bool, _output("--record-feed", help="Also film the untouched feed, as feed.mkv.")] = False,
    view: Annotated[
        bool, _output("--view", help="Watch, mark and review in the browser. A file then stays open until Ctrl-C.")
    ] = False,
    publish: Annotated[
        str | None, _output(help=f"The address for subscribers. By default, {DEFAULT_ENDPOINT}.", metavar="ENDPOINT")
    ] = None,
    stream: options.Stream = DEFAULT_STREAM,
    keys: options.Keys = None,
    igtl_port: Annotated[
        int | None, _output(min=1, max=65535, help="Also serve masks over OpenIGTLink, as to Slicer.", metavar="PORT")
    ] = None,
    igtl_host: Annotated[
        str, _output(help="The address to serve those on. Anyone who reaches it can read them.", metavar="HOST")
    ] = "127.0.0.1",
) -> None:
    """Follow the marked objects through a source, and publish their masks."""
    from segcast.formats.annotations import read_references
    from segcast.formats.files import timed
    from segcast.formats.saved_project import SavedProject
    from segcast.project.drawings import Drawings
    from segcast.stream.plan import Plan
    from segcast.stream.sources import CaptureMode, open_source
    from segcast.stream.startup import open_run
    from segcast.study.library import read_library
    from segcast.study.locating import drawings_for

    if not (finite := every_frame and not loop):
        signals.on_stop(signals.leave)
    for name, value in (("--duration", duration), ("--fps", fps)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be more than 0, not {value:g}")
    if out and out != (out := timed(out)):
        log.info("Writing to %s", out)
    files = annotation or []
    if len(files) > 1 and not reference:
        raise InputError("several --annotation files need a --reference each")
    address = Address(publish or DEFAULT_ENDPOINT, stream, keys) if publish or view or not every_frame else None
    opened = open_source(source, CaptureMode(fps, values.size(size) if size else None, pixel_format), keys)
    reviewed = view and not opened.live  # The viewer then tracks as `batch` does.
    preset = options.preset_for(context, preset, profile)
    settings = options.settings(preset, config, backend, at, live=not (every_frame or reviewed))
    opened = opened.part(*values.frames(frames)) if frames else opened
    scene, named = settings.mode == "scene", values.names(names) if names else {}
    if library and files:
        raise InputError("give --library or --annotation, and not both; the annotation can go into the library")
    if named and not (reference or library):
        raise InputError("--names goes with --reference or --library")
    references, registry = read_references(reference or [], files if reference else [], scene, named)
    drawings = drawings_for(files[0], opened) if files and not reference else Drawings(registry)
    cropped, spacing = values.crop(crop) if crop else None, options.spacing(mm_per_pixel)
    if saved := SavedProject.read(out) if out and reviewed and not every_frame else None:
        saved.check_is_of(opened.label, opened.fingerprint)
        log.info("Going on with the work in %s", out)
        if (has_objects := bool(saved.drawings.registry.names)) and files and not reference:
            log.warning("Its own drawings are used, and not those of %s", files[0])
        library = None if has_objects and not scene else library
        drawings = (
            saved.drawings
            if has_objects
            else replace(drawings, calibration=drawings.calibration or saved.drawings.calibration)
        )
        if spacing and (measured := saved.drawings.calibration) and measured.spacing.origin == "calibration":
            log.warning("The scale that was set in the viewer is used, and not --mm-per-pixel")
            drawings, spacing = replace(drawings, calibration=measured), None
        cropped = cropped or (saved.summary["crop"] and tuple(saved.summary["crop"]))
        settings = options.settings_of_work(context, [saved.path], preset, config, backend, at)
    plan = Plan(
        settings=settings,
        source=opened,
        drawings=drawings,
        references=references,
        profile=profile,
        library=read_library(library, names=named, classes=scene) if library else None,
        crop=cropped,
        spacing=spacing,
        every_frame=every_frame,
        loop=loop,
        out=out,
        filming=frozenset(kind for kind, wanted in (("overlay", record), ("feed", record_feed)) if wanted),
        address=address,
        attended=view,
        saved=saved,
        igtl=(igtl_host, igtl_port) if igtl_port else None,
    )
    if plan.library and not scene:
        log.info("Looking for %s", ", ".join(plan.library.registry.names.values()))
    with ExitStack() as stack:
        with fitting_bar() as progress:
            running = stack.enter_context(open_run(plan, progress=progress))
        received = stop_on_signals(running)
        if opened.pushed:
            log.info("Taking frames at %s", opened.label)
        if address:
            log.info("Publishing on %s; Ctrl-C stops", address.endpoint)
            if view:
                stack.enter_context(viewer_process(address))
            elif not (files or profile or library):
                log.info("Nothing is marked yet: `segcast view` opens a page to mark it in")
        with showing(running):
            running.run(duration)
        if received and finite and not running.finished:
            raise Stopped(received[0])


def stop_on_signals(running: "Loop") -> list[int]:
    """Returns a list that gets the number of each signal that comes."""
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        running.stop.set()

    signals.on_stop(stop)
    return received


def demo(context: typer.Context, view: Annotated[bool, Option(help="Open the viewer.")] = True) -> None:
    """Follow the left ventricle in the echo cine that pydicom installs. It takes `run`'s options too."""
    from pydicom import examples

    given = {argument.partition("=")[0] for argument in context.args}
    arguments = ["run", str(examples.get_path("ybr_color")), *context.args]
    arguments += [] if "--annotation" in given else ["--annotation", str(DEMO_OUTLINE)]
    arguments += [] if "--every-frame" in given else ["--loop", *["--view"] * view]
    context.find_root().command.main(arguments, "segcast", standalone_mode=False)
