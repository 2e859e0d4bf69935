"""Commands that get a machine ready."""

from segcast import configs
from segcast.cli import options


def download(preset: options.Preset = "ultrasound", config: options.Config = None) -> None:
    """Fetch the weights that a preset needs, for a machine that will be offline."""
    from segcast.engine import weights

    for name in configs.load(preset, config).models:
        if name in weights.HUB:
            print(f"{weights.describe(name)} is in {weights.fetch(name)}")


def compile(
    preset: options.Preset = "ultrasound", config: options.Config = None, backend: options.Backend = None
) -> None:
    """Build and check a preset's engines now, so that an examination does not wait for them."""
    from segcast import Segmenter
    from segcast.engine import cache

    Segmenter(options.settings(preset, config, backend))
    print(f"Ready. Engines are kept in {cache.folder()}")
