"""Which clips a batch is made of: a folder, or a CSV file as spreadsheets save it."""

import csv
import io
import itertools
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from segcast.errors import InputError
from segcast.formats.kinds import is_dicom, refuse_other_kinds
from segcast.stream.sources.folder import SUFFIXES as IMAGES
from segcast.stream.sources.folder import is_image

KNOWN = ("source", "annotation", "frame", "crop", "spacing")
ANNOTATIONS = (".json", ".xml", ".seg.nrrd", ".png", "_gt.nii.gz", "_gt.nii")
"""The suffixes that turn a clip's name into its annotation's, the most preferred first."""
MASK_ENDINGS = ("-mask.png", "_mask.png")
"""Likewise for a picture, which may be a PNG itself."""
NOT_CLIPS = (
    *ANNOTATIONS,
    *IMAGES,
    ".html",
    ".safetensors",
    ".csv",
    ".toml",
    ".txt",
    ".md",
    ".cfg",
    ".raw",
    ".zraw",
    ".xlsx",
    ".db",
    ".ini",
)


@dataclass(frozen=True)
class Clip:
    """One recording of a batch. Its values stay text until it runs, so that one bad row stops no other."""

    name: str
    source: Path
    annotation: Path | None
    frame: str = ""
    crop: str = ""
    spacing: str = ""
    extra_columns: dict[str, str] = field(default_factory=dict)
    reference: Path | None = None
    """The picture that the annotation was drawn on, if that is no frame of this clip."""

    @property
    def is_annotated(self) -> bool:
        return self.annotation is not None and self.reference is None


def stem_of(path: Path) -> str:
    return re.sub(r"(\.nii)?\.(?=.*[A-Za-z])\w{1,5}$", "", path.name)


def drawings_file(source: Path) -> Path:
    """Where `segcast annotate` keeps a clip's drawings. It comes before any other annotation."""
    return source.with_name(f"{source.name}.json")


def project_folder(source: Path) -> Path:
    """Where `segcast annotate` keeps the masks that were tracked. It is an output folder."""
    return source.with_name(f"{source.name}.segcast")


def read_folder(folder: Path) -> list[Clip]:
    return make_names_unique(clips_in(folder), folder)


def clips_in(folder: Path) -> list[Clip]:
    """Each recording, with the annotation of the same name. A subfolder with video.* and masks/ is a clip too."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    paths, clips = sorted(path for path in folder.resolve().iterdir() if not path.name.startswith(".")), []
    by_name = {path.name.lower(): path for path in paths}
    for path in paths:
        video, masks = sorted(path.glob("video.*")), sorted(path.glob("masks/[0-9]*.png"))
        if path.is_dir() and video and masks:
            given = (edited, "") if (edited := drawings_file(video[0])).exists() else (masks[0], masks[0].stem)
            clips.append(Clip(path.name, video[0], *given))
        elif not path.name.lower().endswith(NOT_CLIPS) and (
            path.is_file() or any(is_image(file) or is_dicom(file) for file in path.iterdir())
        ):
            clips.append(Clip(stem_of(path), path, _annotation_of(path, stem_of(path), ANNOTATIONS, by_name)))
    return clips


def pictures_in(folder: Path) -> list[tuple[Path, Path]]:
    """Each picture that has an annotation: beside it, or in masks/ beside its images/."""
    files = sorted(file for where in (folder, folder / "images") for file in where.glob("[!.]*") if is_image(file))
    by_name = {path.name.lower(): path for path in folder.glob("[!.]*")}
    masks = {path.name.lower(): path for path in folder.glob("masks/[!.]*")}
    ends = (*MASK_ENDINGS, *ANNOTATIONS)
    pairs = (
        (file, _annotation_of(file, file.stem, ends, by_name if file.parent == folder else masks)) for file in files
    )
    return [(picture, annotation) for picture, annotation in pairs if annotation]


def _annotation_of(source: Path, stem: str, ends: tuple[str, ...], by_name: dict[str, Path]) -> Path | None:
    names = (f"{start}{end}".lower() for start in (source.name, stem) for end in ends)
    return next((by_name[name] for name in names if by_name.get(name, source) != source), None)


def read_manifest(file: Path) -> list[Clip]:
    try:
        text = re.sub(r'\A"?sep=."?\r?\n', "", file.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        refuse_other_kinds(file, "a CSV file")
        raise InputError(f"{file} is not UTF-8 text; save it as CSV UTF-8") from None
    for delimiter in ",;\t":
        lines = enumerate(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1)
        rows = [(number, row) for number, row in lines if "".join(row).strip()]
        rows = list(itertools.dropwhile(lambda line: "source" not in (cell.strip().lower() for cell in line[1]), rows))
        if rows:  # What stood above the header was a title.
            header = [cell.strip() for cell in rows[0][1]]
            break
    else:
        raise InputError(f"{file} has no column named source; the columns are {', '.join(KNOWN)}, and any of your own")
    if twice := [name for name, count in Counter(map(str.lower, header)).items() if name and count > 1]:
        raise InputError(f"{file} has two columns named {twice[0]}")

    clips = []
    for number, row in rows[1:]:
        if "".join(row[len(header) :]).strip():
            raise InputError(
                f"row {number} of {file} has more cells than the header; put quotes around a cell with {delimiter!r}"
            )
        cells = {name: cell for name, cell in zip(header, row + [""] * len(header), strict=False) if name}
        known = {name.lower(): cell.strip() for name, cell in cells.items() if name.lower() in KNOWN}
        source, annotation = (_path(file, known.pop(name, "")) for name in ("source", "annotation"))
        if source is None:
            raise InputError(f"row {number} of {file} has no source")
        extra = {name: cell for name, cell in cells.items() if name.lower() not in KNOWN}
        named = next((cell.strip() for name, cell in extra.items() if name.lower() == "reference"), "")
        reference = _path(file, named) if named.lower().endswith(tuple(IMAGES)) else None
        clips.append(Clip(stem_of(source), source, annotation, **known, extra_columns=extra, reference=reference))
    return make_names_unique(clips, file)


def _path(manifest: Path, cell: str) -> Path | None:
    return (manifest.parent / Path(cell.replace("\\", "/")).expanduser()).resolve() if cell else None


def make_names_unique(clips: list[Clip], where: Path) -> list[Clip]:
    """Makes names unique, for the output folders: a repeated name gets its folder's name, and then a number."""
    if not clips:
        raise InputError(f"{where} lists no clip")
    counts, named = Counter(clip.name.casefold() for clip in clips), {}
    for clip in clips:
        base = name = clip.name if counts[clip.name.casefold()] == 1 else f"{clip.source.parent.name}-{clip.name}"
        number = 1
        while name.casefold() in named:
            name = f"{base}-{(number := number + 1)}"
        named[name.casefold()] = replace(clip, name=name)
    return list(named.values())
