"""What a batch's folder records of how its clips were made, by which a later run knows what to do again."""

import json
import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec

from segcast import configs
from segcast.configs import Settings, values
from segcast.errors import InputError
from segcast.formats import coco
from segcast.formats.files import write_whole
from segcast.formats.journal import Journal
from segcast.formats.saved_project import SavedProject
from segcast.project.drawings import Drawings
from segcast.project.stretches import fingerprint
from segcast.stream.plan import Plan
from segcast.stream.sources import open_source
from segcast.study.locating import drawings_of
from segcast.study.manifest import Clip, project_folder
from segcast.wire import Spacing

Errors = Mapping[str, str | None]
"""By the name of each clip that the batch came to: why it was skipped, if it was."""


class Made(msgspec.Struct, omit_defaults=True):
    """A clip's made.json."""

    drawings: int
    """A hash of those that its masks were tracked from."""
    teacher: int | None = None
    """A hash of the library, profile or reference that marked it, until a person changes that."""
    missing: list[str] = []
    """The library's objects that were not found."""
    corrected: bool = False
    """Whether those drawings were changed in this folder."""


class Listed(msgspec.Struct):
    """A batch's clips.json."""

    settings: dict
    clips: list[Clip]
    errors: dict[str, str | None]


def is_batch(folder: Path) -> bool:
    return (folder / "clips").is_dir() and any((folder / name).is_file() for name in ("summary.csv", "clips.json"))


def write_list(out: Path, clips: Sequence[Clip], errors: Errors, settings: Settings) -> None:
    """Paths are relative, so that a study can be moved as a whole."""

    def relative(path: Path) -> str:
        with suppress(ValueError):  # It is on another drive.
            path = Path(os.path.relpath(path, out))
        return path.as_posix()

    listed = Listed(msgspec.to_builtins(settings), [*clips], dict(errors))
    write_whole(out / "clips.json", msgspec.json.encode(listed, enc_hook=relative))


def read_list(out: Path) -> Listed:
    try:
        text = (out / "clips.json").read_bytes()
        return msgspec.json.decode(text, type=Listed, dec_hook=lambda _, path: (out / path).resolve())
    except (OSError, msgspec.DecodeError):
        raise InputError(f"{out} does not list its clips; run its `segcast batch` command again first") from None


def plan_of(clip: Clip, settings: Settings, out: Path) -> Plan:
    """It has no drawings if the clip has no annotation of its own."""
    source = open_source(str(clip.source))
    drawings = drawings_of(clip, source) if clip.is_annotated else Drawings()
    crop = values.crop(clip.crop) if clip.crop else None
    spacing = Spacing(*values.spacing(clip.spacing)) if clip.spacing else None
    return Plan(source, settings, drawings, crop=crop, spacing=spacing, every_frame=True, out=out)


def note(folder: Path, clip: Clip, settings: Settings, made: Made) -> None:
    write_whole(folder / "inputs.json", _inputs(clip, settings).encode())
    write_whole(folder / "made.json", msgspec.json.encode(made))


def made_of(done: Path) -> Made | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode((done / "made.json").read_bytes(), type=Made)
    return None


def drawings_in(done: Path) -> Drawings:
    return coco.read_saved(file) if (file := done / "drawings.json").is_file() else Drawings()


def hash_of(drawings: Drawings) -> int:
    """An approval changes no mask, and so is left out."""
    frames = sorted((at, sorted(drawn.items())) for at, drawn in drawings.frames.items())
    names = sorted((label, drawings.registry.name(label)) for label in drawings.registry.serials)
    return fingerprint(frames, names, drawings.calibration, sorted(drawings.calipers.items()))


UNMARKED = Made(hash_of(Drawings()), teacher=0)
"""Of a folder that the queue made, for a clip that the batch had no result for."""


def is_corrected(done: Path) -> bool:
    """Whether a person has changed its drawings since the batch tracked it."""
    return bool((made := made_of(done)) and made.drawings != hash_of(drawings_in(done)))


def has_corrections(done: Path, clip: Clip) -> bool:
    """Whether a person has drawn in this folder what the clip's annotation lacks."""
    if not ((made := made_of(done)) and (made.corrected or is_corrected(done))):
        return False
    own, given = drawings_in(done), plan_of(clip, Settings(), done).drawings
    return any(own.on(at) != given.on(at) for at in own.frames if any(one.score is None for one in own.on(at).values()))


def is_taught_otherwise(done: Path, teacher: int) -> bool:
    """Whether another library, profile or reference marked it, and nobody has corrected or approved that."""
    made = made_of(done)
    return bool(made and made.teacher not in (None, teacher) and not (is_corrected(done) or drawings_in(done).approved))


def set_aside(done: Path) -> Path:
    """Nothing is deleted, since the user may have edited it."""
    (folder := done.parent.parent / "replaced").mkdir(exist_ok=True)
    return done.rename(next(to for number in count(1) if not (to := folder / f"{done.name}-{number}").exists()))


def tracked_beside(clip: Clip, plan: Plan) -> SavedProject | None:
    """What was tracked under `segcast annotate`, if that was on this very file."""
    saved = SavedProject.read(project_folder(clip.source))
    return saved if saved and saved.summary.get("fingerprint") == plan.source.fingerprint else None


def is_made_with(done: Path, clip: Clip, settings: Settings) -> bool:
    return _same_inputs(_stored_inputs(done), clip, settings)


def _inputs(clip: Clip, settings: Settings) -> str:
    """What a finished clip was made from, however the manifest spelt it. A file that is gone counts as changed."""
    try:
        plan = plan_of(clip, settings, Path())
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
    """Whether the clip, its annotation or the masks beside it have changed since a batch made this folder.

    A folder that no batch made is not, and nor is one whose clip cannot be read now or whose annotation has gone: none
    could be done again.
    """
    if not ((stored := _stored_inputs(done)) and _inputs(clip, Settings())):
        return False
    inputs = json.loads(stored)
    if not clip.is_annotated and inputs[1]:
        return False
    if not _same_inputs(stored, clip, configs.restored(inputs[4]) if len(inputs) > 5 else Settings()):
        return True
    beside = tracked_beside(clip, plan_of(clip, Settings(), done)) if inputs[4]["mode"] == "track" else None
    if not beside or not (done / "frames.jsonl").exists():
        return False
    made = {record.result.position: record for record in Journal.read(done)}
    return any(
        at in made and made[at].propagated.get(serial) == basis and made[at].mask_of(serial) != record.mask_of(serial)
        for at, record in beside.records.items()
        for serial, basis in record.propagated.items()
    )


def _as_first_stored(inputs: list) -> list:
    source, marks, crop, spacing, *_ = inputs
    return [source, [mark[:2] for mark in marks], crop, spacing]
