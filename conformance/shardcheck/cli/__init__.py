"""The command line."""

import atexit
import gc
import io
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from shardcheck.cli.commands import (
    author,
    browse,
    capture,
    checkpoints,
    init,
    llama_cpp,
    mutants,
    recipe,
    report,
    serve,
)
from shardcheck.cli.terminal import complain
from shardcheck.contract.errors import InputError, Refusal
from shardcheck.contract.plugins import add_plugins
from shardcheck.contract.text import inert


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """A usage error quotes its arguments, which may be names of files that a glob gave."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            # Its class is click's in some versions of typer, and private in others.
            if hasattr(error, "format_message") and hasattr(error, "message"):
                error.message = inert(error.message, keep="\n")
            raise


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_Commands,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(help="Check code that resolves, reshards and converts model checkpoints.")(_top_level)
    for commands in (author, browse, capture, checkpoints, init, llama_cpp, mutants, recipe, report, serve):
        app.add_typer(commands.app)
    return app


def main() -> None:
    # Imports make many objects and no garbage. Walking them, then and at exit, would be a fifth of a start.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    warnings.showwarning = _show_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(prog_name="shardcheck")
    except (InputError, Refusal) as error:
        complain(str(error))
        sys.exit(2)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(2)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"shardcheck {version('shardcheck')}")
        raise typer.Exit


def _top_level(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
    plugin: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py", help="A file or module that adds forms or architectures."),
    ] = None,
) -> None:
    add_plugins(plugin or ())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    complain(f"warning: {message}")
