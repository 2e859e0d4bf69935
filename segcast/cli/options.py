"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from segcast import configs
from segcast.configs import values
from segcast.wire import Spacing

Source = Annotated[str, Argument(help="A video, DICOM file, volume, image folder, URL or device.", metavar="SOURCE")]
Preset = Annotated[str, Option(help="ultrasound, echo, endoscope, surgery or oralsam.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings, laid over the preset.", metavar="FILE.toml")]
Backend = Annotated[str | None, Option(help="auto, cpu, cuda or tensorrt.", show_default="auto")]
Endpoint = Annotated[str, Argument(help="Where the masks are published.")]
Stream = Annotated[str, Option(help="The stream's name in message topics.", metavar="NAME")]
Keys = Annotated[Path | None, Option(help="A folder made by `segcast keys`.", metavar="DIR")]
MmPerPixel = Annotated[str | None, Option(help="The size of a pixel: 0.3, or 0.3x0.25 for x and y.", metavar="MM")]
Annotations = Annotated[list[Path] | None, Option("--annotation", help="The marked objects.", metavar="FILE")]
References = Annotated[
    list[Path] | None, Option("--reference", help="The picture that an annotation was drawn on.", metavar="IMAGE")
]
Browser = Annotated[bool, Option(help="Open the page in a browser, as well as printing its address.")]


def settings(preset: str, config: Path | None, backend: str | None, **overrides: Any) -> configs.Settings:
    return configs.load(preset, config, **overrides, **({"backend": backend} if backend else {}))


def spacing(text: str | None) -> Spacing | None:
    return None if text is None else Spacing(*values.spacing(text))
