"""From the value of `--impl` to a Python object or a command line."""

import ast
import importlib
import importlib.util
import os
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from shardcheck.contract.errors import InputError
from shardcheck.contract.text import suggestion
from shardcheck.impls import BUILTINS
from shardcheck.impls.engines import ENGINES

ENTRY_POINTS = "shardcheck.impls"
# Before the value of `--impl-engine`, it makes the spec of an implementation that has only `logits`.
ENGINE = "--impl-engine:"


def program(spec: str) -> list[str] | None:
    """The command line of an implementation that is a program; None for one in Python."""
    if spec in BUILTINS and BUILTINS[spec].is_program:
        return list(load(spec)())
    return split(spec) if spec.startswith("cmd:") else None


def as_option(spec: str) -> str:
    return spec.replace(":", "=", 1) if spec.startswith(ENGINE) else f"--impl={spec}"


def split(spec: str) -> list[str]:
    """The words after `cmd:` or `run:`."""
    kind, _, text = spec.partition(":")
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"--impl={spec}: {error}") from error
    if not words or not words[0]:
        raise InputError(f"--impl={kind}: needs a program to run")
    return [os.path.expanduser(words[0]), *words[1:]]  # noqa: PTH111 - Path would drop a leading "./"


def registered_name(spec: str) -> str | None:
    """The spec itself, if it is the name of a built-in or an entry point."""
    if ":" in spec:
        return None
    known = [*BUILTINS] if spec in BUILTINS else [*BUILTINS, *entry_points(group=ENTRY_POINTS).names]
    if spec not in known and spec.endswith(".py"):
        raise InputError(f"--impl={spec}: name the class too, as in --impl={spec}:MyLoader")
    if spec not in known:
        forms = f"{', '.join(known)}, pkg.module:Name, file.py:Name, run:COMMAND or cmd:PROGRAM"
        raise InputError(f"--impl={spec}: no such implementation{suggestion(spec, known) or '.'} Use {forms}")
    return spec


def load(spec: str) -> Any:
    """The class or object that a spec names."""
    if spec.startswith(ENGINE):
        return SimpleNamespace(name=spec, logits=load_engine(spec.removeprefix(ENGINE)))
    name, origin = registered_name(spec), f"--impl={spec}"
    if builtin := BUILTINS.get(spec):
        return _member(f"shardcheck.impls.{builtin.target}", origin, builtin.extra)
    if name:
        with _importing(origin):
            return entry_points(group=ENTRY_POINTS)[name].load()
    sys.path.insert(0, str(Path.cwd()))
    return _member(spec, origin)


def load_engine(spec: str, option: str = "--impl-engine") -> Callable[[Path, list[int]], Any]:
    """The `logits` of a built-in engine, of file.py:function or of module:function. Raises `InputError`."""
    origin = f"{option}={spec}"
    if spec in ENGINES:
        module, extra = ENGINES[spec]
        found = _member(f"shardcheck.impls.engines.{module}:logits", origin, extra)
    elif ":" in spec:
        sys.path.insert(0, str(Path.cwd()))
        found = _member(spec, origin)
    elif spec.endswith(".py"):
        raise InputError(f"{origin}: name the function too, as in {origin}:logits")
    else:
        forms = f"{', '.join(ENGINES)}, file.py:function or module:function"
        raise InputError(f"{origin}: no such engine{suggestion(spec, ENGINES) or '.'} Use {forms}")
    if isinstance(found, type) or not callable(found):
        raise InputError(f"{origin}: is not a function, logits(checkpoint, token_ids)")
    engine: Callable[[Path, list[int]], Any] = found
    return engine


def _member(target: str, origin: str, extra: str | None = None) -> Any:
    place, _, attribute = target.rpartition(":")
    with _importing(origin, extra):
        if place.endswith(".py"):
            module = _import_file(Path(place).expanduser(), origin.partition("=")[0])
        else:
            module = importlib.import_module(place)
    if not hasattr(module, attribute):
        raise InputError(f"{origin}: {place} has no {attribute!r}{suggestion(attribute, vars(module))}")
    return getattr(module, attribute)


@contextmanager
def _importing(origin: str, extra: str | None = None) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ModuleNotFoundError as error:
        hint = f"; install shardcheck with its `{extra}` extra" if extra else ""
        raise InputError(f"{origin}: {error}{hint}") from error
    except Exception as error:
        raise InputError(f"{origin}: importing it raised {summarize(error)}") from error


def summarize(error: BaseException) -> str:
    """One line: the error, and where it was raised."""
    # The first frame is the caller's own.
    frames = [] if isinstance(error, SyntaxError) else traceback.extract_tb(error.__traceback__)[1:]
    where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def _import_file(path: Path, option: str) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{option}: {path}: no such file")
    # As for a script, its neighbours can be imported. Its own name must not hide a library's.
    sys.path.insert(0, str(path.resolve().parent))
    tree = ast.parse(path.read_bytes(), path)
    if dots := max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0):
        return _import_in_package(path.resolve(), dots)
    name = f"_impl_{path.stem}" if path.stem in sys.modules else path.stem
    found = importlib.util.spec_from_file_location(name, path.resolve())
    if found is None or found.loader is None:
        raise InputError(f"{option}: {path}: cannot be imported")
    module = sys.modules[name] = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module


def _import_in_package(path: Path, dots: int) -> ModuleType:
    """A file whose relative imports have up to that many dots."""
    above = list(path.parents)[dots:]
    root = next((folder for folder in above if not (folder / "__init__.py").exists()), path.parents[-1])
    sys.path.insert(0, str(root))
    parts = path.relative_to(root).with_suffix("").parts
    found = importlib.util.find_spec(parts[0])
    places = [Path(place).resolve() for place in (found and found.submodule_search_locations) or ()]
    if root / parts[0] not in places:
        raise InputError(
            f"--impl: {path}: has relative imports, but {parts[0]!r} does not import its package"
        )
    return importlib.import_module(".".join(parts).removesuffix(".__init__"))
