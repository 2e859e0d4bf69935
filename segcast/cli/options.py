"""Options that several commands share."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from msgspec.structs import replace
from typer import Argument, Context, Option

from segcast import configs
from segcast.configs import values
from segcast.errors import InputError
from segcast.wire import Spacing

Source = Annotated[
    str,
    Argument(
        help="A video, DICOM file, volume or image folder; a capture device; or rtsp://, igtl:// or zmq://HOST:PORT.",
        metavar="SOURCE",
    ),
]
Preset = Annotated[
    str,
    Option(
        help="What is filmed: ultrasound; echo, which adds the ejection fraction; endoscope; or surgery, which finds "
        "the classes of a labelled picture. oralsam is that paper's method, for comparison.",
        metavar="NAME",
    ),
]
Config = Annotated[Path | None, Option(help="Settings of your own, laid over the preset.", metavar="FILE.toml")]
Backend = Annotated[
    str | None, Option(help="What runs the model: cpu, cuda or tensorrt. By default, the fastest here.", metavar="NAME")
]
Endpoint = Annotated[str, Argument(help="The address that the run publishes on.", metavar="ENDPOINT")]
Stream = Annotated[str, Option(help="The name that subscribers ask for this feed by.", metavar="NAME")]
Keys = Annotated[
    Path | None, Option(help="A folder made by `segcast keys`, needed to reach other machines.", metavar="DIR")
]
MmPerPixel = Annotated[
    str | None,
    Option(help="Measure in millimetres, with pixels this size: 0.3, or 0.3x0.25 for x and y.", metavar="MM"),
]
At = Annotated[
    str | None,
    Option(
        help="Give each layer's thickness at these distances from a landmark: in mm, or with no scale in pixels.",
        metavar="1,2,3",
    ),
]
Annotations = Annotated[
    list[Path] | None,
    Option(
        "--annotation",
        help="Your outline of what to follow: a mask PNG (white on black), or a LabelMe, COCO, CVAT or Slicer file. "
        "It goes on the frame that it names, or on the first.",
        metavar="FILE",
    ),
]
References = Annotated[
    list[Path] | None,
    Option(
        "--reference",
        help="The picture that the annotation was drawn on, if that is no frame of a file. Repeat both for more.",
        metavar="IMAGE",
    ),
]
Libraries = Annotated[
    list[Path] | None,
    Option(
        "--library",
        help="A folder of annotated clips or pictures, or a batch's, whose objects are found without marking. "
        "Repeat it for more.",
        metavar="DIR",
    ),
]
Profile = Annotated[Path | None, Option(help="The classes that `segcast fit` saved.", metavar="FILE")]
Names = Annotated[
    str | None,
    Option(help="Names for the values of the references' or the library's mask PNGs.", metavar="1=liver,2=tool"),
]
Margins = Annotated[bool, Option("--margins", help="Keep what is around the scan. It may name the patient.")]
Browser = Annotated[bool, Option(help="Open the page in a browser, as well as printing its address.")]


def settings(
    preset: str, config: Path | None, backend: str | None, at: str | None = None, **overrides: Any
) -> configs.Settings:
    overrides |= ({"backend": backend} if backend else {}) | ({"at": values.distances(at)} if at else {})
    return configs.load(preset, config, **overrides)


def is_given(context: Context, option: str) -> bool:
    return not (source := context.get_parameter_source(option)) or source.name != "DEFAULT"


def preset_for(context: Context, preset: str, profile: Path | None) -> str:
    """Only scene mode has profiles."""
    return "surgery" if profile and not is_given(context, "preset") else preset


def settings_of_work(
    context: Context, folders: Iterable[Path], preset: str, config: Path | None, backend: str | None, at: str | None
) -> configs.Settings:
    """The settings that were asked for. If none were, those of the work that these output folders already hold."""
    asked = settings(preset, config, backend, at)
    if config or is_given(context, "preset"):
        return asked
    summaries = filter(Path.is_file, (folder / "summary.json" for folder in folders))
    stored = [configs.restored(_settings_in(file)) for file in summaries]
    distances = asked.at or tuple(dict.fromkeys(distance for earlier in stored for distance in earlier.at))
    if len(used := {replace(earlier, backend=asked.backend, at=distances) for earlier in stored}) > 1:
        raise InputError("these clips were marked or run with different settings; give the --preset to go on with")
    return used.pop() if used else asked


def _settings_in(summary: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(summary.read_bytes())["settings"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{summary} is damaged, so its settings are not known; give a --preset") from None


def spacing(text: str | None) -> Spacing | None:
    return None if text is None else Spacing(*values.spacing(text))
