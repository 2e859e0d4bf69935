"""Commands for scene mode's profiles: `fit` and `choose`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from segcast import limits
from segcast.cli import options
from segcast.cli.display import bar, fitting_bar
from segcast.configs import values
from segcast.errors import InputError


def fit(
    out: Annotated[Path, Option(help="The profile to write.", metavar="FILE.safetensors")],
    reference: Annotated[
        list[Path] | None, Option(help="A picture to learn from. Repeat it for more.", metavar="IMAGE")
    ] = None,
    annotation: Annotated[
        list[Path] | None, Option(help="Each picture's classes: a label PNG, or LabelMe, COCO or CVAT.", metavar="FILE")
    ] = None,
    library: Annotated[
        Path | None, Option(help="A folder of pictures to learn from, each with its annotation.", metavar="DIR")
    ] = None,
    profile: Annotated[
        Path | None, Option(help="An earlier profile, which these pictures add to.", metavar="FILE")
    ] = None,
    names: options.Names = None,
    preset: options.Preset = "surgery",
    config: options.Config = None,
    backend: options.Backend = None,
) -> None:
    """Learn the classes of labelled pictures, and save a profile for `run --profile` and `batch --profile`."""
    import segcast
    from segcast.engine.profile import Profile
    from segcast.formats.annotations import read_references
    from segcast.formats.files import check_new, write_whole
    from segcast.study.manifest import pictures_in

    pictures, annotations = [*(reference or ())], [*(annotation or ())]
    if len(pictures) != len(annotations) or not (pictures or library):
        raise InputError("give one or more --reference pictures, each with its --annotation, or a --library of them")
    pairs = pictures_in(library) if library else []
    if library and not pairs:
        raise InputError(f"{library} holds no picture with an annotation of the same name")
    for picture, labelled in pairs:
        pictures.append(picture)
        annotations.append(labelled)
    check_new(out)
    base = Profile.load(profile) if profile else None
    if base:
        base.check_learns()
    limits.check_references(len(pictures) + (len(base.references) if base else 0))
    known, named = base.header.names if base else {}, values.names(names) if names else {}
    references, classes = read_references(pictures, annotations, True, named, known)
    segmenter = segcast.Segmenter(options.settings(preset, config, backend))
    if base:
        segmenter.use(base)
    with fitting_bar() as progress:
        learnt = segmenter.teach(references, classes.given, progress, more=True)
    write_whole(out, learnt.to_bytes())
    print(f"Saved {len(learnt.ids)} classes to {out}: {', '.join(learnt.header.names.values())}")


def choose(
    sources: Annotated[
        list[Path], Argument(help="Videos, folders of them, or folders of pictures.", metavar="SOURCE...")
    ],
    out: Annotated[Path, Option(help="A new or empty folder for the chosen frames.", metavar="DIR")],
    count: Annotated[int, Option(min=1, max=limits.MAX_REFERENCES, help="How many to choose.", metavar="N")] = 5,
    profile: Annotated[Path | None, Option(help="Choose what this profile has not seen.", metavar="FILE")] = None,
    preset: options.Preset = "surgery",
    config: options.Config = None,
    backend: options.Backend = None,
) -> None:
    """Choose the frames that are most worth labelling next, and save them as pictures."""
    from segcast.study.choosing import choose_frames

    with bar() as progress:
        settings = options.settings(preset, config, backend)
        chosen = choose_frames(
            sources, out, count, settings, profile, lambda found: progress.track(found, description="Frames")
        )
    print(*chosen, sep="\n")
    print(f"Label these, and then: segcast fit --library {out}{f' --profile {profile}' if profile else ''} --out FILE")
