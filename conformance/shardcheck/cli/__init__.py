"""The command line."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click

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


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            # It quotes its arguments, which may be names of files that a glob gave.
            raise click.UsageError(inert(error.format_message(), keep="\n"), error.ctx) from error
        except KeyboardInterrupt:
            # click would exit with 1, by which `diff` says "not equal".
            ctx.exit(130)


def build_app() -> click.Group:
    modules = author, browse, capture, checkpoints, init, llama_cpp, mutants, recipe, report, serve

    @click.group(
        cls=_Commands, commands=[each for module in modules for each in module.app.commands.values()]
    )
    @click.version_option(
        package_name="shardcheck", message="shardcheck %(version)s", help="Show the version."
    )
    @click.option(
        "--plugin",
        metavar="FILE.py",
        multiple=True,
        help="A file or module that adds forms or architectures.",
    )
    def app(plugin: Sequence[str]) -> None:
        """Check code that resolves, reshards and converts model checkpoints."""
        add_plugins(plugin)

    return app


def main() -> None:
    # Imports make many objects and no garbage. Walking them, then and at exit, would be a fifth of a start.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # The commands have threads of their own. BLAS's would spin beside them, and double the time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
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


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    complain(f"warning: {message}")
