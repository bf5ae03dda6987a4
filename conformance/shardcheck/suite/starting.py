"""Starting a run. The implementation starts first, and imports its libraries while we import ours."""

import gc
import io
import os
import shlex
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

import pytest

from shardcheck.contract.errors import InputError
from shardcheck.contract.plugins import add_plugins
from shardcheck.contract.text import inert
from shardcheck.runner.clients import connect
from shardcheck.runner.families import scratch_folder
from shardcheck.runner.process import interrupted_by_signals
from shardcheck.suite.options import read_options
from shardcheck.suite.output import hanging


def start(config: pytest.Config, short_names: Collection[str], typed: Collection[str]) -> None:
    """`short_names` are our options that the host left free, and `typed` the words that may be paths."""
    _drop_unnamed_paths(config, typed)
    cleanup = ExitStack()
    config.add_cleanup(cleanup.close)
    cleanup.enter_context(interrupted_by_signals())
    cleanup.enter_context(collecting_seldom())
    if isinstance(sys.stdout, io.TextIOWrapper):
        # For one character that stdout lacks, pytest would escape a whole message, newlines and all.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = read_options(config, short_names)
        add_plugins(options.plugin or ())
        scratch = cleanup.enter_context(scratch_folder())
        client = connect(
            options.impl,
            options.limits,
            config.getoption("usepdb", False),
            config.getini("pythonpath"),
            not options.no_preload,
        )
        cleanup.callback(client.close)
        from shardcheck.suite.session import Suite

        config.pluginmanager.register(Suite(config, options, client, scratch), "shardcheck-suite")
    except InputError as error:
        raise pytest.UsageError(inert(hanging(str(error)), keep="\n")) from error
    except OSError as error:
        raise pytest.UsageError(inert(str(error))) from error


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """The cases, their items and torch last as long as the run, so the collector would walk them in vain."""
    before = gc.get_threshold()
    gc.set_threshold(100_000, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _drop_unnamed_paths(config: pytest.Config, typed: Collection[str]) -> None:
    """The host's tests run too only if the command line names them."""
    settings = [*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))]
    given = config.args if config.args_source == pytest.Config.ArgsSource.ARGS else []
    config.args = [path for path in given if path in typed or path not in settings]
