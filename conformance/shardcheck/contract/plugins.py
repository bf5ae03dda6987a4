"""Running the files and modules that add architectures and forms, in whichever process first needs them."""

import importlib
import os
import runpy
from collections.abc import Iterable
from pathlib import Path

from shardcheck.contract.errors import InputError

ENTRY_POINTS = "shardcheck.plugins"
# Workers and ranks inherit it.
VARIABLE = "SHARDCHECK_PLUGINS"
_loaded: set[str] = set()


def add_plugins(plugins: Iterable[str]) -> None:
    """Each is a file.py or a module. Raises `InputError`."""
    if given := [
        str(Path(each).expanduser().absolute()) if each.endswith(".py") else each for each in plugins
    ]:
        os.environ[VARIABLE] = os.pathsep.join(dict.fromkeys([*_named(), *given]))
        load_plugins()


def load_plugins() -> None:
    """Raises `InputError`."""
    if not _loaded:
        # Slow to import, and most commands need no plug-in.
        from importlib.metadata import entry_points

        _loaded.add(ENTRY_POINTS)
        for entry in entry_points(group=ENTRY_POINTS):
            _load(entry.module)
    for plugin in _named():
        _load(plugin)


def _named() -> list[str]:
    return [*filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))]


def _load(plugin: str) -> None:
    if plugin in _loaded:
        return
    _loaded.add(plugin)
    try:
        (runpy.run_path if plugin.endswith(".py") else importlib.import_module)(plugin)
    except Exception as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"the plug-in {plugin}: {cause}") from error
