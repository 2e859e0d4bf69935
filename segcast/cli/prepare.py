"""Commands that get a machine ready for a run."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from segcast import configs
from segcast.cli import options
from segcast.errors import InputError

Library = Annotated[bool, Option("--library", help="Also what --library needs.")]


def download(preset: options.Preset = "ultrasound", config: options.Config = None, library: Library = False) -> None:
    """Fetch the weights that a preset needs, for a machine that will be offline."""
    from segcast.engine import weights
    from segcast.modes.library.finder import settings_for

    settings = configs.load(preset, config)
    finders = settings_for(settings.backend).models if library else []
    for name in dict.fromkeys([settings.model.name, *settings.models, *finders]):  # A click needs SAM, whatever tracks.
        if name in weights.HUB:
            print(f"{weights.describe(name)} is in {weights.fetch(name)}")
        elif not Path(name).is_file():
            raise InputError(f"model {name!r} is not a file, nor one of {', '.join(weights.HUB)}")


def compile(
    preset: options.Preset = "ultrasound",
    config: options.Config = None,
    backend: options.Backend = None,
    library: Library = False,
) -> None:
    """Build and check a preset's engines now, so that an examination does not wait for them."""
    from segcast import Segmenter
    from segcast.engine import cache
    from segcast.engine.backends import load_engines
    from segcast.modes.library.finder import settings_for
    from segcast.modes.loading import cores

    for settings in {options.settings(preset, config, backend, live=live) for live in (False, True)}:
        Segmenter(settings)
    if library:
        load_engines(settings_for(settings.backend), cores())
    print(f"Ready. Engines are kept in {cache.folder()}")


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
