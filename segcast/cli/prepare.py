"""Commands that get a machine ready for a run."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from segcast import configs
from segcast.cli import options
from segcast.cli.display import fitting_bar
from segcast.errors import InputError


def download(preset: options.Preset = "ultrasound", config: options.Config = None) -> None:
    """Fetch the weights that a preset needs, for a machine that will be offline."""
    from segcast.engine import weights

    settings = configs.load(preset, config)
    for name in dict.fromkeys([settings.model.name, *settings.models]):  # A click needs SAM, whatever tracks.
        if name in weights.HUB:
            print(f"{weights.describe(name)} is in {weights.fetch(name)}")
        elif not Path(name).is_file():
            raise InputError(f"model {name!r} is not a file, nor one of {', '.join(weights.HUB)}")


def compile(
    preset: options.Preset = "ultrasound", config: options.Config = None, backend: options.Backend = None
) -> None:
    """Build and check a preset's engines now, so that an examination does not wait for them."""
    from segcast import Segmenter
    from segcast.engine import cache

    for settings in {options.settings(preset, config, backend, live=live) for live in (False, True)}:
        Segmenter(settings)
    print(f"Ready. Engines are kept in {cache.folder()}")


def fit(
    out: Annotated[Path, Option(help="The profile to write.", metavar="FILE.safetensors")],
    reference: Annotated[
        list[Path] | None, Option(help="A picture to learn from. Repeat it for more.", metavar="IMAGE")
    ] = None,
    annotation: Annotated[
        list[Path] | None, Option(help="Each picture's classes: a label PNG, or LabelMe, COCO or CVAT.", metavar="FILE")
    ] = None,
    preset: options.Preset = "surgery",
    config: options.Config = None,
    backend: options.Backend = None,
) -> None:
    """Learn the classes of labelled pictures, and save a profile for `run --profile`."""
    import segcast
    from segcast.formats.annotations import read_references
    from segcast.formats.files import check_new, write_whole

    if not reference or len(reference) != len(annotation or []):
        raise InputError("give one or more --reference pictures, each with its --annotation")
    check_new(out)
    references, classes = read_references(reference, annotation or [])
    segmenter = segcast.Segmenter(options.settings(preset, config, backend))
    with fitting_bar() as progress:
        profile = segmenter.teach(references, classes.names, progress)
    write_whole(out, profile.to_bytes())
    print(f"Saved {len(profile.ids)} classes to {out}")


def devices() -> None:
    """List capture devices and their modes."""
    from segcast.stream.sources.devices import DRIVER, list_devices

    found = list_devices()
    for device in found:
        print(f"{device.source}  ({device.name})", *(device.modes or ["no modes listed"]), sep="\n    ")
    if not found:
        print(f"No capture devices found through {DRIVER}")


def keys(folder: Annotated[Path, Argument(help="Where to put them.", metavar="DIR")] = Path("keys")) -> None:
    """Make the keys that publishing beyond this machine needs."""
    from segcast.wire.keys import create

    create(folder)
    print(f"Publish with --keys {folder}. Give a client server.key and client.key_secret, in a folder of its own.")
