"""Runs many clips. A clip is written under a scratch name and renamed when whole, so a folder that exists is done."""

import json
import logging
import os
import re
import shutil
import threading
import uuid
import zlib
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from segcast import configs
from segcast.configs import Settings, values
from segcast.errors import InputError
from segcast.formats import table
from segcast.formats.annotations import read_drawings
from segcast.formats.files import check_empty, write_whole
from segcast.formats.journal import Journal
from segcast.formats.recorded_run import RecordedRun
from segcast.formats.saved_project import SavedProject
from segcast.measures.sections import with_sections
from segcast.stream.plan import Plan
from segcast.stream.sources import open_source
from segcast.stream.startup import open_run
from segcast.study.figures import plot_areas, plot_lines, plot_thickness, plot_volumes
from segcast.study.locating import drawings_for
from segcast.study.manifest import Clip, project_folder
from segcast.study.report import summarise
from segcast.wire import Spacing

if TYPE_CHECKING:
    from segcast.modes.loading import Models

log = logging.getLogger(__name__)

WORKER_CPUS, RETRIES = 2, 3
"""A cluster's worker gains little from more cores. A clip is tried again this often if its node dies."""

MOST_AT_ONCE = 4
"""On one machine. More would wait for the interpreter."""
POLL_S = 0.2
"""On Windows, Ctrl-C does not end a wait that has no time limit."""
_plotting = threading.Lock()
"""Matplotlib's fonts are for one thread at a time."""

Outcome = tuple[Clip, str | None]
"""A clip, and why it was skipped if it was."""


def run_batch(
    clips: list[Clip], settings: Settings, out: Path, ray_address: str | None = None, record: bool = False
) -> Generator[Outcome, None, None]:
    """Yields each clip as it ends. However the batch ends, summary.csv then says which clips are done."""
    out = out.resolve()
    if not (out / "clips").is_dir():
        check_empty(out)
    shutil.rmtree(out / ".unfinished", ignore_errors=True)
    for name in ("clips", ".unfinished"):
        (out / name).mkdir(parents=True, exist_ok=True)
    (out / "summary.csv").unlink(missing_ok=True)
    errors: dict[str, str | None] = {}
    earlier = (distance for file in sorted(out.glob("clips/*/summary.json")) for distance in _distances_in(file))
    settings = msgspec.structs.replace(settings, at=settings.at or tuple(dict.fromkeys(earlier)))
    try:
        for clip, errors[clip.name] in _outcomes(clips, settings, out, ray_address, record):
            yield clip, errors[clip.name]
    finally:
        summarise(clips, errors, out, settings.at)
        shutil.rmtree(out / ".unfinished", ignore_errors=True)


def _outcomes(
    clips: list[Clip], settings: Settings, out: Path, ray_address: str | None, record: bool
) -> Iterator[Outcome]:
    waiting = []
    for clip in clips:
        if (done := out / "clips" / clip.name).exists() and is_outdated(done, clip):
            log.info("%s has changed, and is done again. Its earlier results are in %s", clip.name, _set_aside(done))
        if done.exists():
            same = _same_inputs(_stored_inputs(done), clip, settings)
            mended = (done / "masks.json").exists() and _is_newer(done / "masks.json", done / "area.png")
            if same and (_measure_again(done, settings.at) or mended):
                _plot(done, clip, settings)
            if same:
                log.info("%s was done already, and is kept", clip.name)
            yield clip, None if same else f"{done} was made from other inputs or settings; move it away to redo it"
        else:
            waiting.append(clip)
    yield from (
        _on_ray(waiting, settings, out, record, ray_address)
        if ray_address
        else _side_by_side(waiting, settings, out, record)
    )


def _side_by_side(clips: list[Clip], settings: Settings, out: Path, record: bool) -> Iterator[Outcome]:
    """A clip to each core keeps them busier than all cores on one clip. Fits take turns, since they share a seed."""
    if not clips:
        return
    from segcast.modes.loading import cores

    workers = 1 if settings.mode == "scene" or settings.fit.steps else min(cores(), len(clips), MOST_AT_ONCE)
    _models(settings, threads := cores() // workers)
    stopping, pool = threading.Event(), ThreadPoolExecutor(workers, "clip")
    try:
        runs = {pool.submit(run_clip, clip, settings, out, record, threads, stopping): clip for clip in clips}
        while runs:
            for run in wait(runs, POLL_S, FIRST_COMPLETED).done:
                yield runs.pop(run), run.result()
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)


