"""The `--impl-*` options, checked."""

import errno
import math
import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path

import pytest

from shardcheck.contract.errors import InputError
from shardcheck.contract.operations import ALL_GRADES
from shardcheck.runner.clients import Limits

_OUTPUT_DTYPES = ("float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True)
class Options:
    impl: str
    cases: list[str] | None
    select: list[str] | None
    grade: str | None
    profile: str | None
    known_failures: str | None
    write_known_failures: str | None
    min_pass: int | None
    exact_codes: bool
    timeout: float
    startup_timeout: float | None
    max_ranks: int
    report: str | None
    keep: str | None
    fuzz: int
    seed: int
    save: str | None
    reads: list[str] | None
    writes: list[str] | None
    model: list[str] | None
    output_dtype: str | None
    drops: list[str] | None
    plugin: list[str] | None
    refuses_interrupted: bool
    no_preload: bool
    engine: str | None
    head_multiple: int | None
    unsupported: str | None
    mapping: str | None
    write_mapping: str | None
    # The options that this project spells `--impl` or `--impl-NAME`. The rest are `--shardcheck-NAME`.
    short_names: frozenset[str]

    @property
    def limits(self) -> Limits:
        return Limits(
            self.timeout, self.startup_timeout or max(Limits.startup, 2 * self.timeout), self.max_ranks
        )

    def command(self, *more: str) -> str:
        """A command line with every option that bears on a verdict."""
        words = ["pytest", f"--impl={self.impl}"]
        for name in ("plugin", "reads", "writes", "model", "drops"):
            words += [f"--impl-{name}={value}" for value in getattr(self, name) or ()]
        for name in ("engine", "head_multiple", "unsupported", "mapping", "output_dtype"):
            words += [f"--impl-{name.replace('_', '-')}={getattr(self, name)}"] * bool(getattr(self, name))
        words += ["--impl-refuses-interrupted"] * self.refuses_interrupted
        words += ["--impl-no-preload"] * self.no_preload
        words += ["--impl-exact-codes"] * self.exact_codes
        words += [f"--impl-timeout={self.timeout:g}"] * (self.timeout != Limits.timeout)
        words += [f"--impl-max-ranks={self.max_ranks}"] * (self.max_ranks != Limits.max_ranks)
        return " ".join(_quote(self._spell(word)) for word in [*words, *more])

    def _spell(self, word: str) -> str:
        if not word.startswith("--impl") or word.partition("=")[0] in self.short_names:
            return word
        return "--shardcheck-" + word.removeprefix("--impl-").removeprefix("--")

    def rerun(self, case_id: str) -> str:
        return self.command(
            *(f"--impl-cases={source}" for source in self.cases or ()), f"--impl-select={case_id}"
        )


def read_options(config: pytest.Config, short_names: Iterable[str]) -> Options:
    given = {
        field.name: getattr(config.option, f"shardcheck_{field.name}", None) for field in fields(Options)
    }
    long_form = any(
        str(argument).startswith("--shardcheck-impl") for argument in config.invocation_params.args
    )
    given["short_names"] = frozenset(short_names) - ({"--impl"} if long_form else set())
    if given["mapping"] or given["write_mapping"]:
        given["writes"] = given["writes"] or ["any"]
    options = Options(**given)  # type: ignore[arg-type]
    if options.grade not in (None, *ALL_GRADES):
        raise InputError(f"--impl-grade={options.grade}: the grades are {', '.join(ALL_GRADES)}")
    if options.output_dtype not in (None, *_OUTPUT_DTYPES):
        raise InputError(
            f"--impl-output-dtype={options.output_dtype}: the dtypes are {', '.join(_OUTPUT_DTYPES)}"
        )
    for name in ("timeout", "startup_timeout", "max_ranks", "head_multiple"):
        if (value := getattr(options, name)) is not None and not 0 < value < math.inf:
            raise InputError(f"--impl-{name.replace('_', '-')}: must be above 0")
    for name in ("min_pass", "fuzz"):
        if (getattr(options, name) or 0) < 0:
            raise InputError(f"--impl-{name.replace('_', '-')}: cannot be negative")
    try:
        re.compile(options.unsupported or "")
    except re.error as error:
        raise InputError(
            f"--impl-unsupported={options.unsupported}: is no regular expression: {error}"
        ) from error
    if options.engine and options.writes not in (None, ["any"]):
        raise InputError("--impl-engine judges whatever is written, so leave out --impl-writes")
    if options.mapping and options.write_mapping:
        raise InputError("--impl-write-mapping learns afresh, so leave out --impl-mapping")
    if (options.mapping or options.write_mapping) and options.writes != ["any"]:
        raise InputError("a mapping says what is written, so leave out --impl-writes")
    if options.mapping:
        # Not at the top, where the implementation would have to wait for NumPy before it starts.
        from shardcheck.mappings.files import check_mappings

        check_mappings(Path(options.mapping))
    if options.save and not options.fuzz:
        raise InputError("--impl-save needs --impl-fuzz=N; --impl-keep=DIR keeps the failures of fixed cases")
    if options.report and Path(options.report).suffix.lower() in (".html", ".md"):
        raise InputError(
            f"{options.report}: --impl-report writes JSON; `shardcheck report` makes a page of that"
        )
    # Found now, a bad path does not cost a whole run.
    for file in filter(None, [options.report, options.write_known_failures]):
        if Path(file).is_dir():
            raise InputError(f"{file}: is a folder")
        _check_folder(Path(file).parent)
        _check_links(Path(file))
    for folder in filter(None, [options.keep, options.save, options.write_mapping]):
        _check_folder(Path(folder))
    return options


def _check_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    _check_links(nearest)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest}: is not a folder that can be written to")


def _check_links(path: Path) -> None:
    try:
        path.stat()
    except OSError as error:
        if error.errno != errno.ENOENT:
            raise InputError(f"{path}: {error.strerror}") from error


def _quote(word: str) -> str:
    """For a shell. A name that is not UTF-8, or that a terminal would obey, is given by its bytes."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = (chr(b) if 32 <= b < 127 and chr(b) not in "'\\" else f"\\x{b:02x}" for b in os.fsencode(word))
    return f"$'{''.join(escaped)}'"
