"""Layers a user's TOML file and single values over a preset."""

import tomllib
import typing
from pathlib import Path
from typing import Any

import msgspec

from segcast.configs.settings import Section, Settings
from segcast.errors import InputError

PRESETS = Path(__file__).parent
SECTIONS = {part.name: part.type for part in msgspec.structs.fields(Settings) if isinstance(part.default, Section)}


def presets() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.toml"))


def load(
    preset: str = "ultrasound", config: str | Path | None = None, *, live: bool = False, **overrides: Any
) -> Settings:
    """The preset, then the file, then keywords such as `backend="cpu"` or `model={"size": 512}`.

    A preset may have other values for a `live` run, in which no frame waits for the model. The user's hold for both.
    """
    if preset not in presets():
        raise InputError(f"unknown preset {preset!r}; choose from {', '.join(presets())}")
    values = _read(PRESETS / f"{preset}.toml")
    when_live = values.pop("live", {})
    for layer in (when_live if live else {}, _read(Path(config)) if config else {}, overrides):
        for key, value in layer.items():
            both_tables = isinstance(value, dict) and isinstance(values.get(key), dict)
            values[key] = values[key] | value if both_tables else value
    _refuse_unknown(values, Settings())
    try:
        return msgspec.convert(values, Settings)
    except msgspec.ValidationError as error:
        raise InputError(f"bad setting: {str(error).replace('$.', '')}") from None


def restored(stored: dict[str, Any]) -> Settings:
    """Settings as a run wrote them down. Those that its release did not have are the likest preset's."""

    def likeness(preset: str) -> int:
        return len(_leaves(msgspec.to_builtins(load(preset))).items() & _leaves(stored).items())

    return load(max(presets(), key=likeness), **stored)


def _leaves(values: dict[str, Any]) -> dict[tuple[str, str], Any]:
    tables = {name: value if isinstance(value, dict) else {"": value} for name, value in values.items()}
    return {(name, key): repr(value) for name, table in tables.items() for key, value in table.items()}


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read config {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"config {file} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"config {file} is not valid TOML: {error}") from None


def _refuse_unknown(values: dict[str, Any], section: msgspec.Struct, prefix: str = "") -> None:
    for key, value in values.items():
        if key not in section.__struct_fields__:
            homes = [f"[{name}]" for name, kind in SECTIONS.items() if key in kind.__struct_fields__]
            known = ", ".join(section.__struct_fields__)
            advice = f"it goes under {' or '.join(homes)}" if homes else f"choose from {known}"
            raise InputError(f"unknown setting {prefix + key!r}; {advice}")
        kind = typing.get_type_hints(type(section))[key]
        if typing.get_origin(kind) is typing.Literal and value not in (choices := typing.get_args(kind)):
            raise InputError(f"{prefix}{key} cannot be {value!r}; choose from {', '.join(choices)}")
        if isinstance(value, dict) and isinstance(inner := getattr(section, key), msgspec.Struct):
            _refuse_unknown(value, inner, f"{prefix}{key}.")
