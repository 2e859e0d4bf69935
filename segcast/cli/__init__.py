"""The command line. Commands import what is slow only when they run."""

import logging
import os
import re
import sys
import traceback
from collections.abc import Callable
from importlib import metadata
from typing import Annotated, Any, NoReturn

import rich
import typer
from typer.core import TyperCommand, TyperGroup

from segcast.cli import bench, evaluate, prepare, results, run, scene, signals, study, watch
from segcast.cli.display import Lines
from segcast.errors import InputError, Stopped, without_secrets


class PlainFlags:
    """A flag takes no value, so its help shows none. Typer's would say <bool>."""

    def get_params(self, context: Any) -> list[Any]:
        parameters = super().get_params(context)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


class Command(PlainFlags, TyperCommand):
    pass


class Group(PlainFlags, TyperGroup):
    pass


app = typer.Typer(
    cls=Group,
    help="Mark a structure once on an ultrasound or endoscope feed, and get its mask on every later frame.",
    add_completion=False,
)
app.command(cls=Command, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(run.demo)
command: Callable[..., None]
for command in (run.run, watch.listen, watch.view):
    app.command(cls=Command)(command)
for command in (prepare.devices, prepare.download, prepare.compile, prepare.keys, bench.bench):
    app.command(cls=Command, rich_help_panel="Getting ready")(command)
for command in (study.annotate, study.batch, results.measure, results.render, results.export):
    app.command(cls=Command, rich_help_panel="Recordings")(command)
for command in (scene.fit, scene.choose):
    app.command(cls=Command, rich_help_panel="Scene mode")(command)
app.command("eval", cls=Command, rich_help_panel="Recordings")(evaluate.evaluate)


@app.callback(invoke_without_command=True)
def about(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(metadata.version("segcast"))


def main(arguments: list[str] | None = None) -> NoReturn:
    """Exits with 0 when done, 2 on bad input, 1 on any other failure, and as a shell does if a signal cuts it short."""
    arguments = sys.argv[1:] if arguments is None else arguments
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.getLogger("segcast").addHandler(Lines())
    logging.getLogger("segcast").setLevel(logging.INFO)
    logging.getLogger("segcast").propagate = False
    try:
        signals.on_stop(signals.abandon)
        _leave(app(arguments or ["--help"], prog_name="segcast", standalone_mode=False) or 0)
    except Stopped as stopped:
        _leave(stopped.status, str(stopped))
    except InputError as error:
        _leave(2, str(error))
    except typer.TyperException as error:
        _leave(2, re.sub(r"\w+://\S+", lambda url: without_secrets(url[0]), error.format_message()))
    except OSError as error:
        _leave(1, str(error))
    except Exception:
        traceback.print_exc()
        _leave(1)


def _leave(status: int, message: str = "") -> NoReturn:
    """Leaves at once. Output is closed by now, and Python's own exit would wait for a model step that nobody needs."""
    try:
        rich.get_console().show_cursor()
        if message:
            print("segcast:", *message.split(), file=sys.stderr)
        sys.stdout.flush()
    finally:
        os._exit(status)
