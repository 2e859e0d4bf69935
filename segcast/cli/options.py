"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from segcast import configs

Preset = Annotated[str, Option(help="ultrasound, endoscope, surgery or oralsam.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings, laid over the preset.", metavar="FILE.toml")]
Backend = Annotated[str | None, Option(help="auto, cpu, cuda or tensorrt.", show_default="auto")]
Endpoint = Annotated[str, Argument(help="Where the masks are published.")]
Stream = Annotated[str, Option(help="The stream's name in message topics.", metavar="NAME")]


def settings(preset: str, config: Path | None, backend: str | None, **overrides: Any) -> configs.Settings:
    return configs.load(preset, config, **overrides, **({"backend": backend} if backend else {}))
