"""`segcast run` and `segcast demo`."""

import logging
import math
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from segcast.cli import options
from segcast.cli.display import fitting_bar, showing
from segcast.configs import values
from segcast.errors import InputError
from segcast.viewer.process import viewer_process
from segcast.wire.address import DEFAULT_ENDPOINT, DEFAULT_STREAM, Address

if TYPE_CHECKING:
    from segcast.stream.pipeline import Pipeline

log = logging.getLogger(__name__)

DEMO_OUTLINE = Path(__file__).parent / "demo.json"
FEED, OUTPUT = "The feed", "Output"


def run(
    source: options.Source,
    annotation: options.Annotations = None,
    reference: options.References = None,
    profile: Annotated[Path | None, Option(help="What `segcast fit` saved.", metavar="FILE")] = None,
    preset: options.Preset = "ultrasound",
    config: options.Config = None,
    backend: options.Backend = None,
    every_frame: Annotated[bool, Option("--every-frame", help="Run the model on each frame, and drop none.")] = False,
    loop: Annotated[bool, Option("--loop", help="Play a file again and again.", rich_help_panel=FEED)] = False,
    frames: Annotated[
        str | None, Option(help="Only a file's frames from A, and before B.", metavar="A:B", rich_help_panel=FEED)
    ] = None,
    duration: Annotated[
        float | None, Option(help="Stop after this long.", metavar="SECONDS", rich_help_panel=FEED)
    ] = None,
    fps: Annotated[
        float | None, Option(help="A device's rate, or that of a file with none.", rich_help_panel=FEED)
    ] = None,
    size: Annotated[str | None, Option(help="A device's frame size.", metavar="WxH", rich_help_panel=FEED)] = None,
    pixel_format: Annotated[str | None, Option(help="A device's format, such as mjpeg.", rich_help_panel=FEED)] = None,
    crop: Annotated[str | None, Option(help="The part to look at.", metavar="X,Y,W,H", rich_help_panel=FEED)] = None,
    mm_per_pixel: options.MmPerPixel = None,
    out: Annotated[Path | None, Option(help="A new or empty folder.", metavar="DIR", rich_help_panel=OUTPUT)] = None,
    record: Annotated[bool, Option("--record", help="Write overlay.mkv too.", rich_help_panel=OUTPUT)] = False,
    record_feed: Annotated[
        bool, Option("--record-feed", help="Write the untouched feed.mkv.", rich_help_panel=OUTPUT)
    ] = False,
    view: Annotated[bool, Option("--view", help="Open the viewer.", rich_help_panel=OUTPUT)] = False,
    publish: Annotated[
        str | None,
        Option(help="Where masks go.", metavar="ENDPOINT", show_default=DEFAULT_ENDPOINT, rich_help_panel=OUTPUT),
    ] = None,
    stream: options.Stream = DEFAULT_STREAM,
    keys: options.Keys = None,
    igtl_port: Annotated[
        int | None, Option(min=1, max=65535, help="Serve masks over OpenIGTLink.", rich_help_panel=OUTPUT)
    ] = None,
    igtl_host: Annotated[str, Option(help="Where; it has no authentication.", rich_help_panel=OUTPUT)] = "127.0.0.1",
) -> None:
    """Follow the marked objects through a source, and publish their masks."""
    from segcast.archive.locating import drawings_for
    from segcast.formats.annotations import read_references
    from segcast.marking.drawings import Drawings
    from segcast.stream.plan import Plan
    from segcast.stream.session import session
    from segcast.stream.sources import CaptureMode, open_source

    for name, value in (("--duration", duration), ("--fps", fps)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be more than 0, not {value:g}")
    files = annotation or []
    if len(files) > 1 and not reference:
        raise InputError("several --annotation files need a --reference each")
    address = Address(publish or DEFAULT_ENDPOINT, stream, keys) if publish or view or not every_frame else None
    settings = options.settings(preset, config, backend)
    opened = open_source(source, CaptureMode(fps, values.size(size) if size else None, pixel_format), keys)
    opened = opened.part(*values.frames(frames)) if frames else opened
    references, roster = read_references(reference, files) if reference else ([], Drawings().roster)
    plan = Plan(
        settings=settings,
        source=opened,
        drawings=drawings_for(files[0], opened) if files and not reference else Drawings(roster),
        references=references,
        profile=profile,
        crop=values.crop(crop) if crop else None,
        spacing=options.spacing(mm_per_pixel),
        every_frame=every_frame,
        loop=loop,
        out=out,
        filming=frozenset(kind for kind, wanted in (("overlay", record), ("feed", record_feed)) if wanted),
        address=address,
        attended=view,
        igtl=(igtl_host, igtl_port) if igtl_port else None,
    )
    with ExitStack() as stack:
        with fitting_bar() as progress:
            pipeline = stack.enter_context(session(plan, progress=progress))
        stop_on_signals(pipeline)
        if address:
            log.info("Publishing on %s; Ctrl-C stops", address.endpoint)
            if view:
                stack.enter_context(viewer_process(address))
            elif not (files or profile):
                log.info("Nothing is marked yet: `segcast view` opens a page to mark it in")
        with showing(pipeline):
            pipeline.run(duration)


def stop_on_signals(pipeline: "Pipeline") -> None:
    """SIGHUP is a terminal that closes."""
    for stop in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if stop in (signal.SIGINT, signal.SIGTERM) or signal.getsignal(stop) != signal.SIG_IGN:  # As under nohup.
            signal.signal(stop, lambda *_: pipeline.stop.set())


def demo(context: typer.Context, view: Annotated[bool, Option(help="Open the viewer.")] = True) -> None:
    """Follow the left ventricle in the echo cine that pydicom installs. It takes `run`'s options too."""
    from pydicom import examples

    given = {argument.partition("=")[0] for argument in context.args}
    arguments = ["run", str(examples.get_path("ybr_color")), *context.args]
    arguments += [] if "--annotation" in given else ["--annotation", str(DEMO_OUTLINE)]
    arguments += [] if "--every-frame" in given else ["--loop", *["--view"] * view]
    context.find_root().command.main(arguments, "segcast", standalone_mode=False)
