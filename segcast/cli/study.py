"""Commands for recordings at rest: `annotate`, `batch`, `export` and `measure`."""

import logging
import shutil
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from segcast.cli import options, signals
from segcast.cli.display import bar
from segcast.cli.run import stop_on_signals
from segcast.configs import values
from segcast.errors import InputError
from segcast.viewer.process import viewer_process
from segcast.wire.address import DEFAULT_ENDPOINT, Address

log = logging.getLogger(__name__)

Out = Annotated[Path, Option(help="A new or empty folder.", metavar="DIR")]


def annotate(
    context: typer.Context,
    folder: Annotated[Path, Argument(help="A folder of clips.", metavar="DIR")],
    preset: options.Preset = "ultrasound",
    config: options.Config = None,
    backend: options.Backend = None,
    at: options.At = None,
    publish: Annotated[
        str, Option(help="Another address, if this one is in use.", metavar="ENDPOINT")
    ] = DEFAULT_ENDPOINT,
) -> None:
    """Mark a folder's clips in the viewer, and save each one's drawings and masks beside it for `batch`."""
    from segcast.stream.executor import load_models
    from segcast.stream.startup import open_run
    from segcast.study import annotating
    from segcast.study.manifest import project_folder, read_folder

    signals.on_stop(signals.leave)
    clips, address = read_folder(folder), Address(publish)
    settings = options.settings_of_work(context, (project_folder(c.source) for c in clips), preset, config, backend, at)
    if settings.mode != "track":
        raise InputError("mark the clips with --preset endoscope; `batch --preset surgery` can use the same drawings")
    playlist, last = annotating.Folder(clips), None
    annotating.check_writable(folder)
    models = load_models(settings, None)
    with viewer_process(address):
        while playlist.turned:
            clip, name = playlist.at, playlist.clips[playlist.at].name
            with ExitStack() as stack:
                try:
                    loop = stack.enter_context(open_run(playlist.plan(settings, address), models))
                except InputError as error:
                    log.warning("Skipped %s: %s", name, error)
                    playlist.refuse(str(error), back_to=None if last == clip else last)
                    continue
                log.info("Clip %d of %d: %s", clip + 1, len(playlist.clips), name)
                stop_on_signals(loop)
                loop.run()
            entry, last = playlist.entries[clip], clip
            if not (entry.frames or any((work := project_folder(clips[clip].source)).glob("*.mkv"))):
                shutil.rmtree(work)
            log.info("  %s", f"Drawn frames: {entry.frames}, in {entry.file}" if entry.file else "Nothing is drawn")
    if last is None:
        raise InputError(f"no clip in {folder} could be opened")
    if unmarked := [entry.name for entry in playlist.entries if entry.frames == 0 and not entry.problem]:
        log.info("Not marked: %s", ", ".join(unmarked))


def batch(
    context: typer.Context,
    clips: Annotated[Path, Argument(help="A folder of annotated clips, or a CSV manifest.", metavar="CLIPS")],
    out: Annotated[Path, Option(help="A new folder, or an earlier batch's, to resume it.", metavar="DIR")],
    preset: options.Preset = "ultrasound",
    config: options.Config = None,
    backend: options.Backend = None,
    at: options.At = None,
    ray: Annotated[str | None, Option(help="Run on this Ray cluster.", metavar="ADDRESS")] = None,
    record: Annotated[bool, Option("--record", help="Write each clip's overlay.mkv too.")] = False,
) -> None:
    """Run many clips with the model on every frame, and make one summary table."""
    from segcast.study.batch import run_batch
    from segcast.study.manifest import project_folder, read_folder, read_manifest

    found, failed = read_folder(clips) if clips.is_dir() else read_manifest(clips), 0
    earlier = [*out.glob("clips/*")] or [project_folder(clip.source) for clip in found]
    settings = options.settings_of_work(context, earlier, preset, config, backend, at)
    with bar() as progress, closing(run_batch(found, settings, out, ray, record)) as outcomes:
        for number, (clip, error) in enumerate(progress.track(outcomes, len(found), description="Clips"), 1):
            if not progress.console.is_terminal:
                log.info("Clip %d of %d is %s: %s", number, len(found), "skipped" if error else "done", clip.name)
            if error:
                failed += 1
                log.warning("Skipped %s: %s", clip.name, error)
    print(f"{len(found) - failed} of {len(found)} clips are done; see {out / 'summary.csv'}")
    raise typer.Exit(1 if failed == len(found) else 0)


def export(
    source: Annotated[
        str,
        Argument(
            help="The clip; the folder or manifest of a batch's clips; or a run's output folder, for its COCO file.",
            metavar="SOURCE",
        ),
    ],
    out: Out,
    masks: Annotated[
        Path | None, Option(help="A run's or a batch's output folder, or an annotation.", metavar="PATH")
    ] = None,
    mm_per_pixel: options.MmPerPixel = None,
    training_set: Annotated[
        bool, Option("--training-set", help="Write pictures and masks as DAVIS folders and COCO JSON instead.")
    ] = False,
    validation: Annotated[
        float, Option(min=0, max=0.9, help="The share of a training set's patients to keep apart.", metavar="SHARE")
    ] = 0.2,
    margins: Annotated[
        bool, Option("--margins", help="Keep what is around the scan in a training set. It may name the patient.")
    ] = False,
) -> None:
    """Write a clip with its masks for 3D Slicer, or a training set from a clip or from a batch's clips."""
    from segcast.study.exchange import export_clip
    from segcast.study.training import export_set

    if not training_set:
        export_clip(source, masks, out, options.spacing(mm_per_pixel))
        print(f"Wrote {out}")
    elif masks:
        counts = export_set(source, masks, out, validation, margins)
        print("Wrote {drawn} drawn and {tracked} tracked frames to".format(**counts), out)
    else:
        raise InputError("a training set needs --masks")


def measure(
    masks: Annotated[
        Path, Argument(help="A .seg.nrrd or other annotation, or a run's output folder.", metavar="MASKS")
    ],
    out: Annotated[Path, Option(help="The table to write.", metavar="FILE.csv")],
    source: Annotated[str | None, Option(help="The clip, for its times and spacing.", metavar="CLIP")] = None,
    mm_per_pixel: options.MmPerPixel = None,
    points: Annotated[bool, Option("--points", help="List each outline, centre line and thickness along it.")] = False,
    count: Annotated[
        int | None, Option(min=2, max=2000, help="List this many points of each line, and not 96.", metavar="N")
    ] = None,
    at: options.At = None,
    plot: Annotated[
        Path | None, Option(help="Also draw the curves and landmarks over time.", metavar="FILE.png")
    ] = None,
) -> None:
    """Measure masks again, after they were edited."""
    from segcast.prompters.lines import POINTS
    from segcast.study.exchange import measure_masks

    listed = count or (POINTS if points else None)
    if listed and at:
        raise InputError("--at adds columns to the table of objects, so it does not go with --points")
    measure_masks(masks, source, out, options.spacing(mm_per_pixel), listed, values.distances(at or ""), plot)
    print(f"Wrote {out}")
