"""Runs many clips, and on a later run only those that need it."""

import json
import logging
import shutil
import threading
from collections.abc import Container, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from segcast.errors import InputError
from segcast.formats import table
from segcast.formats.files import check_empty, locked, write_whole
from segcast.formats.recorded_run import RecordedRun
from segcast.measures.sections import with_sections
from segcast.study import batch_folder, jobs
from segcast.study.cluster import on_ray
from segcast.study.figures import draw_figures
from segcast.study.jobs import Job, Outcome
from segcast.study.manifest import Clip, drawings_file
from segcast.study.report import write_report
from segcast.study.summary import summarise

log = logging.getLogger(__name__)

MOST_AT_ONCE = 4
"""On one machine. More would wait for the interpreter."""
POLL_S = 0.2
"""On Windows, Ctrl-C does not end a wait that has no time limit."""
BOTH_CHANGED = (
    "it has changed, and was also corrected in {}; to keep the corrections, copy the drawings.json there to {} beside "
    "the clip, and else move that folder away"
)


def run_batch(
    clips: list[Clip], job: Job, ray_address: str | None = None, only: Container[str] | None = None
) -> Generator[Outcome, None, None]:
    """Yields each clip as it ends. However the batch ends, its table and report then say which clips are done.

    With `only`, the clips of other names stay as the last run left them.
    """
    out, errors = job.out.resolve(), {} if only is None else batch_folder.read_list(job.out).errors
    if not (out / "clips").is_dir():
        check_empty(out)
    earlier = (distance for file in sorted(out.glob("clips/*/summary.json")) for distance in _distances_in(file))
    settings = msgspec.structs.replace(job.settings, at=job.settings.at or tuple(dict.fromkeys(earlier)))
    job = replace(job, out=out, settings=settings)
    chosen = [clip for clip in clips if only is None or clip.name in only]
    errors = {name: error for name, error in errors.items() if name not in (only or ())}
    with locked(out):
        shutil.rmtree(out / ".unfinished", ignore_errors=True)
        for name in ("clips", ".unfinished"):
            (out / name).mkdir(parents=True, exist_ok=True)
        batch_folder.write_list(out, clips, errors, settings)
        for name in ("summary.csv", "report.html"):
            (out / name).unlink(missing_ok=True)
        try:
            for clip, errors[clip.name] in _outcomes(chosen, job, ray_address):
                yield clip, errors[clip.name]
        finally:
            batch_folder.write_list(out, clips, errors, settings)
            write_report(out, summarise(clips, errors, out, settings))
            shutil.rmtree(out / ".unfinished", ignore_errors=True)


def _outcomes(clips: list[Clip], job: Job, ray_address: str | None) -> Iterator[Outcome]:
    waiting = []
    for clip in clips:
        if (done := job.out / "clips" / clip.name).exists() and (cause := _why_afresh(done, clip, job)):
            if batch_folder.has_corrections(done, clip):
                yield clip, BOTH_CHANGED.format(done, drawings_file(clip.source).name)
                continue
            log.info("%s %s. Its earlier results are in %s", clip.name, cause, batch_folder.set_aside(done))
        if done.exists() and not batch_folder.is_made_with(done, clip, job.settings):
            yield clip, f"{done} was made from other inputs or settings; move it away to redo it"
        elif not done.exists() or batch_folder.is_corrected(done):
            waiting.append(clip)
        elif batch_folder.made_of(done) and not (kept := batch_folder.drawings_in(done)).frames and kept.approved:
            yield clip, jobs.NO_OBJECT
        else:
            mended = (done / "masks.json").exists() and _is_newer(done / "masks.json", done / "overlays.jpg")
            if _measure_again(done, job.settings.at) or mended:
                draw_figures(done, clip, job.settings)
            log.info("%s was done already, and is kept", clip.name)
            yield clip, None
    yield from on_ray(waiting, job, ray_address) if ray_address else _side_by_side(waiting, job)


def _why_afresh(done: Path, clip: Clip, job: Job) -> str | None:
    if batch_folder.is_outdated(done, clip):
        return "has changed, and is done again"
    with suppress(InputError):  # Its reference cannot be read now.
        if (teacher := job.teacher_of(clip)) and batch_folder.is_taught_otherwise(done, teacher):
            return "is marked again, since what it was marked from has changed"
    return None


def _side_by_side(clips: list[Clip], job: Job) -> Iterator[Outcome]:
    """A clip to each core keeps them busier than all cores on one clip. Fits take turns, since they share a seed."""
    if not clips:
        return
    from segcast.modes.loading import cores

    settings = job.settings
    workers = 1 if settings.mode == "scene" or settings.fit.steps else min(cores(), len(clips), MOST_AT_ONCE)
    jobs.models_for(settings, threads := cores() // workers)
    stopping, pool = threading.Event(), ThreadPoolExecutor(workers, "clip")
    try:
        runs = {pool.submit(jobs.run_clip, clip, job, threads, stopping): clip for clip in clips}
        while runs:
            for run in wait(runs, POLL_S, FIRST_COMPLETED).done:
                yield runs.pop(run), run.result()
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)


def _distances_in(summary: Path) -> list[float]:
    return json.loads(summary.read_bytes()).get("settings", {}).get("at", [])


def _measure_again(done: Path, at: Sequence[float]) -> bool:
    """Gives a finished clip's table these distances, and says whether it had others."""
    if _distances_in(done / "summary.json") == [*at]:
        return False
    run = RecordedRun(done)
    table.write(done / "measurements.csv", (with_sections(record.result, at) for record in run), at)
    summary = run.summary | {"settings": run.summary.get("settings", {}) | {"at": at}}
    write_whole(done / "summary.json", json.dumps(summary, indent=2).encode())
    return True


def _is_newer(file: Path, other: Path) -> bool:
    return not other.exists() or file.stat().st_mtime > other.stat().st_mtime
