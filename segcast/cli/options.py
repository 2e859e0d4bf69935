"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Preset = Annotated[str, Option(help="ultrasound, endoscope, surgery or oralsam.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings, laid over the preset.", metavar="FILE.toml")]
Backend = Annotated[str | None, Option(help="auto, cpu, cuda or tensorrt.", show_default="auto")]
Endpoint = Annotated[str, Argument(help="Where the masks are published.")]
Stream = Annotated[str, Option(help="The stream's name in message topics.", metavar="NAME")]
