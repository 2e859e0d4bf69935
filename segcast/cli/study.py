"""Commands for recordings at rest: `annotate` and `batch`."""

import logging
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from segcast.cli import options, signals
from segcast.cli.display import bar
from segcast.cli.run import stop_on_signals
from segcast.configs import Settings, values
from segcast.errors import InputError
from segcast.viewer.process import viewer_process
from segcast.wire.address import DEFAULT_ENDPOINT, Address

if TYPE_CHECKING:
    from segcast.study.annotating import Clips
    from segcast.study.jobs import Job
    from segcast.study.manifest import Clip

log = logging.getLogger(__name__)


def annotate(
    context: typer.Context,
    folder: Annotated[Path, Argument(help="A folder of clips, or a batch's output folder.", metavar="DIR")],
    library: options.Libraries = None,
    preset: options.Preset = "ultrasound",
    config: options.Config = None,
    backend: options.Backend = None,
    at: options.At = None,
    publish: Annotated[
        str, Option(help="Another address, if this one is in use.", metavar="ENDPOINT")
    ] = DEFAULT_ENDPOINT,
) -> None:
    """Mark a folder's clips in the viewer for `batch`, or check a batch's results with the least sure first."""
    from segcast.study import annotating, batch_folder
    from segcast.study.library import checked_in, read_library
    from segcast.study.manifest import project_folder, read_folder

    signals.on_stop(signals.leave)
    if batch_folder.is_batch(folder):
        if library or config or backend or at or options.is_given(context, "preset"):
            raise InputError(f"{folder} is a batch, which is checked with its own settings; give only --publish")
        return _check_batch(folder.resolve(), Address(publish))
    clips = read_folder(folder)
    earlier = [project_folder(clip.source) for clip in clips]
    earlier = earlier if any(map(Path.exists, earlier)) else _work_in(library)
    settings = options.settings_of_work(context, earlier, preset, config, backend, at)
    if settings.mode != "track":
        raise InputError("mark the clips with --preset endoscope; `batch --preset surgery` can use the same drawings")
    if library:
        read_library(library)  # A bad one is refused before the models load.
    playlist = annotating.Folder(clips, (lambda: read_library(library, checked_in(clips))) if library else None)
    annotating.check_writable(folder)
    _go_through(playlist, settings, Address(publish))
    if unmarked := [
        entry.name for entry in playlist.entries if entry.frames == 0 and not (entry.problem or entry.approved)
    ]:
        log.info("Not marked: %s", ", ".join(unmarked))


def _check_batch(out: Path, address: Address) -> None:
    from segcast.formats.files import locked
    from segcast.study.annotating import check_writable
    from segcast.study.jobs import Job
    from segcast.study.queue import Queue

    check_writable(out)
    with locked(out):
        _go_through(queue := Queue(out), queue.settings, address)
    if corrected := queue.corrected:
        log.info("Tracking the corrected clips. If you stop this, run the batch again for its table")
    signals.on_stop(signals.abandon)
    _run_batch(queue.listed.clips, Job(queue.settings, out), None, corrected)
    approved = sum(entry.approved for entry in queue.entries)
    print(f"{approved} of {len(queue.entries)} clips are approved; see {out / 'summary.csv'} and {out / 'report.html'}")


def _go_through(playlist: "Clips", settings: Settings, address: Address) -> None:
    from segcast.stream.executor import load_models
    from segcast.stream.startup import open_run

    models, last = load_models(settings, None), None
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
                playlist.opened(clip, loop.drawings)
                stop_on_signals(loop)
                loop.run()
            log.info("  %s", playlist.closed(last := clip))
    if last is None:
        raise InputError("none of the clips could be opened")


def _work_in(libraries: list[Path] | None) -> list[Path]:
    """The output folders whose settings the libraries were marked with."""
    return [work for folder in libraries or () for pattern in ("*.segcast", "clips/*") for work in folder.glob(pattern)]


def batch(
    context: typer.Context,
    clips: Annotated[Path, Argument(help="A folder of clips, or a CSV manifest.", metavar="CLIPS")],
    out: Annotated[Path, Option(help="A new folder, or an earlier batch's, to resume it.", metavar="DIR")],
    library: options.Libraries = None,
    profile: options.Profile = None,
    names: options.Names = None,
    preset: options.Preset = "ultrasound",
    config: options.Config = None,
    backend: options.Backend = None,
    at: options.At = None,
    ray: Annotated[str | None, Option(help="Run on this Ray cluster.", metavar="ADDRESS")] = None,
    record: Annotated[bool, Option("--record", help="Write each clip's overlay.mkv too.")] = False,
) -> None:
    """Run many clips with the model on every frame, and make one summary table and a report."""
    from segcast.stream.plan import check_teacher
    from segcast.study.jobs import Job
    from segcast.study.library import checked_in, read_library
    from segcast.study.manifest import project_folder, read_folder, read_manifest

    found = read_folder(clips) if clips.is_dir() else read_manifest(clips)
    if names and not (library or any(clip.reference for clip in found)):
        raise InputError("--names goes with --library, or with a manifest's references")
    beside = [] if profile else [*filter(Path.exists, (project_folder(clip.source) for clip in found))]
    earlier, preset = (
        [*out.glob("clips/*")] or beside or _work_in(library),
        options.preset_for(context, preset, profile),
    )
    settings = options.settings_of_work(context, earlier, preset, config, backend, at)
    named, scene = values.names(names) if names else {}, settings.mode == "scene"
    taught = read_library(library, checked_in(found, out), named, scene) if library else None
    job = Job(settings, out, record, taught, profile and profile.resolve(), named)
    check_teacher(settings, job.library, job.profile)  # Once, since it would fail on every clip.
    failed = _run_batch(found, job, ray)
    print(f"{len(found) - failed} of {len(found)} clips are done; see {out / 'summary.csv'} and {out / 'report.html'}")
    if library and not scene and failed < len(found):
        print(f"To check them, with the least sure first: segcast annotate {out}")
    raise typer.Exit(1 if failed == len(found) else 0)


def _run_batch(clips: "list[Clip]", job: "Job", ray: str | None, only: list[str] | None = None) -> int:
    """Returns how many were skipped."""
    from segcast.study.batch import run_batch

    count, failed = len(clips if only is None else only), 0
    with bar() as progress, closing(run_batch(clips, job, ray, only)) as outcomes:
        for number, (clip, error) in enumerate(progress.track(outcomes, count, description="Clips"), 1):
            if not progress.console.is_terminal:
                log.info("Clip %d of %d is %s: %s", number, count, "skipped" if error else "done", clip.name)
            if error:
                failed += 1
                log.warning("Skipped %s: %s", clip.name, error)
    return failed