def run_clip(
    clip: Clip, settings: Settings, out: Path, record: bool, cores: int, stopping: threading.Event | None = None
) -> str | None:
    """Returns why the clip is bad, if it is. A fault that would hit every clip, such as a full disk, is raised."""
    models, scratch, done = _models(settings, cores), out / ".unfinished" / uuid.uuid4().hex, out / "clips" / clip.name
    try:
        plan = replace(_plan(clip, settings, scratch), filming=frozenset({"overlay"} if record else ()))
        plan = replace(plan, saved=_approved(clip, plan) if settings.mode == "track" else None)
        with open_run(plan, models) as loop:
            loop.on_tick.append(lambda: loop.stop.set() if stopping and stopping.is_set() else None)
            loop.run()
        if not loop.finished:
            return "the batch was stopped"
    except OSError:
        raise
    except Exception as error:  # One odd file among thousands must not end the batch.
        return str(error) if isinstance(error, InputError) else repr(error)
    (scratch / "inputs.json").write_text(_inputs(clip, settings))
    with _plotting:
        _plot(scratch, clip, settings)
    if not done.exists():  # A cluster may run a clip twice, when it loses a node just as that finishes.
        scratch.rename(done)
    return None


def _plot(folder: Path, clip: Clip, settings: Settings) -> None:
    plot_areas(folder, clip.name)
    if (folder / "frames.jsonl").exists():
        plot_lines(folder / "lines.png", clip.name, (record.result for record in Journal.read(folder)))
    if settings.at:
        plot_thickness(folder, clip, settings.at)
    if settings.beats:
        plot_volumes(folder, clip.name)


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


def _set_aside(done: Path) -> Path:
    """Nothing is deleted, since the user may have edited it."""
    (folder := done.parent.parent / "replaced").mkdir(exist_ok=True)
    return done.rename(next(to for number in count(1) if not (to := folder / f"{done.name}-{number}").exists()))


def _approved(clip: Clip, plan: Plan) -> SavedProject | None:
    """What was tracked under `segcast annotate`, if that was on this very file."""
    saved = SavedProject.read(project_folder(clip.source))
    return saved if saved and saved.summary.get("fingerprint") == plan.source.fingerprint else None


@lru_cache(maxsize=1)
def _models(settings: Settings, cores: int | None) -> "Models":
    from segcast.stream.executor import load_models

    return load_models(settings, None, cores)


def _plan(clip: Clip, settings: Settings, out: Path) -> Plan:
    if clip.annotation is None:
        raise InputError("it has no annotation")
    source = open_source(str(clip.source))
    drawings = (
        read_drawings(clip.annotation, clip=source.label) if clip.frame else drawings_for(clip.annotation, source)
    )
    if clip.frame:
        if not (number := re.fullmatch(r"(\d+)([.,]0{0,2})?", clip.frame)):
            raise InputError(f"frame {clip.frame!r} should be a whole number, counted from 0")
        if len(drawings.frames) > 1:
            raise InputError(f"{clip.annotation} annotates several frames, so the frame column must be empty")
        drawings = replace(drawings, frames={int(number[1]): drawings.frames[min(drawings.frames)]})
    crop = values.crop(clip.crop) if clip.crop else None
    spacing = Spacing(*values.spacing(clip.spacing)) if clip.spacing else None
    return Plan(source, settings, drawings, crop=crop, spacing=spacing, every_frame=True, out=out)


