"""The pytest plugin's options. Without `--impl` it imports nothing more and changes nothing.

Each option is registered as `--shardcheck-NAME`. `--impl-NAME` is only rewritten to that, so a host project
may define an option of that name in any conftest, even one that pytest loads after reading the options.
"""

import argparse
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

import pytest

_IMPL_HELP = (
    "Run the suite against IMPL: a built-in, pkg.module:Name, file.py:Name, run:COMMAND or cmd:PROGRAM"
)
_OPTIONS: list[tuple[str, dict[str, Any], str]] = [
    (
        "cases",
        {"action": "append", "metavar": "DIR"},
        "Run the cases under DIR instead; `builtin` adds ours back",
    ),
    ("reads", {"action": "append", "metavar": "FORM"}, "The form that a converter of whole models reads"),
    ("writes", {"action": "append", "metavar": "FORM"}, "The form that the converter writes"),
    (
        "model",
        {"action": "append", "metavar": "MODEL"},
        "Only this model: a built-in, a model_type, a folder, a hub id, or `all`",
    ),
    (
        "engine",
        {"metavar": "ENGINE"},
        "Judge by the logits in ENGINE: a built-in, file.py:function, module:function or cmd:PROGRAM",
    ),
    ("head-multiple", {"type": int, "metavar": "N"}, "Make tiny models whose head size is a multiple of N"),
    ("unsupported", {"metavar": "REGEX"}, "Skip a failure if its error or its last 20 lines of output match"),
    ("mapping", {"metavar": "DIR"}, "Hold answers to the mappings in DIR, bit for bit"),
    ("write-mapping", {"metavar": "DIR"}, "Learn what the converter does, and write it to DIR"),
    ("output-dtype", {"metavar": "DTYPE"}, "The converter casts parameters to this dtype"),
    ("drops", {"action": "append", "choices": ["mtp"]}, "The converter leaves out MTP layers on purpose"),
    ("refuses-interrupted", {"action": "store_true"}, "Add cases of a save that stopped before its end"),
    (
        "plugin",
        {"action": "append", "metavar": "FILE.py"},
        "A file or module that adds forms or architectures",
    ),
    ("no-preload", {"action": "store_true"}, "Start a Python command afresh for each case"),
    ("select", {"action": "append", "metavar": "GLOB"}, "Only cases whose id matches"),
    ("grade", {"metavar": "GRADE"}, "Only cases of this grade: values, settings, structure or integrity"),
    ("profile", {"metavar": "NAME"}, "Only the cases that are laid out as this system does it"),
    ("known-failures", {"metavar": "FILE"}, "Expect exactly these failures"),
    ("write-known-failures", {"metavar": "FILE"}, "Write or update a known-failures file from this run"),
    ("min-pass", {"type": int, "metavar": "N"}, "Fail if fewer cases pass (default 1)"),
    ("exact-codes", {"action": "store_true"}, "A refusal must carry a code that the case expects"),
    ("timeout", {"type": float, "default": 30.0, "metavar": "SECONDS"}, "The time for one case (default 30)"),
    (
        "startup-timeout",
        {"type": float, "metavar": "SECONDS"},
        "The time for starting (default 120, or two timeouts if that is more)",
    ),
    (
        "max-ranks",
        {"type": int, "default": 8, "metavar": "N"},
        "The most ranks that a distributed implementation gets (default 8)",
    ),
    ("report", {"metavar": "FILE.json"}, "Save the results, for `shardcheck report`"),
    ("keep", {"metavar": "DIR"}, "Keep each failure's inputs, tensors and written files under DIR"),
    ("fuzz", {"type": int, "default": 0, "metavar": "N"}, "Also try N generated cases"),
    ("seed", {"type": int, "default": 0, "metavar": "N"}, "The seed of the generated cases (default 0)"),
    ("save", {"metavar": "DIR"}, "Save a generated failure, shrunk, as a case under DIR"),
]
_LONG_NAMES = {"--impl": "--shardcheck-impl"} | {f"--impl-{n}": f"--shardcheck-{n}" for n, _, _ in _OPTIONS}
_WITH_VALUES = {f"--impl-{name}" for name, settings, _ in _OPTIONS if "metavar" in settings}
# The short names that the host project has not taken, and their long ones.
_ALIASES = pytest.StashKey[dict[str, str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("shardcheck", "checkpoint conformance (shardcheck)").addoption
    add(
        "--shardcheck-impl",
        metavar="IMPL",
        help="The same as --impl, if your project has its own. Each --impl-NAME is --shardcheck-NAME too",
    )
    for name, settings, _ in _OPTIONS:
        add(f"--shardcheck-{name}", help=argparse.SUPPRESS, **settings)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    known, args[:] = early_config.known_args_namespace, [*_expanded(args)]
    # pytest took our options' values for paths, and would look for conftests there instead.
    for word in {*args} - {*_without_our_values(args)}:
        if word in known.file_or_dir:
            known.file_or_dir.remove(word)
    try:
        return (yield)
    finally:
        is_wanted = known.help or any(word.startswith(("--impl", "--shardcheck-")) for word in args)
        free = _unknown_to(parser, [*_LONG_NAMES], args) if is_wanted else []
        aliases = early_config.stash[_ALIASES] = {name: _LONG_NAMES[name] for name in free}
        for index, (name, equals, value) in enumerate(word.partition("=") for word in args):
            args[index] = aliases.get(name, name) + equals + value
        if known.help:
            _list_in_help(parser, aliases)


def _unknown_to(parser: pytest.Parser, names: list[str], args: list[str]) -> list[str]:
    """Those of `names` that are no option yet. `args` go along, since the host may require one of them."""
    try:
        unknown = parser.parse_known_and_unknown_args([*takewhile("--".__ne__, args), *names])[1]
    except pytest.UsageError:
        # One of them is an option that lacks its value.
        return [name for name in names if len(names) > 1 and _unknown_to(parser, [name], args)]
    return [name for name in names if name in unknown]


def _list_in_help(parser: pytest.Parser, aliases: dict[str, str]) -> None:
    others = [(f"--impl-{name}", settings, text) for name, settings, text in _OPTIONS]
    for name, settings, text in [("--impl", {"metavar": "IMPL"}, _IMPL_HELP), *others]:
        if name in aliases:
            parser.getgroup("shardcheck").addoption(name, dest=name, help=text, **settings)


def _expanded(words: Iterable[object]) -> Iterator[str]:
    """With each `@file` replaced by its lines, as pytest does too late for our short names."""
    for word in map(str, words):
        yield from _expanded(Path(word[1:]).read_text().splitlines()) if word.startswith("@") else [word]


def _without_our_values(words: Sequence[str]) -> list[str]:
    """The words of a command line, but for the `--impl-NAME` options that take a value, and those values."""
    return [
        word
        for before, word in pairwise(["", *words])
        if before not in _WITH_VALUES and word.partition("=")[0] not in _WITH_VALUES
    ]


def pytest_configure(config: pytest.Config) -> None:
    if config.option.help:
        return
    aliases, typed = config.stash.get(_ALIASES, {}), [*_expanded(config.invocation_params.args)]
    if config.option.shardcheck_impl is not None:
        from shardcheck.suite.starting import start

        start(config, aliases, _without_our_values(typed))
        return
    # A project may keep settings in `addopts`, for the runs that do have --impl. These four ask for a run.
    stray = [
        f"--impl-{n}" for n in ("cases", "select", "report", "fuzz") if config.getoption(f"shardcheck_{n}")
    ]
    ours = {*aliases, *_LONG_NAMES.values()}
    stray += [name for word in typed if (name := word.partition("=")[0]) in ours]
    if stray:
        raise pytest.UsageError(
            f"{stray[0]}: the --impl-* options need --impl=IMPL, or --shardcheck-impl=IMPL"
        )
