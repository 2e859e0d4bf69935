"""Commands for masks that have been made: `export`, `measure` and `render`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from segcast.cli import options
from segcast.configs import values
from segcast.errors import InputError

Out = Annotated[Path, Option(help="A new or empty folder.", metavar="DIR")]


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
    margins: options.Margins = False,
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
        Path, Argument(help="A .seg.nrrd or other annotation, or a run's or a batch's folder.", metavar="MASKS")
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
    from segcast.study.measuring import measure_masks

    listed = count or (POINTS if points else None)
    if listed and at:
        raise InputError("--at adds columns to the table of objects, so it does not go with --points")
    measure_masks(masks, source, out, options.spacing(mm_per_pixel), listed, values.distances(at or ""), plot)
    print(f"Wrote {out}")


def render(
    run: Annotated[Path, Argument(help="A run's output folder, or that of a batch's clip.", metavar="OUT")],
    out: Annotated[Path, Option(help="The video to write.", metavar="FILE.mp4")],
    source: Annotated[
        str | None, Option(help="The clip. By default, the run's feed.mkv, or the file that it played.", metavar="CLIP")
    ] = None,
    margins: options.Margins = False,
) -> None:
    """Make a video of a run with filled masks, names and measures, for a browser or PowerPoint."""
    from segcast.study.render import render

    print(f"Wrote {render(run, source, out, margins)} frames to {out}")