def _inputs(clip: Clip, settings: Settings) -> str:
    """What a finished clip was made from, however the manifest spelt it. A file that is gone counts as changed."""
    try:
        plan = _plan(clip, settings, Path())
    except InputError:
        return ""
    drawings = plan.drawings
    names = drawings.registry.given
    marks = [(position, zlib.crc32(drawings.image(position).tobytes()), names) for position in drawings.frames]
    absent = [
        (at, label) for at in drawings.frames for label, drawn in drawings.on(at).items() if not drawn.mask.area()
    ]
    source = clip.source.name, clip.source.stat().st_size
    inputs = [source, marks, plan.crop, plan.spacing, settings, absent, drawings.calibration]
    groups = [(at, label, d.group) for at in drawings.frames for label, d in drawings.on(at).items() if d.group]
    newer = [groups, sorted(drawings.calipers.items())] if groups or drawings.calipers else []  # 0.2.0 had neither.
    return json.dumps(msgspec.to_builtins(inputs + newer))


def _stored_inputs(done: Path) -> str:
    return (done / "inputs.json").read_text() if (done / "inputs.json").is_file() else ""


def _same_inputs(stored: str, clip: Clip, settings: Settings) -> bool:
    """0.1.0 stored five items. Its settings cannot be had any more, so its clips stand if the rest is the same."""
    then, now = json.loads(stored or "[]"), json.loads(_inputs(clip, settings) or "[]")
    if len(then) == 5 and now:
        return _as_first_stored(then) == _as_first_stored(now)
    if then and now and "confidence" not in then[4] and then[4]["model"]["size"] == 384:
        then[4]["track"]["self_prompts"] = now[4]["track"]["self_prompts"]  # Migration: `endoscope` had them.
    for inputs in filter(None, (then, now)):  # Migration: 0.2.0 had fewer settings, and no zoom in a calibration.
        inputs[4] = configs.restored(inputs[4] | {"at": []})  # The distances change no mask.
        inputs[6] = inputs[6] and {"zoom": 1.0} | inputs[6]
    return then == now


def is_outdated(done: Path, clip: Clip) -> bool:
    """Whether the clip, its annotation or its approved masks have changed since a batch made this folder.

    A folder that no batch made is not, and nor is one whose clip cannot be read now: neither could be done again.
    """
    if not ((stored := _stored_inputs(done)) and _inputs(clip, Settings())):
        return False
    inputs = json.loads(stored)
    if not _same_inputs(stored, clip, configs.restored(inputs[4]) if len(inputs) > 5 else Settings()):
        return True
    approved = _approved(clip, _plan(clip, Settings(), done)) if inputs[4]["mode"] == "track" else None
    if not approved or not (done / "frames.jsonl").exists():
        return False
    made = {record.result.position: record for record in Journal.read(done)}
    return any(
        at in made and made[at].propagated.get(serial) == basis and made[at].mask_of(serial) != record.mask_of(serial)
        for at, record in approved.records.items()
        for serial, basis in record.propagated.items()
    )


def _as_first_stored(inputs: list) -> list:
    source, marks, crop, spacing, *_ = inputs
    return [source, [mark[:2] for mark in marks], crop, spacing]


def _on_ray(clips: list[Clip], settings: Settings, out: Path, record: bool, address: str) -> Iterator[Outcome]:
    """Every node needs segcast installed, and must see the clips and `out` at the same paths."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray, which comes with segcast's `ray` extra") from None
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cannot reach a Ray cluster at {address}: {str(error).splitlines()[0]}") from None
    try:
        gpus = int(settings.backend != "cpu" and ray.cluster_resources().get("GPU", 0) > 0)
        cpus = min(WORKER_CPUS, max(node["Resources"].get("CPU", 0) for node in ray.nodes()) or WORKER_CPUS)
        # With no limit on its calls, a worker process lives on, and so keeps its model.
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=RETRIES, max_calls=0)(_work)
        pending = {task.remote(clip, settings, out, record, max(1, int(cpus))): clip for clip in clips}
        while pending:
            (ready,), _ = ray.wait(list(pending))
            try:
                yield pending.pop(ready), ray.get(ready)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
    finally:
        ray.shutdown()


def _work(clip: Clip, settings: Settings, out: Path, record: bool, cores: int) -> str | None:
    """Ray sends a task's own code by value. Importing the real one keeps the worker's model between tasks."""
    from segcast.study import batch

    return batch.run_clip(clip, settings, out, record, cores)
