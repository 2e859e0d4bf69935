"""`segcast run` and `segcast demo`."""

import logging
import signal
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from segcast.cli import options
from segcast.cli.display import showing
from segcast.errors import InputError
from segcast.wire.address import DEFAULT_ENDPOINT, DEFAULT_STREAM, Address

log = logging.getLogger(__name__)

DEMO_OUTLINE = Path(__file__).parent / "demo.png"


def run(
    source: Annotated[str, Argument(help="A video, DICOM file, URL or capture device.", metavar="SOURCE")],
    annotation: Annotated[
        Path | None, Option(help="The objects, marked on the first frame or on the reference.", metavar="FILE")
    ] = None,
    reference: Annotated[
        Path | None, Option(help="The picture that the annotation was drawn on.", metavar="IMAGE")
    ] = None,
    preset: options.Preset = "ultrasound",
    config: options.Config = None,
    every_frame: Annotated[bool, Option("--every-frame", help="Run the model on each frame and drop none.")] = False,
    loop: Annotated[bool, Option("--loop", help="Play a file again and again.")] = False,
    duration: Annotated[float | None, Option(help="Stop after this long.", metavar="SECONDS")] = None,
    out: Annotated[Path | None, Option(help="A new or empty folder for masks and measurements.", metavar="DIR")] = None,
    publish: Annotated[
        str | None, Option(help="Where to publish.", metavar="ENDPOINT", show_default=DEFAULT_ENDPOINT)
    ] = None,
    stream: options.Stream = DEFAULT_STREAM,
    backend: options.Backend = None,
) -> None:
    """Follow the marked objects through a source, and publish their masks."""
    from segcast.formats.annotations import read_annotation
    from segcast.formats.images import read_picture
    from segcast.stream.session import Plan, session
    from segcast.stream.sources import open_source

    if duration is not None and not duration > 0:
        raise InputError(f"--duration must be more than 0 seconds, not {duration:g}")
    address = Address(publish or DEFAULT_ENDPOINT, stream) if publish or not every_frame else None
    plan = Plan(
        settings=options.settings(preset, config, backend),
        source=open_source(source),
        annotation=read_annotation(annotation) if annotation else None,
        reference=read_picture(reference) if reference else None,
        every_frame=every_frame,
        loop=loop,
        out=out,
        address=address,
    )
    with session(plan) as pipeline:
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: pipeline.stop.set())
        if address:
            log.info("Publishing on %s; Ctrl-C stops", address.endpoint)
        with showing(pipeline):
            pipeline.run(duration)


def demo(
    context: typer.Context,
    view: Annotated[bool, Option(help="Open the viewer.")] = True,
) -> None:
    """Follow the left ventricle in the echo cine that pydicom installs. It takes `run`'s options too."""
    from pydicom import examples

    extra = context.args if "--every-frame" in context.args else ["--loop", *context.args]
    arguments = ["run", str(examples.get_path("ybr_color")), "--annotation", str(DEMO_OUTLINE), *extra]
    context.find_root().command.main(arguments, "segcast", standalone_mode=False)
