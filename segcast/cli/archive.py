"""Commands for recordings at rest: `annotate`, `batch`, `export` and `measure`."""

import logging
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from segcast.cli import options
from segcast.cli.display import bar
from segcast.cli.run import stop_on_signals
from segcast.cli.watch import viewer_process
from segcast.errors import InputError
from segcast.wire.address import DEFAULT_ENDPOINT, Address

log = logging.getLogger(__name__)

Out = Annotated[Path, Option(help="A new or empty folder.", metavar="DIR")]


def annotate(
    folder: Annotated[Path, Argument(help="A folder of clips.")],
    preset: options.Preset = "ultrasound",
    config: options.Config = None,
    backend: options.Backend = None,
    publish: Annotated[str, Option(metavar="ENDPOINT")] = DEFAULT_ENDPOINT,
) -> None:
    """Step through a folder's clips in the viewer, and save each one's annotation for `batch`."""
    from segcast.archive import annotating
    from segcast.archive.manifest import read_folder
    from segcast.stream.lanes import load_models
    from segcast.stream.session import session
    from segcast.stream.sources.source import DEFAULT_FPS

    settings, address = options.settings(preset, config, backend), Address(publish)
    clips = [clip for clip in read_folder(folder) if annotating.awaits_marking(clip)]
    if settings.mode != "track" or not clips:
        raise InputError(
            "scene mode cannot be marked; choose another preset" if clips else f"every clip in {folder} is annotated"
        )
    annotating.check_writable(folder)
    models, moved_on = load_models(settings, DEFAULT_FPS), threading.Event()
    with viewer_process(address):
        for number, clip in enumerate(clips, 1):
            with ExitStack() as stack:
                try:
                    pipeline = stack.enter_context(
                        session(annotating.plan_for(clip, settings, address, moved_on.set), models)
                    )
                except InputError as error:
                    log.warning("Skipped %s: %s", clip.name, error)
                    continue
                log.info("Clip %d of %d: %s", number, len(clips), clip.name)
                stop_on_signals(pipeline)
                pipeline.feed.pause(True)
                pipeline.run()
            if not moved_on.is_set():
                return
            moved_on.clear()


def batch(
    clips: Annotated[Path, Argument(help="A folder of annotated clips, or a CSV manifest.")],
    out: Annotated[Path, Option(help="A new folder, or an earlier batch's, to resume it.", metavar="DIR")],
    preset: options.Preset = "ultrasound",
    config: options.Config = None,
    backend: options.Backend = None,
    ray: Annotated[str | None, Option(help="Run on this Ray cluster.", metavar="ADDRESS")] = None,
    record: Annotated[bool, Option("--record", help="Write each clip's overlay.mkv too.")] = False,
) -> None:
    """Run many clips with the model on every frame, and make one summary table."""
    from segcast.archive.batch import run_batch
    from segcast.archive.manifest import read_folder, read_manifest

    settings, failed = options.settings(preset, config, backend), 0
    found = read_folder(clips) if clips.is_dir() else read_manifest(clips)
    with bar() as progress:
        outcomes = progress.track(run_batch(found, settings, out, ray, record), len(found), description="Clips")
        for number, (clip, error) in enumerate(outcomes, 1):
            if not progress.console.is_terminal:
                log.info("Clip %d of %d is %s: %s", number, len(found), "skipped" if error else "done", clip.name)
            if error:
                failed += 1
                log.warning("Skipped %s: %s", clip.name, error)
    print(f"{len(found) - failed} of {len(found)} clips are done; see {out / 'summary.csv'}")
    raise typer.Exit(1 if failed == len(found) else 0)


def export(
    source: options.Source,
    out: Out,
    masks: Annotated[Path | None, Option(help="A run's output folder, or an annotation.", metavar="PATH")] = None,
    mm_per_pixel: options.MmPerPixel = None,
) -> None:
    """Write a clip as clip.nrrd, with its masks as clip.seg.nrrd for 3D Slicer and as COCO JSON."""
    from segcast.archive.exchange import export_clip

    export_clip(source, masks, out, options.spacing(mm_per_pixel))
    print(f"Wrote {out}")


def measure(
    masks: Annotated[Path, Argument(help="A .seg.nrrd or other annotation, or a run's output folder.")],
    out: Annotated[Path, Option(help="The table to write.", metavar="FILE.csv")],
    source: Annotated[str | None, Option(help="The clip, for its times and spacing.")] = None,
    mm_per_pixel: options.MmPerPixel = None,
    points: Annotated[bool, Option("--points", help="List each outline, centre line and thickness along it.")] = False,
) -> None:
    """Measure masks again, after they were edited."""
    from segcast.archive.exchange import measure_masks

    measure_masks(masks, source, out, options.spacing(mm_per_pixel), points)
    print(f"Wrote {out}")
