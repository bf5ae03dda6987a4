"""The pytest plugin's options. Without `--impl` it imports nothing more and changes nothing."""

import argparse
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import pytest

_IMPL_HELP = (
    "Run the conformance suite against IMPL: a built-in, pkg.module:Name, file.py:Name or cmd:PROGRAM"
)
_OPTIONS: list[tuple[str, dict[str, Any], str]] = [
    (
        "cases",
        {"action": "append", "metavar": "DIR"},
        "Run the cases under DIR instead; `builtin` adds ours back",
    ),
    ("select", {"action": "append", "metavar": "GLOB"}, "Only cases whose id matches"),
    ("grade", {"metavar": "GRADE"}, "Only values, structure or integrity"),
    ("profile", {"metavar": "NAME"}, "Only that family of real layouts"),
    ("known-failures", {"metavar": "FILE"}, "Expect exactly these failures"),
    ("write-known-failures", {"metavar": "FILE"}, "Write or update a known-failures file from this run"),
    ("min-pass", {"type": int, "default": 1, "metavar": "N"}, "Fail if fewer cases pass (default 1)"),
    ("exact-codes", {"action": "store_true"}, "A refusal must carry a code that the case expects"),
    ("timeout", {"type": float, "default": 30.0, "metavar": "SECONDS"}, "For one case (default 30)"),
    (
        "startup-timeout",
        {"type": float, "metavar": "SECONDS"},
        "For starting (default 120, or two timeouts)",
    ),
    (
        "max-ranks",
        {"type": int, "default": 8, "metavar": "N"},
        "For a distributed implementation (default 8)",
    ),
    ("report", {"metavar": "FILE.json"}, "Write the report"),
    ("keep", {"metavar": "DIR"}, "Keep each failure's inputs, expected and actual tensors under DIR"),
    ("fuzz", {"type": int, "default": 0, "metavar": "N"}, "Also try N generated cases"),
    ("seed", {"type": int, "default": 0, "metavar": "N"}, "For the generated cases (default 0)"),
    ("save", {"metavar": "DIR"}, "Save a generated failure, shrunk, as a case under DIR"),
]


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("shardcheck", "checkpoint conformance (shardcheck)").addoption
    add(
        "--shardcheck-impl",
        metavar="IMPL",
        help=f"{_IMPL_HELP}. The same as --impl, for projects that have their own",
    )
    for option, settings, text in _OPTIONS:
        add(f"--impl-{option}", dest=f"shardcheck_{option.replace('-', '_')}", help=text, **settings)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser) -> Generator[None]:
    """Claim `--impl` last, when a host project's conftest has had its chance to."""
    try:
        return (yield)
    finally:
        with suppress(ValueError, argparse.ArgumentError):
            parser.getgroup("shardcheck").addoption(
                "--impl", dest="shardcheck_impl", metavar="IMPL", help=_IMPL_HELP
            )


def pytest_configure(config: pytest.Config) -> None:
    if config.option.help:
        return
    if config.option.shardcheck_impl is not None:
        from shardcheck.suite.starting import start

        start(config)
    elif any(getattr(config.option, f"shardcheck_{name}") for name in ("cases", "select", "report", "fuzz")):
        raise pytest.UsageError("the --impl-* options need --impl=IMPL, or --shardcheck-impl=IMPL")
