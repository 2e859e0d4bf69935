"""`segcast measure`: one table of stored masks, which may have been edited since they were tracked."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from segcast.errors import InputError
from segcast.formats import table
from segcast.formats.files import check_new
from segcast.measures import profiles
from segcast.measures.sections import with_sections
from segcast.project.results import rescaled
from segcast.study import batch_folder
from segcast.study.figures import plot_lines
from segcast.study.masks import Masks, frame_headers
from segcast.wire import Result, Spacing

log = logging.getLogger(__name__)


def measure_masks(
    path: Path,
    clip: str | None,
    out: Path,
    spacing: Spacing | None,
    points: int | None = None,
    at: Sequence[float] = (),
    plot: Path | None = None,
) -> None:
    """Writes a table with a row for each mask, and for each object that is lost or absent on a frame.

    With a number of `points`, it has a row for each point instead. A batch's table starts with each row's clip.
    """
    for file in filter(None, (out, plot)):
        check_new(file)
    if (is_batch := batch_folder.is_batch(path)) and (clip or plot):
        raise InputError(f"--source and --plot are for one clip; give its folder in {path / 'clips'}")
    clips = _clips_of(path) if is_batch else {path.name: Masks(path, clip)}

    def results(*of: Masks) -> Iterator[Result]:
        found = (result for masks in of or clips.values() for result in _results(masks, clip))
        return (rescaled(result, spacing) if spacing and result.zoom == 1 else result for result in found)

    if at and not any(found.landmark for result in results() for found in result.objects):
        raise InputError(f"{path} has no landmark for --at to measure from")
    if at and not any(result.spacing for result in results()):
        log.warning("%s has no scale, so --at is in pixels", path)
    if plot and not plot_lines(plot, path.name, results()):
        raise InputError(f"{path} has no curve or landmark to plot")
    at = at or [*dict.fromkeys(distance for masks in clips.values() for distance in masks.at)]
    rows = (
        [*[table.as_text(name)] * is_batch, *row]
        for name, masks in clips.items()
        for result in results(masks)
        for row in _rows(result, points, at)
    )
    table.write_rows(out, [*["clip"] * is_batch, *(profiles.COLUMNS if points else table.columns(at))], rows)


def _rows(result: Result, points: int | None, at: Sequence[float]) -> Iterator[list[object]]:
    if points:
        return map(table.as_texts, profiles.rows_of(result, points))
    return table.rows_of(with_sections(result, at), at)


def _clips_of(batch: Path) -> dict[str, Masks]:
    """Those that its summary gives as done. The folder may also hold clips that are no longer part of it."""
    if not (batch / "summary.csv").is_file():
        raise InputError(f"the batch {batch} has not finished; run it again first")
    names = (table.plain(row["clip"]) for row in table.read(batch / "summary.csv") if row["status"] == "done")
    folders = [batch / "clips" / name for name in dict.fromkeys(names)]
    if corrected := [folder.name for folder in folders if batch_folder.is_corrected(folder)]:
        raise InputError(f"{', '.join(corrected)} of {batch} were corrected since; run the batch again first")
    return {folder.name: Masks(folder) for folder in folders}


def _results(masks: Masks, clip: str | None) -> Iterator[Result]:
    last = None
    for result in (pair[1] for pair in masks.placed(clip, frame_headers(clip))) if clip else (r.result for r in masks):
        if result.frame is None:
            raise InputError(f"the masks of {masks.path} are named after images; give their folder as --source")
        if result.frame != last:  # A video may show one frame twice.
            yield result
        last = result.frame
