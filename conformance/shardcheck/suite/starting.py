"""Starting a run. The implementation starts first, and imports its libraries while we import ours."""

import signal
import threading

import pytest

from shardcheck.contract.errors import InputError
from shardcheck.contract.text import printable
from shardcheck.runner.clients import connect
from shardcheck.suite.options import read_options


def start(config: pytest.Config) -> None:
    _treat_termination_as_interrupt(config)
    try:
        options = read_options(config)
        client = connect(
            options.impl, options.limits, config.getoption("usepdb", False), config.getini("pythonpath")
        )
        config.add_cleanup(client.close)
        from shardcheck.suite.session import Suite

        config.pluginmanager.register(Suite(config, options, client), "shardcheck-suite")
    except InputError as error:
        raise pytest.UsageError(printable(str(error), keep="\n")) from error


def _treat_termination_as_interrupt(config: pytest.Config) -> None:
    """A cancelled CI job must also take the worker with it, which is in a session of its own."""
    if (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        config.add_cleanup(_restore_termination)


def _restore_termination() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
